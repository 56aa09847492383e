"""`runlink dbt run` with real dbt, on one project that has every kind of node and outcome."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support.cli import runlink, runlink_json
from tests.support.dbt import column_inputs, commit_all, copy_kitchen, held_env, names, printed, take_events

TOKEN = "canary-api-token"
BATCHES = ("--event-time-start", "2020-01-01", "--event-time-end", "2020-01-03")


@pytest.fixture(scope="module")
def kitchen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kitchen")
    project, home = copy_kitchen(folder / "project"), folder / "home"
    sha = commit_all(project)

    def run(*arguments, code=0):
        done = runlink(
            "dbt", "run", "--", *arguments, code=code, cwd=project, env=held_env(home, KITCHEN_API_TOKEN=TOKEN)
        )
        events = take_events(home)
        events.warnings = done.stdout + done.stderr
        return events

    build = run("build", *BATCHES, "--vars", "{season: canary-var-value}", "--log-file-max-bytes", "1000", code=1)
    kept = shutil.copytree(home / "artifacts/dbt.kitchen.build/latest", folder / "kept")
    return SimpleNamespace(project=project, home=home, sha=sha, run=run, build=build, kept=kept)


@pytest.fixture(params=["live", "ingested"])
def build(request, kitchen, ingested):
    return kitchen.build if request.param == "live" else ingested


@pytest.fixture(scope="module")
def ingested(kitchen):
    return printed(kitchen.kept, env=held_env(kitchen.home))


@pytest.fixture(scope="module")
def retry(kitchen):
    return kitchen.run("retry", "--vars", "{mended: true}", code=1)


def test_failed_build_is_recorded_with_its_failures(kitchen):
    closing = kitchen.build.closing("dbt.kitchen.build")
    assert closing["eventType"] == "FAIL"
    message = closing["run"]["facets"]["errorMessage"]["message"]
    assert "model.kitchen.broken" in message
    assert "test.kitchen.names_no_table" in message


def test_each_node_is_one_run_under_the_invocation_with_the_projects_commit(kitchen, build):
    start, end = build.of("model.kitchen.orders")
    parent = kitchen.build.closing("dbt.kitchen.build")["run"]["runId"]
    assert (start["eventType"], end["eventType"]) == ("START", "COMPLETE")
    assert start["run"]["runId"] == end["run"]["runId"]
    assert end["run"]["facets"]["parent"]["run"]["runId"] == parent
    assert end["run"]["facets"]["runlink_dbt"]["selector"] == "kitchen.orders"
    location = end["job"]["facets"]["sourceCodeLocation"]
    assert (location["version"], location["path"]) == (kitchen.sha, "models/orders.sql")
    assert "__dbt__cte__fleeting" in end["job"]["facets"]["sql"]["query"]
    assert end["outputs"][0]["namespace"] == f"duckdb://{kitchen.project}/kitchen.duckdb"


def test_ingesting_the_uploaded_artifacts_gives_the_same_runs(kitchen, ingested):
    def runs(events):
        return {(e["job"]["name"], e["run"]["runId"], e["eventType"]) for e in events if "run" in e}

    assert runs(ingested) == {run for run in runs(kitchen.build) if run[0] != "dbt.kitchen.build"}


def test_ingesting_the_uploaded_artifacts_keeps_the_columns_that_the_run_learnt(kitchen, ingested):
    live, again = (events.closing("model.kitchen.orders")["outputs"][0] for events in (kitchen.build, ingested))
    assert again["facets"]["columnLineage"] == live["facets"]["columnLineage"]
    assert "runlink_untraced" not in again["facets"]


def test_every_kind_of_table_is_written(build):
    tables = ("countries", "fct_orders", "converted", "judged", "growing", "priced_v2", "scripted", "history")
    assert build.written() == {f"kitchen.dev.{table}" for table in tables}
    assert build.closing("seed.kitchen.countries")["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 1


def test_ephemeral_model_is_bridged_from_source_to_exposure(build):
    assert names(build.closing("model.kitchen.orders")["inputs"]) == ["kitchen.raw.orders"]
    board = build.declared()["exposure.kitchen.board"]
    about = board["outputs"][0]["facets"]
    assert names(board["inputs"]) == ["kitchen.dev.fct_orders"]
    assert about["datasetType"]["datasetType"] == "DASHBOARD"
    assert about["ownership"]["owners"] == [{"name": "board@example.com", "email": "board@example.com"}]
    assert not [
        entry for e in build for entry in e.get("inputs", []) + e.get("outputs", []) if "fleeting" in entry["name"]
    ]


def test_hard_coded_table_is_an_input(build):
    converted = build.closing("model.kitchen.converted")
    assert names(converted["inputs"]) == ["kitchen.dev.fct_orders", "kitchen.raw.rates"]
    assert column_inputs(converted, "converted") == {"kitchen.dev.fct_orders.amount", "kitchen.raw.rates.rate"}


def test_star_over_a_source_is_traced_by_asking_the_warehouse(kitchen):
    orders = kitchen.build.closing("model.kitchen.orders")
    assert column_inputs(orders, "loaded_at") == {"kitchen.raw.orders.loaded_at"}
    assert "runlink_untraced" not in orders["outputs"][0]["facets"]
    email = orders["inputs"][0]["facets"]["schema"]["fields"][1]
    assert email == {"name": "email", "type": "VARCHAR", "description": "Where receipts go."}


def test_owners_tags_and_descriptions_reach_the_datasets(build):
    orders = build.closing("model.kitchen.orders")
    model, source = orders["outputs"][0]["facets"], orders["inputs"][0]["facets"]

    def tags(about):
        return {(tag.get("field"), tag["key"], tag["value"]) for tag in about["tags"]["tags"]}

    assert model["ownership"]["owners"] == [{"name": "finance", "email": "finance@example.com", "slack": "#finance"}]
    assert model["documentation"]["description"] == "One row for each order."
    assert tags(model) == {
        (None, "daily", "true"),
        (None, "tier", "0"),
        (None, "group", "money"),
        ("amount", "pii", "false"),
    }
    assert source["ownership"]["owners"] == [{"name": "checkout"}]
    assert source["documentation"]["description"] == "Orders as they arrive."
    assert tags(source) == {("email", "pii", "true")}


def test_failed_model_keeps_its_error_and_its_child_is_skipped(build):
    broken = build.closing("model.kitchen.broken")
    assert "Conversion Error" in broken["run"]["facets"]["errorMessage"]["message"]
    assert "schema" not in broken["outputs"][0]["facets"]
    start, end = build.of("model.kitchen.after_broken")
    assert (end["eventType"], build.outcome("model.kitchen.after_broken")["outcome"]) == ("ABORT", "skipped")
    assert start["eventTime"] <= end["eventTime"]


def test_microbatch_with_a_failed_batch_is_partly_written(build):
    outcome = build.outcome("model.kitchen.batched")
    assert (outcome["outcome"], outcome["wrote"], outcome["partial"]) == ("failed", False, True)


def test_tests_have_five_outcomes(build):
    checks = build.checks("kitchen.dev.judged") | build.checks("kitchen.dev.broken")
    assert {name: check.outcome for name, check in checks.items()} == {
        "passes": "passed",
        "warns": "warned",
        "fails": "failed",
        "errors": "errored",
        "is_skipped": "skipped",
    }
    assert (checks["fails"].columns, checks["fails"].actual) == (("amount",), "1 failing row")
    assert "no_such_column" in checks["errors"].message


def test_a_tables_tests_are_one_run_that_starts_after_its_write(build):
    start, end = build.of("model.kitchen.judged.tests")
    assert start["eventTime"] > build.closing("model.kitchen.judged")["eventTime"]
    assert end["outputs"] == []
    assert len(end["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"]) == 3


@pytest.mark.parametrize(
    ("table", "assertions"),
    [
        ("dev.countries", ["not_null"]),
        ("dev.converted", ["singular"]),
        ("raw.orders", ["unique"]),
        ("raw.visits", ["relationships"]),
    ],
)
def test_seed_singular_and_source_tests_land_on_their_own_table(build, table, assertions):
    assert [check.assertion for check in build.checks(f"kitchen.{table}").values()] == assertions


def test_failing_test_with_no_table_shows_on_its_run(build):
    closing = build.closing("test.kitchen.names_no_table")
    assert closing["eventType"] == "FAIL"
    assert [(t["name"], t["status"]) for t in closing["run"]["facets"]["test"]["tests"]] == [("names_no_table", "fail")]


def test_failed_unit_test_fails_its_run_but_does_not_condemn_the_data(build):
    assert build.checks("kitchen.dev.miscoded")["next_id_is_the_same"].outcome == "warned"
    assert build.outcome("model.kitchen.miscoded.tests")["outcome"] == "failed"


def test_no_secret_row_value_or_var_is_kept_or_logged(kitchen):
    kept = b"".join(path.read_bytes() for path in kitchen.home.rglob("*") if path.is_file())
    assert "canary" not in json.dumps(kitchen.build) + kitchen.build.warnings
    assert b"canary" not in kept
    manifest = json.loads((kitchen.kept / "manifest.json").read_bytes())
    assert manifest["nodes"]["model.kitchen.orders"]["config"]["meta"] == {"tier": 0, "note": "***"}


def test_artifacts_are_linked_from_the_run(kitchen):
    run = kitchen.build.closing("dbt.kitchen.build")["run"]
    folder = kitchen.home / "artifacts/dbt.kitchen.build" / run["runId"]
    files = ("manifest.json", "run_results.json")
    assert run["facets"]["runlink_artifacts"]["files"] == {name: f"file://{folder / name}" for name in files}
    metadata = json.loads((folder / "run_results.json").read_bytes())["metadata"]
    assert (metadata["env"]["RUNLINK_RUN_ID"], metadata["env"]["RUNLINK_GIT_SHA"]) == (run["runId"], kitchen.sha)


def test_retry_records_the_retried_nodes_alone_and_declares_nothing_again(retry):
    assert retry.written() == {"kitchen.dev.broken", "kitchen.dev.after_broken", "kitchen.dev.miscoded"}
    assert retry.checks("kitchen.dev.broken")["is_skipped"].outcome == "passed"
    assert column_inputs(retry.closing("model.kitchen.broken"), "number") == {"kitchen.dev.fct_orders.id"}
    assert [event for event in retry if "run" not in event] == []


def test_last_good_version_advances_in_the_store(kitchen, retry, home, tmp_path):
    (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, kitchen.build + retry)))
    runlink("ingest", tmp_path / "events.jsonl")
    assert [run["outcome"] for run in runlink_json("runs", "model.kitchen.broken")] == ["succeeded", "failed"]


def test_freshness_is_a_check_on_the_source_and_stale_results_are_ignored(kitchen, retry):
    events = kitchen.run("source", "freshness", code=1)
    checks = {name: events.checks(f"kitchen.raw.{name}")["freshness"] for name in ("orders", "visits", "absent")}
    assert [check.outcome for check in checks.values()] == ["failed", "passed", "errored"]
    assert checks["orders"].expected == "at most 2 days old"
    assert events.written() == set()
    again = printed(kitchen.project / "target", env=held_env(kitchen.home))
    assert again.checks("kitchen.raw.orders")["freshness"].outcome == "failed"
    assert again.written() == set()


def test_parse_error_is_recorded_and_earlier_artifacts_are_not(kitchen, retry):
    (kitchen.project / "models/lost.sql").write_text("select * from {{ ref('nowhere') }}")
    events = kitchen.run("run", code=2)
    (kitchen.project / "models/lost.sql").unlink()
    assert {event["job"]["name"] for event in events} == {"dbt.kitchen.run"}
    assert "nowhere" in events.closing("dbt.kitchen.run")["run"]["facets"]["errorMessage"]["message"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--executable", "no-such-dbt", "--", "build"], "no dbt executable 'no-such-dbt'"),
        (["--", "build", "--project-dir", "models"], "no dbt_project.yml in"),
        (["--", "build", "--profiles-dir", "models"], "no profiles.yml in"),
        (["--", "build", "--profile", "other"], "has no profile 'other' with outputs. It has: kitchen."),
        (["--", "build", "-t", "prod"], "has no target 'prod'. It has: dev, ci."),
    ],
)
def test_missing_part_is_one_clear_error(kitchen, arguments, message):
    done = runlink("dbt", "run", *arguments, code=2, cwd=kitchen.project, env=held_env(kitchen.home))
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
