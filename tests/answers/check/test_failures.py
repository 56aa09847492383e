"""Edits that break a build, and what else reacts to a table's set of columns."""

import json
import subprocess
import sys

import pytest

from runlink.answers.check.gate import check
from runlink.render.check import headline
from tests.support.dbt import ROOT
from tests.support.manifests import write_target

STAGE = "select id, cast(amount as int) as amount from {raw_t}"
WIDER = STAGE.replace(" from", ", 1 as extra from")
COPY = "select * from {stage}"


def model(sql=COPY, **config):
    return {"sql": sql, "config": {"materialized": "table", "meta": {"tier": 0}} | config}


def contracted(names="id amount", sql=COPY, kind="integer"):
    columns = {name: {"name": name, "data_type": kind} for name in names.split()}
    return model(sql, contract={"enforced": True}) | {"columns": columns}


def data_test(name, **given):
    generic = {"test_metadata": {"name": name, "kwargs": given}, "attached_node": "model.shop.stage"}
    return {"unique_id": f"test.shop.{name}", "sql": "{stage}", **generic}


def reasons(verdict):
    return [it.detail.split("fail to build: ")[-1] for it in verdict.changes if it.status == "blocked"]


@pytest.mark.parametrize("stage", [STAGE, "select * from {raw_t}"])
@pytest.mark.parametrize(
    ("reader", "reason"),
    [
        (model(), None),
        (model(materialized="incremental", on_schema_change="append_new_columns"), None),
        (model(materialized="incremental"), None),
        (contracted(sql="select id, amount from {stage}"), None),
        (contracted(), "its contract does not list extra"),
        (model(materialized="incremental", on_schema_change="fail"), "on_schema_change is 'fail', and extra changed"),
        (model(check_cols="all") | {"unique_id": "snapshot.shop.reader"}, "it checks all columns"),
        (model("select * from {stage} union all select * from {twin}"), "union"),
        (model("select id from (select distinct * from {stage})"), "its rows may differ"),
        (
            model("select id from {stage}") | {"raw_code": "{{ adapter.get_columns_in_relation(s) }}"},
            "only when it runs",
        ),
        (model("# {stage}") | {"language": "python"}, "only when it runs"),
        (model("select 1", **{"post-hook": ["insert into twin select * from {{ ref('stage') }}"]}), "inserts `*`"),
        (data_test("equality", compare_model="twin"), "depends on its set of columns"),
    ],
    ids=lambda value: str(value)[-50:],
)
def test_a_new_column_blocks_only_if_something_reacts_to_it(judged, stage, reader, reason):
    project = {"stage": stage, "twin": stage, "reader": reader}
    found = reasons(judged(project, {"stage": stage.replace(" from", ", 1 as extra from")}))
    assert any(reason in it for it in found) if reason else found == []


@pytest.mark.parametrize(
    ("reader", "blocked"),
    [
        (model(), False),
        (model("select * from {stage} union all select * from {twin}"), True),
        (model("select a from {stage} t(a, b)"), True),
        (model("select 1", **{"post-hook": ["insert into twin select * from {{ ref('stage') }}"]}), True),
    ],
)
def test_a_new_order_of_columns_blocks_where_they_are_read_by_position(judged, reader, blocked):
    project = {"stage": "select id, amount from {raw_t}", "twin": STAGE, "reader": reader}
    assert judged(project, {"stage": "select amount, id from {raw_t}"}).blocked == blocked


@pytest.mark.parametrize("tier", [0, 1])
def test_a_project_with_nothing_guarded_is_told_so(judged, tier):
    project = {"stage": STAGE, "other": model("select 1 as one", meta={"tier": tier})}
    notes = judged(project, {"stage": f"{STAGE} where id > 0"}).notes
    assert [it.partition(",")[0] for it in notes] == ["Nothing is tier 0 or protected"] * tier


def test_a_contract_that_is_updated_with_the_column_passes(judged):
    assert not judged({"stage": STAGE, "m": contracted()}, {"stage": WIDER, "m": contracted("id amount extra")}).blocked


INCREMENTAL = {"config": {"materialized": "incremental"}}
KEYED = {
    "sql": COPY,
    "config": {"materialized": "incremental", "on_schema_change": "sync_all_columns", "unique_key": "amount"},
}
FILTERED = INCREMENTAL | {
    "sql": "select id from {stage}",
    "raw_code": "{% if is_incremental() %} where amount > 0 {% endif %}",
}


@pytest.mark.parametrize(
    ("project", "edits", "reason"),
    [
        ({"m": "select amount from {stage}"}, {"stage": "select id from {raw_t}"}, "dropped"),
        ({"m": "select amount from {stage}"}, {"m": "select amont from {stage}"}, "has the column amont"),
        ({}, {"new": "select amont from {stage}"}, "has the column amont"),
        ({"o": "select 1 as extra", "m": "select extra from {stage}, {o}"}, {"stage": WIDER}, "two of its inputs"),
        ({"m": "select *, 2 as extra from {stage}"}, {"stage": WIDER}, "two columns called extra"),
        (
            {"m": "select sum(amount) s from {stage}"},
            {"stage": STAGE.replace("int", "text")},
            "was INT and is now TEXT",
        ),
        ({"m": contracted()}, {"stage": STAGE.replace("int", "bigint")}, "has amount as integer, not BIGINT"),
        ({"m": contracted()}, {"m": contracted("id amount more")}, "lists more, which it does not select"),
        ({"m": contracted()}, {"m": contracted(kind="bigint")}, "has amount as bigint, and no cast makes it so"),
        ({"t": data_test("not_null", column_name="amount")}, {"stage": "select id from {raw_t}"}, "still names amount"),
        ({"m": INCREMENTAL | {"sql": COPY}}, {"stage": "select id from {raw_t}"}, "its table still has amount"),
        ({"m": KEYED}, {"stage": "select id from {raw_t}"}, "dropped"),
        ({"m": FILTERED}, {"stage": "select id from {raw_t}"}, "dropped"),
        ({"m": INCREMENTAL | {"sql": COPY}}, {"stage": WIDER, "n": "select extra from {m}"}, "only at a full refresh"),
        (
            {"m": INCREMENTAL | {"sql": "select id from {raw_t}"}},
            {"m": INCREMENTAL | {"sql": "select * from {raw_t}"}, "n": "select extra from {m}"},
            "it reads extra, which an incremental model adds only",
        ),
        ({"m": INCREMENTAL | {"sql": COPY}}, {"stage": STAGE.replace("int", "date")}, "keeps the old type of amount"),
        ({"m": "select sum(id) s from {stage}"}, {"stage": STAGE.replace("id,", "id::text id,")}, "computes with id"),
        (
            {"t": data_test("not_null", column_name="id") | {"column_name": "id"}},
            {"stage": STAGE.replace("id,", "nullif(id, 0) id,")},
            "id can now be null",
        ),
    ],
)
def test_a_broken_build_blocks_whatever_the_tier(judged, project, edits, reason):
    verdict = judged({"stage": STAGE} | project, edits, adapter="postgres")
    assert any(reason in it for it in reasons(verdict))
    assert any(it.breaks or it.what == "build" for it in verdict.changes)


@pytest.mark.parametrize(
    ("sql", "adapter", "fails"),
    [
        ("select id, amount, count(*) n from {stage} group by id", "duckdb", True),
        ("select *, count(*) n from {stage} group by 1", "snowflake", True),
        ("select id, amount, count(*) n from {stage} group by id", "postgres", False),
        ("select id, amount as a, count(*) n from {stage} group by rollup (1, a)", "duckdb", False),
        ("select id, amount, count(*) n from {stage} group by all", "duckdb", False),
        ("select id, max(amount) n, n as m, own_sum(amount) s from {stage} group by id", "duckdb", False),
    ],
)
def test_a_column_that_is_left_out_of_the_group_by_breaks_the_build(judged, sql, adapter, fails):
    assert (
        reasons(judged({"stage": STAGE}, {"m": sql}, adapter=adapter))
        == ["it selects amount and does not group by it"] * fails
    )


@pytest.mark.parametrize(("catalog", "fails"), [(None, True), ({"raw_t": "day n"}, False)])
def test_two_columns_that_trade_places_may_fail_unless_their_types_are_known_to_agree(judged, catalog, fails):
    project = {"stage": "select day, n from {raw_t}", "m": "select sum(n) as total from {stage}"}
    verdict = judged(project, {"stage": "select n as day, day as n from {raw_t}"}, catalog=catalog)
    assert reasons(verdict) == ["it computes with n, which may have another type now"] * fails


def test_a_star_in_an_incremental_model_does_not_break_its_old_readers(judged):
    project = {"stage": INCREMENTAL | {"sql": "select id from {raw_t}"}, "m": "select count(*), max(id) from {stage}"}
    assert not judged(project, {"stage": INCREMENTAL | {"sql": "select * from {raw_t}"}}).blocked


@pytest.mark.parametrize(("command", "is_blocked"), [("compile", True), ("build", False)])
def test_an_override_of_dbts_own_macro_blocks_at_any_tier_until_it_is_built(tmp_path, home, command, is_blocked):
    own = {"macro.dbt.materialization_table_default": {"macro_sql": "{{ create_table_as(sql) }}"}}
    write_target(tmp_path / "base", {"m": STAGE}, macros=own)
    write_target(
        tmp_path / "head/target", {"m": STAGE}, macros=own | {"macro.shop.create_table_as": {"macro_sql": "x"}}
    )
    ran(tmp_path, command, m="success")
    found = reasons(check(tmp_path / "base", tmp_path / "head"))
    assert found == ["dbt builds it with shop.create_table_as, which changed"] * is_blocked


def test_a_model_that_lists_its_columns_when_it_is_built_does_not_fail_on_a_dropped_one(judged):
    starred = {"sql": "select id, amount from {stage}", "raw_code": "{{ adapter.get_columns_in_relation(s) }}"}
    assert not judged({"stage": STAGE, "m": starred}, {"stage": "select id from {raw_t}"}).blocked


def ran(folder, command, **statuses):
    metadata = {"dbt_schema_version": "/dbt/run-results/v6.json", "generated_at": "2027-01-01T00:00:00Z"}
    results = [{"unique_id": f"model.shop.{name}", "status": status} for name, status in statuses.items()]
    (folder / "head/target").mkdir(parents=True, exist_ok=True)
    content = {"metadata": metadata, "results": results, "args": {"which": command}}
    (folder / "head/target/run_results.json").write_text(json.dumps(content))


@pytest.mark.parametrize("edits", [{}, {"stage": WIDER}])
def test_an_error_in_the_heads_own_build_blocks(judged, tmp_path, edits):
    ran(tmp_path, "build", stage="error")
    verdict = judged({"stage": STAGE}, edits)
    assert reasons(verdict) == ["dbt gave an error for it in the head's build"]
    assert verdict.changes[0].detail.startswith("it will fail" if edits else "it may fail")


@pytest.mark.parametrize(
    ("reader", "stage", "is_sure"),
    [
        ("select amount from {stage}", "select id from {raw_t}", True),
        ("select extra from {stage}, (select 1 as extra)", WIDER, True),
        (contracted(), WIDER, True),
        (data_test("not_null", column_name="amount") | {"column_name": "amount"}, "select id from {raw_t}", True),
        (model(materialized="incremental", on_schema_change="fail"), WIDER, False),
        ("select sum(amount) s from {stage}", STAGE.replace("int", "text"), False),
    ],
)
def test_a_break_that_is_a_guess_or_needs_a_full_refresh_only_may_fail(judged, reader, stage, is_sure):
    changes = judged({"stage": STAGE, "m": reader}, {"stage": stage}).changes
    assert [not it.detail.startswith("it may") for it in changes if it.must_be_approved] == [is_sure]


def test_a_build_of_the_head_outranks_what_its_sql_seems_to_show(judged, tmp_path):
    ran(tmp_path, "build", m="success")
    assert not judged({"stage": STAGE, "m": COPY}, {"m": "select *, hidden from {stage}"}).blocked
    counted = {"stage": STAGE, "m": "select count(amount) n from {stage}"}
    assert not judged(counted, {"stage": STAGE.replace("int", "text")}).blocked


@pytest.mark.parametrize("source", ["{raw_t}", "{all}", "{raw_t}, {raw_u}"])
@pytest.mark.parametrize(
    ("columns", "is_guarded", "outcome"),
    [
        ("id, amountx as amount", False, "it reads amountx in place of amount, which may not exist"),
        ("id, amount, chanel", True, "chanel in model.shop.stage."),
        ("id, amount, chanel", False, "chanel in model.shop.stage."),
        ("id, amount, status", True, ""),
    ],
)
def test_a_source_column_that_nothing_shows_to_exist_is_noted_and_a_near_miss_blocks(
    judged, source, columns, is_guarded, outcome
):
    project = {
        "all": "select * from {raw_t}",
        "other": "select status from {raw_t}",
        "stage": f"select id, amount from {source}",
        "m": model("select id from {stage}", meta={"tier": 0 if is_guarded else 2}),
    }
    verdict = judged(project, {"stage": f"select {columns} from {source}"})
    said = " ".join([*reasons(verdict), *verdict.notes])
    assert verdict.blocked == outcome.startswith("it reads")
    assert outcome in said if outcome else not said


@pytest.mark.parametrize(
    ("proof", "doubted"), [("compile", True), ("build", False), ("yaml", False), ("catalog", False)]
)
def test_a_build_the_yaml_or_a_catalog_shows_that_a_column_exists(judged, tmp_path, proof, doubted):
    ran(tmp_path, proof, m="success")
    listed = {"raw_t": {"columns": {"channel": {"name": "channel"}}}} if proof == "yaml" else {}
    catalog = {"raw_t": "id channel"} if proof == "catalog" else None
    edits = listed | {"m": model("select id, channel from {raw_t}")}
    verdict = judged({"m": model("select id from {raw_t}")}, edits, catalog=catalog)
    assert (verdict.blocked, any("may not exist" in it for it in verdict.notes)) == (False, doubted)


@pytest.mark.parametrize("reader", [contracted("total"), model(materialized="incremental", on_schema_change="fail")])
@pytest.mark.parametrize(("total", "fails"), [("amount * 2", True), ("cast(amount * 2 as int)", False)])
def test_a_new_type_passes_through_a_computed_column_up_to_the_next_cast(judged, reader, total, fails):
    project = {
        "stage": STAGE,
        "sums": f"select {total} as total from {{stage}}",
        "m": reader | {"sql": "select * from {sums}"},
    }
    assert any(it.what == "build" for it in judged(project, {"stage": STAGE.replace("int", "double")}).changes) == fails


def test_a_broken_build_is_named_as_such_in_the_headline(judged):
    verdict = judged({"stage": STAGE, "m": "select amount from {stage}"}, {"stage": "select id from {raw_t}"})
    assert headline(verdict) == "Blocked: 1 of 1 change would break a build."


def test_only_the_heads_own_catalog_shows_that_a_source_lacks_a_column(judged, tmp_path):
    project = {"stage": "select id from {raw_t}"}
    edit = {"stage": "select id, newer from {raw_t}"}
    assert judged(project, edit, catalog={"raw_t": "id"}).blocked
    (tmp_path / "head/target/catalog.json").unlink()
    assert not judged(project, edit).blocked


@pytest.mark.parametrize(
    "pivot",
    [
        "select * from (select day, kind, n from {raw_t}) pivot (sum(n) for kind in ('a', 'b'))",
        "pivot {raw_t} on kind in ('a', 'b') using sum(n) group by day",
    ],
)
@pytest.mark.parametrize(
    ("old", "new", "is_blocked"),
    [("'b'", "'b', 'c'", False), ("'a', 'b'", "'c', 'b', 'a'", False), ("sum", "max", True), ("'a'", "'c'", True)],
)
def test_each_column_of_a_pivot_rests_on_its_own_value(judged, pivot, old, new, is_blocked):
    project = {"wide": pivot, "mart": model("select day, a from {wide}")}
    assert any(it.guarded for it in judged(project, {"wide": pivot.replace(old, new)}).changes) == is_blocked


def test_no_generated_edit_passes_while_it_breaks_a_real_build_or_changes_guarded_rows():
    command = [sys.executable, "-m", "dev.gate_drill", "--seeds", "98", "7"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 edits, of which 1 broke the build" in done.stdout
    assert done.stdout.count(" 0 missed") == 2, "with a catalog and without"
