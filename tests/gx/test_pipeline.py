"""One DAG on a real scheduler, where a SQL operator, dbt and GX meet on a PostgreSQL table."""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import great_expectations as gx
import great_expectations.expectations as gxe
import psycopg
import pytest

from dev.cluster import running_airflow
from tests.support.checkpoints import checkpoint, checks, names
from tests.support.cli import exported, runlink

TABLES = """
    create schema raw;
    create table raw.orders as select 1 as id, -5 as amount;
    create table revenue as select * from raw.orders;
    create table report (id int);
"""


def commit(folder):
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def save_checkpoints(folder, url):
    context = gx.get_context(mode="file", project_root_dir=folder)
    source = context.data_sources.add_postgres("warehouse", connection_string=url)
    batch = source.add_table_asset("revenue").add_batch_definition_whole_table("all")
    checkpoint(context, batch, [gxe.ExpectColumnValuesToBeBetween(column="amount", min_value=0)], "plain", actions=[])
    checkpoint(context, batch, [gxe.ExpectTableRowCountToEqual(value=1)], "with_action")


@pytest.fixture(scope="module")
def ran(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    shutil.copytree(Path(__file__).parent / "pipeline", folder, dirs_exist_ok=True)
    database = postgres.new_database()
    with psycopg.connect(url := postgres.url(database)) as connection:
        connection.execute(TABLES)
    (folder / "quality").mkdir()
    save_checkpoints(folder / "quality", url.replace("127.0.0.1", "localhost"))
    shas = {name: commit(folder / name) for name in ("dags", "project")}
    env = {"AIRFLOW_CONN_WAREHOUSE": url, "MEET_PROJECT": f"{folder}/project", "MEET_QUALITY": f"{folder}/quality"}
    with running_airflow(folder / "airflow", folder / "dags", env) as airflow:
        airflow.wait("meet", run_id := airflow.trigger("meet"))
        states = {task["task_id"]: task["state"] for task in airflow.tasks("meet", run_id)}

        def all_events():
            events = exported(env=airflow.env)
            closed = {event["job"]["name"] for event in events if event.get("eventType") in ("COMPLETE", "FAIL")}
            return closed >= {"meet", *(f"meet.{task}" for task in states)} and events

        events = airflow.until(all_events, "the closing events")
    table = f"postgres://localhost:{postgres.port}#{database}.public.revenue"
    return SimpleNamespace(events=events, states=states, shas=shas, table=table, env=airflow.env)


def only(ran, job, kind):
    """Of OTHER events, only one that is about a dataset."""
    found = [event for event in ran.events if (event["job"]["name"], event.get("eventType")) == (job, kind)]
    [event] = [event for event in found if kind != "OTHER" or event["inputs"]]
    return event


def test_sql_operator_dbt_and_gx_give_the_table_one_name(ran):
    [built] = only(ran, "model.meet.revenue", "COMPLETE")["outputs"]
    assert f"{built['namespace']}#{built['name']}" == ran.table
    assert names(only(ran, "meet.publish", "COMPLETE")) == names(only(ran, "meet.check", "OTHER")) == [ran.table]


def test_failing_expectation_is_on_the_run_that_its_task_started(ran):
    note = only(ran, "meet.check", "OTHER")
    assert note["run"]["runId"] == only(ran, "meet.check", "START")["run"]["runId"]
    assert note["run"]["runId"] == only(ran, "meet.check", "FAIL")["run"]["runId"]
    assert [(check.columns, check.outcome) for check in checks(note)] == [(("amount",), "failed")]
    assert [task for task, state in ran.states.items() if state != "success"] == ["check"]


def test_child_process_reports_on_its_tasks_run(ran):
    note = only(ran, "meet.in_child", "OTHER")
    assert note["run"]["runId"] == only(ran, "meet.in_child", "START")["run"]["runId"]
    assert (names(note), checks(note)[0].outcome) == ([ran.table], "passed")


def test_attached_results_are_on_the_build_which_still_succeeded(ran):
    build = only(ran, "model.meet.revenue", "COMPLETE")["run"]["facets"]["parent"]
    note = only(ran, build["job"]["name"], "OTHER")
    assert (note["run"]["runId"], checks(note)[0].outcome) == (build["run"]["runId"], "failed")
    assert json.loads(runlink("show", note["run"]["runId"], "--json", env=ran.env).stdout)["outcome"] == "succeeded"


def test_model_and_check_share_a_root_and_each_has_its_own_commit(ran):
    model, check = only(ran, "model.meet.revenue", "COMPLETE"), only(ran, "meet.check", "START")
    roots = {event["run"]["facets"]["parent"]["root"]["run"]["runId"] for event in (model, check)}
    assert roots == {only(ran, "meet", "START")["run"]["runId"]}
    assert [event["job"]["facets"]["sourceCodeLocation"]["version"] for event in (model, check)] == [
        ran.shas["project"],
        ran.shas["dags"],
    ]


def test_no_event_holds_the_password(ran, postgres):
    assert postgres.password not in json.dumps(ran.events)
