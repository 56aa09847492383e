import csv
import gzip
import json
import resource
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.core.errors import RunlinkError
from runlink.measure.queries import Queries
from runlink.querylog.flows import QueryLog
from tests.support.cli import runlink
from tests.support.spec import assert_valid

EXPORTS = Path(__file__).parent / "exports"
SNOWFLAKE, POSTGRES = "snowflake://org-account", "postgres://db"
NOON = datetime(2027, 1, 15, 12, tzinfo=UTC)


def from_file(namespace, path):
    log = QueryLog(namespace)
    log.add_file(path)
    return assert_valid(log.events())


def from_queries(namespace, *queries, **columns):
    log = QueryLog(namespace, "d", "s")
    for sql in queries:
        log.add({"query": sql, "query_text": sql, "execution_status": "success", **columns}, NOON)
    return log.events()


def flows(events):
    return [tuple([entry["name"] for entry in event[side]] for side in ("inputs", "outputs")) for event in events]


def test_snowflake_history_gives_edges_and_readers_without_literals():
    reader, writer = events = from_file(SNOWFLAKE, EXPORTS / "snowflake.csv")
    assert flows(events) == [(["SHOP.ANALYTICS.REVENUE"], []), (["SHOP.RAW.ORDERS"], ["SHOP.ANALYTICS.REVENUE"])]
    assert writer["eventTime"] == "2027-01-15T06:00:00.123000+00:00"
    assert writer["job"]["facets"]["runlink_evidence"]["evidence"] == "inferred"
    assert reader["job"]["facets"]["ownership"]["owners"] == [{"name": "BI"}]
    assert reader["job"]["facets"]["sql"]["query"] == "select * from shop.analytics.revenue where day in (?)"
    assert "canary" not in json.dumps(events)


@pytest.mark.parametrize(("namespace", "name"), [(SNOWFLAKE, "snowflake.csv"), ("bigquery", "bigquery.jsonl")])
def test_gzipped_export_gives_the_same_events_and_a_cut_one_is_refused(tmp_path, namespace, name):
    packed = tmp_path / f"{name}.gz"
    packed.write_bytes(gzip.compress((EXPORTS / name).read_bytes()))
    assert flows(from_file(namespace, packed)) == flows(from_file(namespace, EXPORTS / name)) != []
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(RunlinkError, match="cut short"):
        from_file(namespace, packed)


@pytest.mark.parametrize(
    ("megabytes", "code", "said"), [(4, 0, "into 1 jobs. Refused the text of 1"), (600, 2, "line 3 is longer than")]
)
def test_huge_query_is_refused_under_a_cap_on_memory(tmp_path, megabytes, code, said):
    start, filling = b'query\ninsert into a.b select * from a.c\n"select 1', b",1" * 2**19
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(start) + gzip.compress(filling) * megabytes)
    with (tmp_path / "log.csv.gz").open("ab") as file:
        file.write(gzip.compress(b'"\n'))
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (400 * 2**20,) * 2)
    options = ["--namespace", POSTGRES, "--database", "d", "--print"]
    assert said in runlink("querylog", tmp_path / "log.csv.gz", *options, code=code, preexec_fn=cap).stderr


def test_snowflake_access_history_gives_the_same_job_as_the_query_text(tmp_path):
    source = {"objectDomain": "Table", "objectName": "SHOP.RAW.ORDERS"}
    row = {
        "QUERY_START_TIME": "2027-01-15 06:00:00.000 Z",
        "DIRECT_OBJECTS_ACCESSED": [source, {"objectDomain": "FUNCTION", "objectName": "SHOP.RAW.TOTAL"}],
        "OBJECTS_MODIFIED": [
            {"objectDomain": "Table", "objectName": 'SHOP.ANALYTICS."REVENUE"', "columns": [{"baseSources": [source]}]}
        ],
    }
    with (tmp_path / "access.csv").open("w", newline="") as file:
        cells = [cell if isinstance(cell, str) else json.dumps(cell, indent=2) for cell in row.values()]
        csv.writer(file).writerows([row, cells])
    (tmp_path / "access.json").write_text(json.dumps([row], indent=2))

    [event] = from_file(SNOWFLAKE, tmp_path / "access.csv")
    assert [event] == from_file(SNOWFLAKE, tmp_path / "access.json")
    assert event["job"]["name"] == from_file(SNOWFLAKE, EXPORTS / "snowflake.csv")[1]["job"]["name"]


def test_bigquery_jobs_give_edges_only_for_finished_statements():
    events = from_file("bigquery", EXPORTS / "bigquery.jsonl")
    assert flows(events) == [
        (["shop-42.analytics.revenue", "shop-42.analytics.revenue_view"], []),
        (["shop-42.raw.orders"], ["shop-42.analytics.revenue"]),
    ]
    assert "canary" not in json.dumps(events)


def test_bigquery_csv_with_flattened_records_is_read(tmp_path):
    (tmp_path / "jobs.csv").write_text(
        "creation_time,project_id,query,error_result.reason,"
        "destination_table.project_id,destination_table.dataset_id,destination_table.table_id\n"
        "1.8E9,p,select * from raw.Orders,,p,mart,orders\n"
        "1.8E9,p,select * from raw.secrets,accessDenied,p,mart,leak\n"
    )
    [event] = from_file("bigquery", tmp_path / "jobs.csv")
    assert (flows([event]), event["eventTime"]) == (
        [(["p.raw.Orders"], ["p.mart.orders"])],
        "2027-01-15T08:00:00+00:00",
    )


def test_digits_in_a_bigquery_project_are_not_taken_for_a_literal():
    events = from_queries("bigquery", "select * from shop-1.raw.t", "select * from shop-2.raw.t")
    assert flows(events) == [(["shop-1.raw.t"], []), (["shop-2.raw.t"], [])]


@pytest.mark.parametrize(
    ("namespace", "literal"),
    [
        *[(SNOWFLAKE, text) for text in ("'it''s canary'", "$$canary$$", r"'a\'canary'", "1 // canary", "x'987654'")],
        *[(POSTGRES, text) for text in ("E'canary'", "$a$canary$a$", "U&'canary'", "N'canary'", "1.987654e3")],
        *[("bigquery", text) for text in ('"canary"', "'''canary'''", "r'canary'", "b'canary'", "0x987654 # canary")],
        (POSTGRES, "date '1987-6-5' /* canary */ + interval '987654 days'"),
        (SNOWFLAKE, "(select /*+ canary */ 1)"),
    ],
)
def test_no_form_of_literal_or_comment_is_kept(namespace, literal):
    [event] = from_queries(namespace, f"select * from t where x = {literal}")
    assert not [word for word in ("canary", "987") if word in event["job"]["facets"]["sql"]["query"]]


def test_one_shape_run_many_times_is_one_job_whatever_the_order():
    queries = [f"insert into b select * from a where id in ({', '.join(['7'] * n)}) -- run {n}" for n in range(1, 200)]
    assert flows(from_queries(POSTGRES, *queries)) == [(["d.s.a"], ["d.s.b"])]
    assert from_queries(POSTGRES, *queries) == from_queries(POSTGRES, *reversed(queries))


@pytest.mark.parametrize(
    "queries",
    [
        ["create temp table t as select * from a", "insert into m.b select * from t"],
        ["create table m.b__dbt_tmp as select * from a", "alter table m.b__dbt_tmp rename to b"],
        ["create temp table b__dbt_tmp0612 as select * from a", "insert into m.b select * from b__dbt_tmp0612"],
    ],
)
def test_temporary_tables_are_bridged(queries):
    assert [flow for flow in flows(from_queries(POSTGRES, *queries)) if flow != (["d.s.a"], [])] == [
        (["d.s.a"], ["d.m.b"])
    ]


def test_temporary_table_does_not_hide_a_real_one_of_its_name():
    events = from_queries(POSTGRES, "create temp table a (id int)", "insert into b select * from s.a")
    assert flows(events) == [(["d.s.a"], ["d.s.b"])]


def snowflake_flows(*queries):
    log = QueryLog(SNOWFLAKE, "D", "S")
    for user, sql in queries:
        log.add({"query_text": sql, "execution_status": "success", "user_name": user}, NOON)
    return flows(log.events())


def test_one_users_temporary_table_does_not_hide_a_real_one_from_another():
    assert snowflake_flows(
        ("ETL", "insert into orders select * from raw"),
        ("ETL", "insert into revenue select * from orders"),
        ("ADHOC", "create temp table orders as select * from subset"),
        ("ADHOC", "insert into trial select * from orders"),
    ) == [
        (["D.S.SUBSET"], []),
        (["D.S.RAW"], ["D.S.ORDERS"]),
        (["D.S.ORDERS"], ["D.S.REVENUE"]),
        (["D.S.SUBSET"], ["D.S.TRIAL"]),
    ]


def test_two_users_temporary_tables_of_one_name_stay_apart():
    found = snowflake_flows(
        ("A", "create temp table t as select * from a"),
        ("B", "create temp table t as select * from b"),
        ("A", "insert into x select * from t"),
    )
    assert [flow for flow in found if flow[1]] == [(["D.S.A"], ["D.S.X"])]


def test_a_table_that_is_also_created_to_last_keeps_its_edges():
    found = snowflake_flows(("ETL", "create temp table t (id int)"), ("ETL", "create table t as select * from a"))
    assert found == [(["D.S.A"], ["D.S.T"])]


def test_a_table_that_several_other_schemas_hold_is_not_guessed():
    log = QueryLog(POSTGRES, "d", tables=[("d", "one", "a"), ("d", "two", "a")])
    log.add({"query": "select * from a"}, NOON)
    assert (log.events(), log.tally.unplaced) == ([], 1)


def test_renamed_table_feeds_its_new_name():
    assert flows(from_queries(POSTGRES, "alter table m.fresh rename to b")) == [(["d.m.fresh"], ["d.m.b"])]


def test_what_cannot_be_used_is_counted():
    log = QueryLog(POSTGRES)
    for sql, calls in [("<insufficient privilege>", 1), ("select 'open", 1), ("select * from t", 1), ("table t", 0)]:
        log.add({"query": sql, "calls": calls}, NOON)
    assert vars(log.tally) == {"rows": 4, "failed": 1, "unreadable": 2, "too_long": 0, "unplaced": 1}


@pytest.mark.parametrize(
    ("namespace", "name", "content", "message"),
    [
        (SNOWFLAKE, "a.csv", "query_text\nselect 1\n", "no column named execution_status"),
        (SNOWFLAKE, "a.json", '[{"query_text": "select 1"}]', "need the keys: query_text, execution_status"),
        (SNOWFLAKE, "a.csv", "query_text,execution_status,start_time\nx,success,1/2/27\n", "line 2: '1/2/27' is not"),
        (SNOWFLAKE, "a.csv", "direct_objects_accessed,objects_modified\n[,[]\n", "line 2: direct_objects_accessed is"),
        (SNOWFLAKE, "a.csv", "query_text,execution_status\nx,ok\n", "line 2: 'ok' is not one of"),
        (POSTGRES, "a.csv", "dbid,query\n1,select 1\n2,select 1\n", "line 3: .* add datname"),
        (POSTGRES, "a.jsonl", '{"query": "select 1"}\n{"query"', "line 2: .*truncated"),
        (POSTGRES, "a.json", "[{}, 1]", "row 2: Expected `object`, got `int`"),
        (POSTGRES, "a.json", '[{"query": "select 1"},', "a.json: its array is broken or cut short at row 1"),
        pytest.param(POSTGRES, "a.json", "[" * 100_000, "Give a JSON array of rows", id="deep"),
        ("mysql://db", "a.csv", "", "must be snowflake://ACCOUNT"),
    ],
)
def test_bad_export_is_refused_with_its_place_and_fix(tmp_path, namespace, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(RunlinkError, match=message):
        from_file(namespace, tmp_path / name)


WORDS = "select insert into from alter table rename to t a.b ( ) , ; ' \" $1 1 * with as create temp --"
COLUMNS = "start_time creation_time objects_modified referenced_tables destination_table error_result calls"
CELLS = st.recursive(
    st.none() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["objectName", "table_id"]), inner),
)


@given(
    st.sampled_from([SNOWFLAKE, POSTGRES, "bigquery"]),
    st.lists(st.sampled_from(WORDS.split()), max_size=8).map(" ".join),
    st.dictionaries(st.sampled_from(COLUMNS.split()), CELLS, max_size=2),
)
def test_any_row_gives_valid_events_or_a_clear_error(namespace, sql, columns):
    with suppress(RunlinkError):
        assert len(assert_valid(from_queries(namespace, sql, **columns))) <= 1


def test_dbts_tests_are_no_readers():
    comment = '/* {"app": "dbt", "node_id": "%s"} */ '
    test = comment % "test.shop.unique_a" + "select 1 from a"
    model = comment % "model.shop.c" + "create view c as select * from b"
    assert flows(from_queries(POSTGRES, test, model)) == [(["d.s.b"], ["d.s.c"])]


def test_measuring_is_no_reader():
    measuring = Queries("a", "postgres", date(2025, 1, 1)).totals([])
    assert flows(from_queries(POSTGRES, measuring, "select count(*) from b")) == [(["d.s.b"], [])]


def test_queries_that_differ_only_in_a_quoted_table_are_told_apart():
    events = from_queries(SNOWFLAKE, "select * from identifier('x.y.a')", "select * from identifier('x.y.b')")
    assert flows(events) == [(["X.Y.A"], []), (["X.Y.B"], [])]


@pytest.mark.parametrize("start", ['DECLARE "c_1" NO SCROLL CURSOR WITH HOLD FOR', "prepare p(int, text) as"])
def test_a_cursor_or_a_prepared_statement_reads_its_tables(start):
    assert flows(from_queries(POSTGRES, f"{start} select a as b from t where a = $1")) == [(["d.s.t"], [])]


@pytest.mark.parametrize(("calls", "jobs"), [("0.0", 0), ("0.00E+00", 0), ("10", 1)])
def test_calls_may_be_spelled_as_a_spreadsheet_does(calls, jobs):
    assert len(from_queries(POSTGRES, "select * from t", calls=calls)) == jobs


def test_rows_that_move_to_another_table_are_an_edge():
    sql = "with old as (delete from a returning *) insert into b select * from old"
    assert flows(from_queries(POSTGRES, sql)) == [(["d.s.a"], ["d.s.b"])]


def test_swapped_tables_feed_each_other():
    events = from_queries(SNOWFLAKE, "alter table x.y.a swap with x.y.b")
    assert flows(events) == [(["X.Y.B"], ["X.Y.A"]), (["X.Y.A"], ["X.Y.B"])]


def test_shards_and_scratch_tables_of_each_day_make_one_job():
    queries = []
    for day, scratch in (("20270101", "tmp_8f3a9c2d"), ("20270102", "tmp_77c1e0b4")):
        queries += [
            f"create table {scratch} as select * from hits_{day}",
            f"insert into visits select * from {scratch}",
        ]
    assert flows(from_queries("bigquery", *queries)) == [(["d.s.hits_*"], []), (["d.s.hits_*"], ["d.s.visits"])]
