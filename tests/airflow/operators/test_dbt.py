"""DbtLineageOperator with real dbt: on a real scheduler with PostgreSQL, and called directly."""

import json
import signal
import threading
from pathlib import Path
from types import SimpleNamespace

import duckdb
import psycopg
import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout

from dev.cluster import run_path, running_airflow, wait_until
from runlink.airflow.operators import DbtLineageOperator
from runlink.airflow.operators.dbt_task import project_source
from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings
from tests.support.cli import exported
from tests.support.dbt import CLOSING, ROOT, Seen, column_inputs, commit_all, names, take_events, write_files

PROJECT = {
    "dbt_project.yml": "{name: small, profile: small, models: {small: {+materialized: table}}}",
    "models/sources.yml": "sources: [{name: raw, schema: public, tables: [{name: raw_orders}]}]",
    "models/orders.sql": "select id, amount from {{ source('raw', 'raw_orders') }}",
    "models/totals.sql": "select sum(amount) as total from {{ ref('orders') }}",
    "models/base.sql": "select 6 as n",
    "models/ratio.sql": "select n / {{ var('divisor', 1) }} as n from {{ ref('base') }}",
    "models/quick.sql": "select 1 as n",
    "models/sleepy.sql": "select pg_sleep(600)::text as slept from {{ ref('quick') }}",
}


@pytest.fixture(scope="module")
def warehouse(postgres, tmp_path_factory):
    database = postgres.new_database()
    project = write_files(tmp_path_factory.mktemp("project"), PROJECT)
    url = postgres.url(database)

    def query(sql):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.description and cursor.fetchall()

    def is_sleeping(schema):
        return query(f"select 1 from pg_stat_activity where wait_event = 'PgSleep' and query like '%{schema}%'")

    query("create table raw_orders (id int, amount int)")
    return SimpleNamespace(
        project=project,
        sha=commit_all(project),
        connection=url.replace("postgresql:", "postgres:"),
        namespace=f"postgres://localhost:{postgres.port}",
        database=database,
        query=query,
        is_sleeping=is_sleeping,
    )


@pytest.fixture(scope="module")
def scheduled(warehouse, tmp_path_factory):
    env = {
        "AIRFLOW_CONN_WAREHOUSE": warehouse.connection,
        "RUNLINK_GIT_SHA": "d" * 40,
        "RUNLINK_MEASURE_SECONDS": "200",
        "TEST_PROJECT": str(warehouse.project),
        "TEST_TABLES": f"{warehouse.namespace}/{warehouse.database}/public",
    }
    with running_airflow(tmp_path_factory.mktemp("airflow"), ROOT / "tests/airflow/dags/dbt", env) as airflow:
        runs = {dag: airflow.trigger(dag) for dag in ("slow", "build", "resume")}
        airflow.until(lambda: warehouse.is_sleeping("killed"), "the slow model")
        airflow.api("PATCH", f"{run_path('slow', runs['slow'])}/taskInstances/dbt", {"new_state": "failed"})
        states = {dag: airflow.wait(dag, run) for dag, run in runs.items()}
        assert states == {"slow": "failed", "build": "success", "resume": "success"}, airflow.task_log(
            "build", runs["build"], "dbt"
        )
        consumed = airflow.until(lambda: airflow.api("GET", "dags/consumer/dagRuns")["dag_runs"], "the consumer")

        def closed_events():
            events = Seen(exported(env=airflow.env))
            ends = [event["job"]["name"] for event in events if event.get("eventType") in ("COMPLETE", "FAIL")]
            return {"build", "resume", "model.small.sleepy"} <= set(ends) and events

        return SimpleNamespace(
            events=airflow.until(closed_events, "the events"),
            consumed=consumed,
            assets=airflow.api("GET", "assets/events")["asset_events"],
            summary=airflow.api(
                "GET", f"{run_path('build', runs['build'])}/taskInstances/dbt/xcomEntries/return_value"
            )["value"],
            log=airflow.task_log("resume", runs["resume"], "dbt", map_index=0),
            folder=airflow.folder,
        )


def test_models_are_runs_under_the_task_with_the_projects_own_commit(scheduled, warehouse):
    dag, task, model = (scheduled.events.closing(job) for job in ("build", "build.dbt", "model.small.totals"))
    parent = model["run"]["facets"]["parent"]
    assert (parent["run"]["runId"], parent["root"]["run"]["runId"]) == (task["run"]["runId"], dag["run"]["runId"])
    assert task["job"]["facets"]["sourceCodeLocation"]["version"] == "d" * 40
    assert model["job"]["facets"]["sourceCodeLocation"]["version"] == warehouse.sha
    assert task["outputs"] == []
    assert column_inputs(model, "total") == {f"{warehouse.database}.public.orders.amount"}
    assert model["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 1


def test_tables_are_measured_by_default_through_the_tasks_connection(scheduled):
    noted = (event for event in scheduled.events if event.get("eventType") == "OTHER")
    entries = (entry for event in noted for entry in event["inputs"] + event["outputs"])
    rows = {it["name"].rpartition(".")[2]: it["facets"]["dataQualityMetrics"]["rowCount"] for it in entries}

    assert rows == dict.fromkeys(["raw_orders", "orders", "totals", "base", "ratio"], 1)


def test_sql_operator_and_dbt_name_one_table_alike(scheduled, warehouse):
    (written,) = scheduled.events.closing("build.load")["outputs"]
    (read,) = scheduled.events.closing("model.small.orders")["inputs"]
    name = (warehouse.namespace, f"{warehouse.database}.public.raw_orders")
    assert (written["namespace"], written["name"]) == (read["namespace"], read["name"]) == name


def test_summary_names_the_run_and_its_artifacts(scheduled):
    summary, events = scheduled.summary, scheduled.events
    assert (summary["namespace"], summary["job"]) == ("default", "build.dbt")
    assert summary["run_id"] == events.closing("build.dbt")["run"]["runId"]
    assert summary["root_run_id"] == events.closing("build")["run"]["runId"]
    assert summary["nodes"] == {"succeeded": 2, "failed": 0, "skipped": 0, "aborted": 0}
    (note,) = (event for event in events.of("build.dbt") if event["eventType"] == "OTHER")
    assert note["run"]["facets"]["runlink_artifacts"]["files"] == summary["artifacts"]
    manifest = json.loads(Path(summary["artifacts"]["manifest.json"].removeprefix("file://")).read_bytes())
    assert manifest["metadata"]["env"]["RUNLINK_RUN_ID"] == summary["run_id"]


def test_dag_can_be_scheduled_on_models_by_uri_or_under_its_own_name(scheduled):
    assert [run["run_type"] for run in scheduled.consumed] == ["asset_triggered"]
    announced = sorted(event["extra"]["unique_id"] for event in scheduled.assets)
    assert announced == [f"model.small.{name}" for name in ("base", "orders", "ratio", "totals")]


def test_airflow_retry_resumes_from_the_failed_node(scheduled):
    def endings(job):
        return [event["eventType"] for event in scheduled.events.of(job) if event.get("eventType") in CLOSING]

    assert endings("model.small.base") == ["COMPLETE"]
    assert endings("model.small.ratio") == ["FAIL", "COMPLETE"]
    (table,) = (line for line in scheduled.log.splitlines() if "These dbt nodes failed" in line)
    assert "model.small.ratio  error" in table
    assert "division by zero" in table


def test_killed_task_cancels_its_query_and_keeps_what_had_finished(scheduled, warehouse):
    wait_until(lambda: not warehouse.is_sleeping("killed"), "the query to end", timeout=60)
    assert scheduled.events.outcome("model.small.quick")["outcome"] == "succeeded"
    assert scheduled.events.outcome("model.small.sleepy")["outcome"] == "failed"


def test_connections_password_is_in_no_file(scheduled, postgres):
    files = [path for name in ("runlink", "logs") for path in (scheduled.folder / name).rglob("*") if path.is_file()]
    assert [path for path in files if postgres.password.encode() in path.read_bytes()] == []
    assert postgres.password not in json.dumps(scheduled.events)


@pytest.fixture
def execute(home, monkeypatch):
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")
    return lambda **options: DbtLineageOperator(task_id="dbt", **options).execute({})


def test_timeout_cancels_the_query_and_records_the_nodes(execute, warehouse, home, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", warehouse.connection)

    def time_out(*_):
        raise AirflowTaskTimeout

    def when_asleep():
        wait_until(lambda: warehouse.is_sleeping("timed"), "the slow model")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, time_out)
    threading.Thread(target=when_asleep, daemon=True).start()
    with pytest.raises(AirflowTaskTimeout):
        execute(project_dir=warehouse.project, conn_id="warehouse", profile_args={"schema": "timed"}, select="+sleepy")
    signal.signal(signal.SIGUSR1, before)
    events = take_events(home)
    wait_until(lambda: not warehouse.is_sleeping("timed"), "the query to end", timeout=60)
    assert events.written() == {f"{warehouse.database}.timed.quick"}
    assert events.outcome("model.small.sleepy")["outcome"] == "failed"


@pytest.fixture
def duck(tmp_path):
    """A DuckDB project in repo/project, with a local package beside it."""
    targets = {name: {"type": "duckdb", "path": str(tmp_path / "db.duckdb"), "schema": name} for name in ("prod", "ci")}
    files = {
        "project/dbt_project.yml": PROJECT["dbt_project.yml"],
        "project/profiles.yml": json.dumps({"small": {"target": "prod", "outputs": targets}}),
        "project/models/base.sql": "select {{ env_var('N', '6') }} as n",
        "project/models/copy.sql": "select * from {{ ref('base') }} where {{ var('condition', 'true') }}",
        "package/dbt_project.yml": "name: package",
        "package/models/packaged.sql": "select 1 as n",
    }
    return write_files(tmp_path / "repo", files) / "project"


def test_deps_leaves_the_project_untouched_and_a_later_build_defers_to_its_artifacts(execute, duck, home, tmp_path):
    (duck / "packages.yml").write_text("packages: [{local: ../package}]")
    before = sorted(duck.parent.rglob("*"))
    first = execute(project_dir=duck, deps=True, env={"N": 7}, exclude=["copy"], full_refresh="True")
    assert take_events(home).written() == {"db.prod.base", "db.prod.packaged"}
    assert sorted(duck.parent.rglob("*")) == before

    (duck / "packages.yml").unlink()
    execute(
        project_dir=duck,
        command="run",
        target="ci",
        select="copy",
        defer=True,
        state=first["artifacts"]["manifest.json"],
    )
    events = take_events(home)
    assert names(events.closing("model.small.copy")["inputs"]) == ["db.prod.base"]
    assert column_inputs(events.closing("model.small.copy"), "n") == {"db.prod.base.n"}
    with duckdb.connect(tmp_path / "db.duckdb") as database:
        assert database.sql("select n from ci.copy").fetchall() == [(7,)]


def test_retry_command_picks_up_the_last_failure_and_needs_its_vars_again(execute, duck, home):
    with pytest.raises(RunlinkError, match=r"exited with code 1\. These failed: model\.small\.copy"):
        execute(project_dir=duck, vars={"condition": "nonsense"})
    assert take_events(home).written() == {"db.prod.base"}
    with pytest.raises(RunlinkError, match="Give them again: condition"):
        execute(project_dir=duck, command="retry")
    execute(project_dir=duck, command="retry", vars={"condition": "n > 0"})
    assert take_events(home).written() == {"db.prod.copy"}


def test_selection_that_matches_nothing_writes_nothing_and_can_fail(execute, duck, home):
    with pytest.raises(RunlinkError, match="ran zero nodes"):
        execute(project_dir=duck, select="typo", fail_on_empty=True)
    assert take_events(home).written() == set()


def test_project_in_a_git_bundle_has_the_bundles_commit(tmp_path, home):
    files = {"bare/config": '[remote "origin"]\nurl = git@example.com:data/shop'}
    version = write_files(tmp_path / "bundle", files) / "versions" / ("b" * 40)
    bundle = SimpleNamespace(path=version / "dags", repo_path=version, version="b" * 40)
    source = project_source(load_settings(), version / "project", None, {"ti": SimpleNamespace(bundle_instance=bundle)})
    assert source[:3] == ("b" * 40, "ssh://example.com/data/shop", "project")


def test_project_in_a_bundle_with_no_checkout_has_the_bundles_version(duck, home):
    bundle = SimpleNamespace(path=duck.parent, version="b" * 40)
    assert project_source(load_settings(), duck, None, {"ti": SimpleNamespace(bundle_instance=bundle)}).sha == "b" * 40
    assert project_source(load_settings(), duck, None, {}) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dbt_executable": "/no/such/dbt"}, "no dbt executable '/no/such/dbt'"),
        ({"project_dir": "/no/such/project"}, "no dbt_project.yml in /no/such/project"),
        ({"profiles_dir": "/no/such/profiles"}, "no profiles.yml in /no/such/profiles"),
        ({"command": "biuld"}, "'biuld' is not a command"),
        ({"command": "retry"}, "no run to retry"),
        ({"defer": True}, "defer needs state"),
        ({"state": "elsewhere"}, "no manifest.json in the state"),
    ],
)
def test_bad_set_up_is_one_clear_error(execute, duck, options, message):
    with pytest.raises(RunlinkError, match=message):
        execute(**{"project_dir": duck} | options)


def test_measuring_gives_way_to_the_tasks_timeout(execute, duck, home, monkeypatch):
    monkeypatch.delenv("RUNLINK_MEASURE")
    monkeypatch.setattr(signal, "getitimer", lambda _: (3.0, 0.0))  # pytest-timeout has the real timer.

    assert execute(project_dir=duck, select="base")["nodes"]["succeeded"] == 1
    (noted,) = (event for event in take_events(home).of("model.small.base") if event["eventType"] == "OTHER")
    assert noted["outputs"][0]["outputFacets"]["runlink_figures"]["notMeasured"] == "time"
