"""Exact lineage, written as `output: table.column/use ...`. A bare input is IDENTITY, and `?` marks unknown."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.sql.lineage import trace
from runlink.sql.traces import Schema

SCHEMAS = {
    "t": Schema(("a", "b", "c"), True),
    "u": Schema(("a", "x", "y"), True),
    "hinted": Schema(("h",), False),
}
USES = {"IDENTITY": "", "TRANSFORMATION": "/t", "AGGREGATION": "/agg", "CONDITIONAL": "/if", "GROUP_BY": "/group"}


def traced(sql, dialect="duckdb"):
    return trace(sql, dialect, lambda name: SCHEMAS.get(name[-1].lower(), Schema()))


def described(sql, dialect):
    result = traced(sql, dialect)
    assert result.problem is None

    def line(name, inputs, unknown):
        words = [f"{result.tables[at][-1]}.{column}{USES.get(use, f'/{use}')}".lower() for at, column, use in inputs]
        return " ".join([f"{name}:", *sorted(words), *["?"] * unknown])

    lines = [line(column.name, column.inputs, column.unknown) for column in result.columns]
    for rest in result.unnamed:
        copied = [] if rest.table is None else [(rest.table, "*", "IDENTITY")]
        lines.append(line("-".join(["*", *rest.excluded]), copied + rest.inputs, rest.unknown))
    if result.rows.inputs or result.rows.unknown:
        lines.append(line("rows", result.rows.inputs, result.rows.unknown))
    return "; ".join(lines)


def cases(text):
    """Pairs of lines: `dialect | SQL`, then the lineage."""
    lines = [line.strip() for line in text.strip().splitlines()]
    pairs = zip(lines[::2], lines[1::2], strict=True)
    rows = [pytest.param(*query.split(" | ", 1), expected, id=query) for query, expected in pairs]
    return pytest.mark.parametrize(("dialect", "sql", "expected"), rows)


@cases("""
duckdb | select a, b + c as s, 1 as one, (c) as p, a::int as n from t
    a: t.a; s: t.b/t t.c/t; one:; p: t.c; n: t.a/t
duckdb | select a, sum(b) + b as s, count(*) as n from t group by a, b having max(c) > 1 order by 1
    a: t.a; s: t.b/agg; n:; rows: t.a/group t.a/sort t.b/group t.c/filter
duckdb | select case when a > 1 then b else 0 end as k, case c when 1 then 2 end as j from t
    k: t.a/if t.b/t; j: t.c/if
duckdb | select sum(a) filter (where b > 1) as s, string_agg(a order by c) as l from t
    s: t.a/agg t.b/filter; l: t.a/agg t.c/sort
duckdb | select lag(a) over (partition by b order by c) as l, rank() over w as r from t window w as (order by b)
    l: t.a/t t.b/window t.c/window; r: t.b/window
postgres | select percentile_cont(0.5) within group (order by a) as m from t
    m: t.a/agg
duckdb | select a + 1 as k, k * 2 as j from t where j > 1
    k: t.a/t; j: t.a/t; rows: t.a/filter
duckdb | select b as a, a as z from t where a > 1 order by a
    a: t.b; z: t.a; rows: t.a/filter t.b/sort
clickhouse | select b as a, a as z from t
    a: t.b; z: t.b
clickhouse | with a + 1 as k select k * 2 as j from t prewhere b > 1
    j: t.a/t; rows: t.b/filter
duckdb | select a, b + 1 as k, sum(c) as s from t group by all
    a: t.a; k: t.b/t; s: t.c/agg; rows: t.a/group t.b/group
postgres | select distinct on (a) b from t order by a, c desc
    b: t.b; rows: t.a/group t.a/sort t.c/sort
snowflake | select a from t qualify row_number() over (partition by b order by c) = 1
    A: t.a; rows: t.b/filter t.c/filter
duckdb | select list_transform(a, b -> b + c) as l, [b for b in a] as m, c.lower() as n from t
    l: t.a/t t.c/t; m: t.a/t; n: t.c/t
redshift | select my_date_trunc(day, a) as d, sysdate as n, current_schema as s from elsewhere
    d: elsewhere.a/t; n:; s:
tsql | select top 1 k = iif(a > 1, b, 0) from t
    k: t.a/if t.b/t
""")
def test_inputs_carry_their_transformation(dialect, sql, expected):
    assert described(sql, dialect) == expected


@cases("""
duckdb | select * rename (a as b, b as a) from t
    b: t.a; a: t.b; c: t.c
redshift | select *, a + 1 as z exclude b, c from t
    a: t.a; z: t.a/t
duckdb | select * exclude (a) replace (b + c as b) rename (c as d) from t
    b: t.b/t t.c/t; d: t.c
bigquery | select t.* except (b, c), u.x from t join u on t.a = u.y
    a: t.a; x: u.x; rows: t.a/join u.y/join
duckdb | select * exclude (u.a, b, c, y) from t, u
    a: t.a; x: u.x
snowflake | select * ilike '%x%' from u
    x: u.x
postgres | select * from u join t using (a)
    a: u.a; x: u.x; y: u.y; b: t.b; c: t.c; rows: t.a/join u.a/join
postgres | select a from t full join u using (a)
    a: t.a/t u.a/t; rows: t.a/join u.a/join
postgres | select a from t natural right join u
    a: u.a; rows: t.a/join u.a/join
duckdb | select * from t anti join u on b = x
    a: t.a; b: t.b; c: t.c; rows: t.b/join u.x/join
postgres | select t.b, u.y from (t join u on t.a = x)
    b: t.b; y: u.y; rows: t.a/join u.x/join
postgres | select s.t.a, r.t.b from s.t, r.t
    a: t.a; b: t.b
snowflake | select hash(*) as h from t
    H: t.a/t t.b/t t.c/t
""")
def test_stars_and_joins_are_followed(dialect, sql, expected):
    assert described(sql, dialect) == expected


@cases("""
duckdb | with t as (select a as z from t where b > 1), unused as (select * from u where x) select * from t
    z: t.a; rows: t.b/filter
duckdb | with k(p, q) as (select * from t) select q, c from k
    q: t.b; c: t.c
duckdb | with recursive r(p, q, s) as (from t union all select q, s, x from r join u on p = y) select p from r
    p: t.a t.b t.c u.x; rows: t.a/join t.b/join t.c/join u.x/join u.y/join
snowflake | with r as (select a from t union all select x from u join r on r.a = y) select a from r
    A: t.a u.x; rows: t.a/join u.x/join u.y/join
duckdb | select a, b from t union all select y, 1 from u order by b limit 1
    a: t.a u.y; b: t.b; rows: t.b/sort
duckdb | select a from t union all select b from t union all select c from t union select x from u union select y from u
    a: t.a t.b t.c u.x u.y; rows: t.a/group t.b/group t.c/group u.x/group u.y/group
duckdb | select a from t where b union all by name select c from t union all by name select x as a, y as c from u
    a: t.a u.x; c: t.c u.y; rows: t.b/filter
duckdb | select a from t except select b from t except select x from u
    a: t.a; rows: t.a/filter t.b/filter u.x/filter
duckdb | select a from t union select x from u
    a: t.a u.x; rows: t.a/group u.x/group
duckdb | select a from t except select x from u
    a: t.a; rows: t.a/filter u.x/filter
duckdb | select b, a from t union all by name select a, x from u
    b: t.b; a: t.a u.a; x: u.x
duckdb | select (select max(x) from u where y = b) as m, a from t
    m: t.b/filter u.x/agg u.y/filter; a: t.a
duckdb | select a from t where exists (select * from u where x = b) and c in (select y from u)
    a: t.a; rows: t.b/filter t.c/filter u.x/filter u.y/filter
duckdb | select v.k from (values (1), (2)) v(k)
    k:
""")
def test_ctes_unions_and_subqueries_are_followed(dialect, sql, expected):
    assert described(sql, dialect) == expected


@cases("""
postgres | select l.k from t, lateral (select x + b as k from u where y = c) l
    k: t.b/t u.x/t; rows: t.c/filter u.y/filter
postgres | select p, n from t, unnest(a, b) with ordinality z(p, q, n)
    p: t.a/t; n: t.a/t t.b/t; rows: t.a/join t.b/join
postgres | select e.value, jsonb_array_elements(b) as j from t, jsonb_each(a) e
    value: t.a/t; j: t.b/t; rows: t.a/join t.b/join
snowflake | select f.value:id::int as id, b from t, lateral flatten(input => a) f
    ID: t.a/t; B: t.b; rows: t.a/join
snowflake | select s.* from t, lateral split_to_table(a, ',') s
    SEQ: t.a/t; INDEX: t.a/t; VALUE: t.a/t; rows: t.a/join
snowflake | select value, z from elsewhere e, table(flatten(e.a))
    VALUE: elsewhere.a/t; Z: elsewhere.z; rows: elsewhere.a/join
spark | select k from t lateral view explode(a) e as k, v
    k: t.a/t; rows: t.a/join
bigquery | select e.sku, price, o from t, t.b, unnest(a) e with offset o
    sku: t.a/t; price: ?; o: t.a/t; rows: t.a/join t.b/join
bigquery | select (select max(e.n) from unnest(a) e where e.k = b) as m from t
    m: t.a/agg t.a/filter t.a/join t.b/filter
clickhouse | select e from t array join a as e
    e: t.a/t; rows: t.a/join
trino | select k from t cross join unnest(a) as z(k, v)
    k: t.a/t; rows: t.a/join
tsql | select k from t cross apply (select b as k) z
    k: t.b
bigquery | select a.x.y, t.b.z from t
    y: t.a/t; z: t.b/t
bigquery | select s.p, s.* from (select struct(a as p, b + 1 as q) as s from t)
    p: t.a; q: t.b/t; *: t.a
duckdb | select s['q'] as k, (s).p from (select {'p': a, 'q': b} as s from t)
    k: t.b; p: t.a
bigquery | select one.* except (c) from (select array_agg(o order by c limit 1)[offset(0)] one from t o group by a)
    a: t.a t.c/sort; b: t.b t.c/sort; rows: t.a/group
snowflake | select s:i.p as p, s:r::int as r from (select object_construct('i', {'p': a, 'q': b}, 'r', c) s from t)
    P: t.a/t; R: t.c/t
trino | select s.p from (select cast(row(a, b) as row(p int, q int)) as s from t)
    p: t.a/t
duckdb | select s.i.p from (select {'i': {'p': a, 'q': b}} s from t union all select {'i': {'p': x, 'q': y}} from u)
    p: t.a u.x
postgres | select row_to_json(t) as j from t
    j: t.a/t t.b/t t.c/t
""")
def test_laterals_and_structs_are_followed(dialect, sql, expected):
    assert described(sql, dialect) == expected


@cases("""
snowflake | select * from t pivot (sum(b) for c in ('p', 'q')) as z(k, p, q)
    K: t.a; P: t.b/agg t.c/if; Q: t.b/agg t.c/if; rows: t.a/group
bigquery | select * from t pivot (sum(a) s, max(b) m for c in ('p'))
    s_p: t.a/agg t.c/if; m_p: t.b/agg t.c/if
duckdb | pivot t on c using sum(b) group by a
    a: t.a; *: t.b/agg t.c/if; rows: t.a/group
snowflake | select * from t unpivot (v for k in (b, c))
    a: t.a; K:; V: t.b t.c; rows: t.b/filter t.c/filter
duckdb | select * from t unpivot (crates for season in (columns(* exclude (a))))
    a: t.a; season:; crates: t.b t.c; rows: t.b/filter t.c/filter
duckdb | unpivot t on * exclude (a) into name k value v
    a: t.a; k:; v: t.b t.c; rows: t.b/filter t.c/filter
duckdb | unpivot hinted on columns(* exclude (h)) into name k value v
    *: ?; rows: ?
""")
def test_pivots_are_followed(dialect, sql, expected):
    assert described(sql, dialect) == expected


@cases("""
bigquery | select a from t where _TABLE_SUFFIX > '2027' and b > 1
    a: t.a; rows: t.b/filter
bigquery | select h, hinted._partitiontime as loaded from hinted where _partitiondate > '2027-01-01'
    h: hinted.h; loaded:
snowflake | select metadata$filename as f from t
    F:
databricks | select _metadata.file_path as f from t
    f:
trino | select "$path" as p from t
    p:
postgres | select a from t where ctid > '(0,1)'
    a: t.a
""")
def test_a_pseudo_column_has_no_input(dialect, sql, expected):
    assert described(sql, dialect) == expected


@cases("""
duckdb | with s as (select * from elsewhere) select z, s.w + 1 as k from s
    z: elsewhere.z; k: elsewhere.w/t
duckdb | select * exclude (p) replace (q + 1 as q), 1 as k from hinted
    h: hinted.h; q: hinted.q/t; k:; *-p-q: hinted.*
duckdb | select z, b, h from t, elsewhere, hinted
    z: ?; b: t.b; h: hinted.h
duckdb | select z from t, elsewhere
    z: elsewhere.z
duckdb | select e.z from elsewhere e, other where w > 1
    z: elsewhere.z; rows: ?
duckdb | select gone from t
    gone: ?
duckdb | with source as (select * from elsewhere) select source from source
    source: elsewhere.source
duckdb | select z + 1 as k, k as j from elsewhere
    k: elsewhere.z/t; j: elsewhere.z/t ?
duckdb | select a, b from t union all select * from elsewhere
    a: t.a ?; b: t.b ?
duckdb | select *, 1 as k from elsewhere union all select *, z from other
    k: other.z; *: elsewhere.* ?
duckdb | select p from elsewhere e(p)
    p: ?
duckdb | select z from read_csv('x.csv')
    z: ?; rows: ?
duckdb | select a, max(columns('b.*')) from t group by 1
    a: t.a; *: ?; rows: t.a/group
snowflake | select $1 as k from t
    K: ?
snowflake | select identifier($name) as k from t
    K: ?
snowflake | select d from t match_recognize(order by b measures first(c) as d pattern (x) define x as c > 1)
    *: ?; rows: ?
""")
def test_what_cannot_be_known_is_marked_and_not_guessed(dialect, sql, expected):
    assert described(sql, dialect) == expected


@pytest.mark.parametrize(
    ("dialect", "names"),
    [
        ("postgres", ["one", "Two"]),
        ("snowflake", ["ONE", "Two"]),
        ("duckdb", ["One", "Two"]),
        ("trino", ["one", "two"]),
    ],
)
def test_columns_are_spelled_as_the_warehouse_keeps_them(dialect, names):
    assert [column.name for column in traced('select a as One, b as "Two" from t', dialect).columns] == names


def test_long_generated_sql_is_traced():
    wide = traced("select a from t where " + " or ".join(f"b = {n}" for n in range(3000)))
    long = traced(" union all ".join(["select a from t"] * 1500))
    steps = ", ".join(f"s{n + 1} as (select l.a + r.a as a from s{n} l, s{n} r)" for n in range(300))
    deep = traced(f"with s0 as (select a from t), {steps} select a from s300")
    assert wide.rows.inputs == [(0, "b", "FILTER")]
    assert long.columns[0].inputs == [(0, "a", "IDENTITY")]
    assert deep.columns[0].inputs == [(0, "a", "TRANSFORMATION")]


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("select 'a secret' from from", "The SQL cannot be parsed at line 1, column 27."),
        ("drop table t", "The SQL is not a query."),
        ("", "The SQL is not a query."),
        ("select 1" + " " * 5_000_000, "The SQL is longer than 5,000,000 characters."),
        ("select " + "(" * 50_000 + "1" + ")" * 50_000, "The SQL is nested too deeply to parse."),
    ],
    ids=["broken", "no query", "empty", "long", "nested"],
)
def test_unreadable_sql_is_unknown_with_a_reason(sql, problem):
    result = traced(sql)
    assert (result.problem, result.columns, result.unnamed[0].unknown) == (problem, [], True)


WORDS = "select from where join using on with recursive as union all by name pivot unpivot for in lateral unnest t u e"
SIGNS = "a b x ( ) ( ) , , . * 1 'k' = [ ] exclude replace group order over values sum"
PIECES = f"{WORDS} {SIGNS}".split()


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sampled_from(["duckdb", "snowflake", "bigquery"]))
def test_any_text_gives_a_trace_whose_inputs_exist(words, dialect):
    result = traced(" ".join(["select", *words]), dialect)
    for table, column, _ in (origin for value in [*result.columns, result.rows] for origin in value.inputs):
        schema = SCHEMAS.get(result.tables[table][-1].lower(), Schema())
        assert column in schema.columns or not schema.complete
