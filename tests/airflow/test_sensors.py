"""The quality gate; and the example DAGs of the gate and of alerts, on a real Airflow."""

import json
import shlex
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from dev.cluster import running_airflow
from runlink.airflow.sensors import GoodDataSensor
from runlink.core import facets
from runlink.core.errors import RunlinkError
from runlink.core.times import now
from runlink.store.database import Store
from tests.support.cli import runlink_json
from tests.support.history import Story, entry
from tests.support.receiver import running_receiver

DAGS = Path(__file__).parents[2] / "dags"


def ago(hours):
    return now() - timedelta(hours=hours)


def is_open(store, story, dataset="orders", **options):
    story.save(store)
    return GoodDataSensor(task_id="gate", dataset=dataset, **options).poke({})


def test_the_gate_opens_only_for_a_good_fresh_version(sqlite_store):
    story = Story()
    assert not is_open(sqlite_store, story)
    story.run("load", ago(31), writes=["raw"])
    story.run("build", ago(30), ["raw"], ["orders"])
    assert not is_open(sqlite_store, story)
    assert is_open(sqlite_store, story, max_age=timedelta(days=2))
    assert is_open(sqlite_store, story, newer_than=str(ago(31)))
    assert not is_open(sqlite_store, story, newer_than=ago(29))
    story.run("build", ago(3), ["raw"], ["orders"])
    assert is_open(sqlite_store, story)
    assert not is_open(sqlite_store, story, require_checks=True)
    story.check("raw", ago(2), "failed")
    assert not is_open(sqlite_store, story)


@pytest.mark.parametrize(("written", "opens"), [(0.1, False), (1.5, True)])
def test_the_gate_waits_a_while_for_the_checks_that_the_last_version_had(sqlite_store, written, opens):
    story = Story()
    story.run("build", ago(5), writes=["orders"])
    story.check("orders", ago(4), "passed")
    story.run("build", ago(written), writes=["orders"])
    assert is_open(sqlite_store, story) == opens
    story.check("orders", ago(0.01), "passed")
    assert is_open(sqlite_store, story, require_checks=True)


def test_an_ambiguous_name_fails_at_once_and_a_host_with_no_store_starts_none(home):
    assert not GoodDataSensor(task_id="gate", dataset="orders").poke({})
    assert not (home / "lineage.db").exists()
    story = Story()
    story.run("build", ago(1), writes=["a.orders", "b.orders"])
    with Store(f"sqlite:///{home / 'lineage.db'}") as store, pytest.raises(RunlinkError, match="matches 2"):
        is_open(store, story)


def test_the_example_dags_alert_on_bad_data_and_hold_a_report_back_until_it_is_good(tmp_path):
    dags, home, date = tmp_path / "dags", tmp_path / "home", ago(48).replace(microsecond=0)
    for folder in (dags, home):
        folder.mkdir()
    for name in ("lineage_alerts.py", "quality_gate.py"):
        shutil.copy(DAGS / name, dags)
    (home / "catalog.yml").write_text("owners: {finance: {notify: [{conn: finance_chat}]}}")
    story, revenue = Story(), entry("shop.daily_revenue", owner="finance", tags={"tier": 0})
    story.run("build", ago(3), writes=[revenue])
    story.check("shop.daily_revenue", ago(2), "failed")
    with running_receiver() as receiver, Store(f"sqlite:///{home / 'lineage.db'}") as store:
        story.save(store)
        env = {
            "RUNLINK_HOME": str(home),
            "AIRFLOW_CONN_FINANCE_CHAT": json.dumps({"conn_type": "generic", "password": receiver.url("canary")}),
        }
        with running_airflow(tmp_path / "airflow", dags, env) as airflow:

            def states():
                return {task["task_id"]: task["state"] for task in airflow.tasks("quality_gate", run_id)}

            run_id = airflow.trigger("quality_gate", logical_date=date.isoformat())
            airflow.until(lambda: states()["revenue_is_good"] == "up_for_reschedule", "the gate to wait")
            assert "it is bad: not_null(id) failed" in airflow.task_log("quality_gate", run_id, "revenue_is_good")
            airflow.until(lambda: receiver.received, "the alert")

            story.run("build", ago(1.5), writes=[revenue])
            story.check("shop.daily_revenue", ago(1), "passed")
            # The command that `backfill` prints for the gate's task is also what makes it look again.
            place = {"dagId": "quality_gate", "dagRunId": run_id, "taskId": "revenue_is_good"}
            task = facets.custom("runlink_airflow", **place, logicalDate=date.isoformat())
            story.run("stand_in", ago(1), writes=["report"], run_facets=task)
            story.save(store)
            (command,) = runlink_json("backfill", "report", "--since", date, env=airflow.env)["airflow"]
            airflow.cli(*shlex.split(command)[1:], "--yes")
            alerting = airflow.trigger("lineage_alerts")
            assert airflow.wait("quality_gate", run_id) == airflow.wait("lineage_alerts", alerting) == "success"
            assert {task["task_id"]: task["try_number"] for task in airflow.tasks("quality_gate", run_id)} == {
                "revenue_is_good": 2,
                "publish": 1,
            }
        titles = [body["title"] for _, body in receiver.take()]
    assert titles == ["daily_revenue is bad", "Recovered: daily_revenue is bad"]
    assert not [log for log in (tmp_path / "airflow" / "logs").rglob("*.log") if "canary" in log.read_text()]
