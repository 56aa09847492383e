import pytest

from runlink.sql.fingerprints import Fingerprint
from runlink.sql.traces import Schema


def digests(sql, complete):
    schema = Schema(("a", "b", "c"), complete)
    found = Fingerprint(sql, "duckdb", lambda name: schema, lambda table, column: f"{table}.{column}")
    return {key: column.digest for key, column in found.columns.items()} | {"rows": found.rows}


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("select a, my_f(b) x from t where c > 1", "SELECT /* hi */ MY_F((B)) AS X,\n A FROM T WHERE (C>1) -- bye", ""),
        ("select t.a from t join u on t.b = u.b", "select l.a from t as l inner join u r on l.b = r.b", ""),
        ("select a + 1 as x from t where b", "with s as (select a + 1 as y from t where b) select y as x from s", ""),
        ("select a, b, count(*) n from t group by 1, 2", "select b, a, count(*) n from t group by b, a", ""),
        ("select a::int as x from t where b <> 1", "select cast(a as integer) as x from t where b != 1", ""),
        ("select a from t order by b", "with unused as (select 1) select a from t order by b asc", ""),
        ("select a, (a + b) * c as x from t", "select a, a + b * c as x from t", "x"),
        ("select a, 'Yes' as x from t", "select a, 'yes' as x from t", "x"),
        ("select a, b->>'K' as x from t", "select a, b->>'k' as x from t", "x"),
        ("select l.a from t l join t r on l.b = r.c", "select r.a from t l join t r on l.b = r.c", "a"),
        ("select t.a from t join u using (b)", "select t.a from t left join u using (b)", "rows"),
        ("select a from t", "select distinct a from t", "rows"),
        ("select a from t union select a from u", "select a from t union all select a from u", "rows"),
        ("select a from t order by b limit 1", "select a from t order by b desc limit 1", "rows"),
        ("select a from t limit 1", "select a from t limit 2", "rows"),
        ("select a from t", "select a from t using sample 10", "rows"),
        ("select a from t group by a, b", "select a from t group by rollup (a, b)", "rows"),
        ("select a, (select max(u.a) from u) x from t", "select a, (select max(u.a) from u where u.b) x from t", "x"),
        ("select sum(a) over w x from t window w as (order by b)", "select sum(a) over w x from t window w as ()", "x"),
        ("select {'p': a} as x from t", "select {'q': a} as x from t", "x"),
        ("select a from (values (1)) v(a)", "select a from (values (2)) v(a)", "a"),
    ],
)
def test_only_a_change_of_meaning_changes_a_digest(before, after, changed, complete):
    old, new = digests(before, complete), digests(after, complete)
    assert [key for key in old if old[key] != new[key]] == changed.split()
