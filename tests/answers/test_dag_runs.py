"""`runs` and `show` by Airflow's run ID and logical date."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from airflow.models import DagRun
from airflow.utils.types import DagRunTriggeredByType, DagRunType

from runlink.airflow.state.runs import TryKey, describe_dag_run, describe_try
from runlink.core.settings import load_settings
from tests.support.cli import runlink, runlink_json
from tests.support.spec import assert_valid

DAY = datetime(2026, 3, 1, 6, tzinfo=UTC)
SCHEDULED = "scheduled__2026-03-01T06:00:00+00:00"


@pytest.fixture
def stored(home):
    nightly = {"run_type": DagRunType.SCHEDULED, "triggered_by": DagRunTriggeredByType.TIMETABLE}
    by_hand = {"run_type": DagRunType.MANUAL, "triggered_by": DagRunTriggeredByType.UI, "triggering_user_name": "ops"}
    events = []
    for dag, name, date, trigger in (
        ("shop", SCHEDULED, DAY, nightly),
        ("mail", SCHEDULED, DAY, nightly),
        ("shop", "Fix_prices", DAY + timedelta(1), by_hand),
    ):
        row, settings = DagRun(dag_id=dag, run_id=name, logical_date=date, run_after=date, **trigger), load_settings()
        for run in (
            describe_dag_run(settings, row, None, {}),
            describe_try(settings, row, TryKey("a", 1), None, None, {}),
        ):
            events += run.started(date + timedelta(7)), run.closed(date + timedelta(8), "succeeded")
    runlink("ingest", "-", input="\n".join(map(json.dumps, assert_valid(events))))


def test_runs_and_show_take_and_give_airflows_words(stored):
    assert "Airflow:  Fix_prices  for 2026-03-02 06:00:00  manual by ops" in runlink("show", "Fix_prices").stdout
    assert runlink_json("show", "shop", "2026-03-01T07:00+01:00")["airflow"] == {
        "dag_run_id": SCHEDULED,
        "logical_date": "2026-03-01T06:00:00Z",
        "run_type": "scheduled",
        "triggered_by": [],
    }
    assert f"mail {SCHEDULED}\n  shop {SCHEDULED}" in runlink("show", SCHEDULED, code=2).stderr
    assert "No run of 'mail' has" in runlink("show", "mail", "2026-03-02", code=2).stderr

    assert sorted(run["job"] for run in runlink_json("runs", "2026-03-01")) == ["mail", "shop"]
    (line,) = runlink("runs", "shop", "2026-03-02").stdout.splitlines()[1:]
    assert line.endswith("shop  Fix_prices  for 2026-03-02 06:00:00  manual by ops")
    assert [run["started_at"] for run in runlink_json("runs", "shop.a", SCHEDULED)] == ["2026-03-08T06:00:00Z"]
