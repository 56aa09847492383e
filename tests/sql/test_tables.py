import pytest

from runlink.core.errors import RunlinkError
from runlink.sql.tables import statement_tables


@pytest.mark.parametrize(
    ("dialect", "sql", "read", "written"),
    [
        ("postgresql", 'with a as (select * from a), b as (select * from a, "X".Y) select * from b', "X.y a", ""),
        ("postgres", "with recursive r as (select 1 union select * from r, t) select * from r", "t", ""),
        ("postgres", "select * from t x, generate_series(1, 2) for update of x", "t", ""),
        ("postgres", "insert into s.t (a) select a from s.t join u using (a)", "s.t u", "s.t"),
        ("postgres", "update t set a = $1 from u where u.a = t.a", "u", "t"),
        ("postgres", "with m as (delete from a returning *) insert into b select * from m", "a", "a b"),
        ("postgres", "select * into n from o", "o", "n"),
        ("postgres", "copy t to stdout; copy u from stdin", "t", "u"),
        ("postgres", "truncate a, b; drop table c", "", "a b"),
        ("postgres", "create materialized view v as select * from t", "t", "v"),
        ("snowflake", "merge into t using s on t.a = s.a when matched then update set b = 1", "S", "T"),
        ("snowflake", "with r as (select 1 union all select * from r, t) select * from r", "T", ""),
        ("snowflake", "with t as (select * from t) select * from t", "T", ""),
        ("postgres", "select * from (with a as (select 1) select * from a) x, a", "a", ""),
        (
            "postgres",
            "with a as (select * from t) select * from (with a as (select * from u) select * from a) x",
            "u",
            "",
        ),
        ("snowflake", "create or replace table a clone b", "B", "A"),
        ("snowflake", "copy into t from @stage/folder", "", "T"),
        ("snowflake", "select * from identifier('d.s.t'), table('d.s.u')", "D.S.T D.S.U", ""),
        ("bigquery", "create table `p.D.T` as select * from `p-1.D.u` u, u.items", "p-1.D.u", "p.D.T"),
        ("snowflake", "select * from d..t", "D.PUBLIC.T", ""),
        ("bigquery", "delete d.t where a in (select a from d.u)", "d.u", "d.t"),
        ("bigquery", "export data options(uri='gs://b/*') as select * from d.t", "d.t", ""),
        ("mssql", "update x set a = 1 from dbo.t x join u on u.a = x.a", "dbo.t u", "dbo.t"),
        ("never heard of", "select * from A", "a", ""),
    ],
)
def test_real_tables_are_told_from_ctes_aliases_and_functions(dialect, sql, read, written):
    found = [" ".join(".".join(name) for name in names) for names in statement_tables(sql, dialect)]
    assert found == [read, written]


def test_a_table_is_given_as_its_parts():
    sql = 'insert into "a.b".c select * from d.e.f'
    assert statement_tables(sql, "postgres") == ([("d", "e", "f")], [("a.b", "c")])


def test_unreadable_sql_is_refused_without_being_quoted(caplog):
    with pytest.raises(RunlinkError, match=r"^The SQL cannot be parsed\.$"):
        statement_tables("select 'hunter2", "postgres")
    assert statement_tables("vacuum 'hunter2'", "postgres") == ([], [])
    assert "hunter2" not in caplog.text
