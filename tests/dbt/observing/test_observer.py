"""Real dbt, started by a shell that has a task's environment."""

import json
import os
import signal
import subprocess
from types import SimpleNamespace

import duckdb
import pytest

from dev.cluster import wait_until
from runlink.core.context import RunContext, RunRef, new_run_id
from runlink.core.times import now
from runlink.dbt.observing.observer import Budget
from runlink.dbt.observing.watch import Watch
from runlink.dbt.storage import Storage
from tests.support.dbt import Seen, commit_all, held_env, printed, recorded, take_events, write_files

PROJECT = {
    "dbt_project.yml": "{name: small, profile: small, models: {small: {+materialized: table}}}",
    "profiles.yml": """small: {target: t, outputs: {t: {type: duckdb, path: "{{ env_var('DB', 'a') }}.duckdb"}}}""",
    "models/schema.yml": """
sources: [{name: raw, schema: main, tables: [{name: raw_orders}]}]
models: [{name: orders, config: {materialized: incremental}, columns: [{name: cents, data_tests: [unique]}]}]
""",
    "models/orders.sql": "select * from {{ source('raw', 'raw_orders') }} where '{{ env_var('SALT', '') }}' <> 'x'",
    "models/waits.sql": "select count(*) as n from {{ ref('orders') }}, read_csv('gate', columns={'a': 'int'})",
}


@pytest.fixture
def task(tmp_path):
    project, home = write_files(tmp_path / "small", PROJECT), tmp_path / "home"
    sha = commit_all(project)
    for name in "ab":
        with duckdb.connect(project / f"{name}.duckdb") as database:
            database.execute("create table raw_orders as select i as id, 5 as cents from range(7) as rows(i)")

    def start(command, name="dag.task", **more):
        run = RunRef("default", name, new_run_id(now()))
        watch = Watch(str(home / f"{name}.log"), 600, None, "the DAG run")
        env = held_env(home, RUNLINK_MEASURE="true", RUNLINK_MEASURE_SECONDS="200", **more) | RunContext(run).to_env()
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            command, shell=True, cwd=project, env=env | watch.to_env(env), process_group=0, **output
        )

    return SimpleNamespace(start=start, project=project, home=home, sha=sha)


def test_each_command_is_recorded_once_and_ends_as_it_would(task):
    shell = task.start("dbt run -s orders --full-refresh && dbt test", SALT="pepper-and-salt")
    said = shell.communicate()[0]
    assert (shell.returncode, "Done. PASS=0 WARN=0 ERROR=1" in said.splitlines()[-1]) == (1, True), said
    events = take_events(task.home)
    assert recorded(Seen(event for event in events if "run" in event)) == {
        "writes": [("model.small.orders", "raw_orders", "orders")],
        "columns": [("orders", "cents", "raw_orders", "cents"), ("orders", "id", "raw_orders", "id")],
        "checks": [("orders", "unique_orders_cents", "failed")],
        "rows": [("orders", 7), ("raw_orders", 7)],
        "code": [task.sha],
    }
    assert "keepsRows" not in json.dumps(events)
    parents = {job: events.closing(job)["run"]["facets"]["parent"] for job in ("model.small.orders", "dbt.small.test")}
    assert {parent["job"]["name"] for parent in parents.values()} == {"dag.task"}
    kept = [path.read_text() for path in task.home.glob("artifacts/*/latest/*.json")]
    assert len(kept) == 4
    assert "pepper" not in json.dumps(events) + "".join(kept)
    assert "Runlink measured 2 of 2 tables" in (task.home / "dag.task.log").read_text()

    # `dbt test` parsed partially, so its manifest still names the origin of `dbt run`.
    again = printed(task.project / "target", env=held_env(task.home)).closing("model.small.orders.tests")["run"]
    first = events.closing("model.small.orders.tests")["run"]
    assert (again["runId"], again["facets"]["parent"]) == (first["runId"], first["facets"]["parent"])


def test_commands_that_share_a_target_folder_keep_their_own_and_a_killed_one_what_it_finished(task):
    os.mkfifo(task.project / "gate")
    slow = task.start("exec dbt run", "dag.slow")
    try:
        wait_until(lambda: (task.project / "target/run/small/models/waits.sql").exists(), "the second model")
        Budget(Storage(str(task.home / "artifacts")), "the DAG run", 200).add(0, 200)
        other = task.start("dbt run -s orders", "dag.other", DB="b")
        assert "Completed successfully" in other.communicate()[0]
    finally:
        os.killpg(slow.pid, signal.SIGKILL)
        slow.communicate()
    wait_until(lambda: "Runlink recorded" in (task.home / "dag.slow.log").read_text(), "the observer")

    events = take_events(task.home)
    assert events.under("dag.slow").written() == {"a.main.orders"}
    assert events.under("dag.slow").outcome("model.small.waits")["outcome"] == "failed"
    assert events.under("dag.other").written() == {"b.main.orders"}
    assert "keepsRows" in json.dumps(events.under("dag.other"))
    assert recorded(events.under("dag.other"))["rows"] == []
    assert "measured 0 of 2" in (task.home / "dag.other.log").read_text()


def test_budget_grows_with_the_builds_of_one_dag_run(tmp_path):
    budget, other = (Budget(Storage(str(tmp_path)), run, 15) for run in "ab")
    budget.add(100, 12)
    assert (budget.left(20), budget.left(200), other.left(20)) == (3, 18, 15)
