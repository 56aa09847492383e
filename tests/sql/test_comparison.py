import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.sql.comparison import compare


@pytest.mark.parametrize(
    ("new", "kind", "columns"),
    [
        ("WITH c AS (SELECT a,b+1 AS d FROM t) -- why\nSELECT a, d AS e FROM c WHERE a > 1;", "none", None),
        ("with sums as (select a, b + 1 as n from t) select s.a, s.n as e from sums s where s.a > 1", "none", None),
        ("with c as (select a, b + 2 as d from t) select a, d as e from c where a > 1", "logic", {"e"}),
        ("with c as (select a, b + 1 as d from t) select a, d as e, 1 as f from c where a > 1", "additive", {"f"}),
        ("with c as (select a, b + 1 as d from t) select a, d as e from c where a > 2", "logic", None),
        ("with c as (select -a as a, b + 1 as d from t) select a, d as e from c where a > 1", "logic", None),
        ("with c as (select a, b + 1 as d from t) select distinct a, d as e from c where a > 1", "logic", None),
    ],
)
def test_a_change_of_sql_is_narrowed_to_columns_only_when_the_rows_are_safe(new, kind, columns):
    assert compare("with c as (select a, b + 1 as d from t) select a, d as e from c where a > 1", new)[:2] == (
        kind,
        columns,
    )


_SQL = st.lists(st.sampled_from([*"(),;'\"*\\a1 \n", "select ", " from ", "distinct ", "--", "/*", "*/"])).map("".join)


@given(_SQL, _SQL)
def test_any_text_can_be_compared(old, new):
    assert compare(old, old).kind == "none"
    assert compare(old, new).kind in ("none", "additive", "logic")


@pytest.mark.parametrize(
    ("sql", "old", "new", "shown"),
    [
        ("with c as (select a - b as n from t) select sum(n) s from c", "-", "+", ("s", "a - b", "a + b")),
        ("with c as (select a n from t) select sum(n) s from c", "a n", "-a n", ("s", "SUM(n)", "SUM(n) <- -a")),
        ("select a as s from t", "a as", "b as", ("s", "a", "b")),
        ("select a from t where b > 1", "1", "2", (None, "WHERE b > 1", "WHERE b > 2")),
        ("select a from t", "from t", "from t where b", (None, "", "WHERE b")),
        ("select t.a from t join u on t.k = u.k", "join", "left join", (None, "JOIN", "LEFT JOIN")),
        ("select a from t group by a", "by a", "by a, b", (None, "GROUP BY a", "GROUP BY a, b")),
        ("delete from u; insert into u (x, y) select a, b + 1 from t", "1", "2", ("y", "b + 1", "b + 2")),
        ("create table u as select a + 1 x from t where d = '2027-01-01'", "1", "2", ("x", "a + 1", "a + 2")),
        ("delete from u where a = 1; insert into u select a from t", "1", "2", (None, "", "")),
        ("insert into u select a, b from t", "a, b", "b, a", (None, "", "")),
        ("update u set a = 1", "1", "2", (None, "", "")),
    ],
)
def test_the_edited_expression_is_shown_before_and_after(sql, old, new, shown):
    found = compare(sql, sql.replace(old, new))
    assert (found.kind, [(it.column, it.before, it.after) for it in found.differences]) == ("logic", [shown])


@pytest.mark.parametrize(("earlier", "kind"), [("2027-01-01", "none"), ("2027-01-02", "dates")])
def test_a_date_that_moves_with_each_run_does_not_make_a_renamed_cte_a_change(earlier, kind):
    sql = "with {0} as (select a from t where day = '{1}') select a from {0}".format
    assert compare(sql("c", "2027-01-02"), sql("d", "2027-01-03"), sql("c", earlier)).kind == kind
