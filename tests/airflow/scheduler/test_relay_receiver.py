"""What the scheduler makes of workers' Variables, in a real Airflow database."""

import json
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from airflow.models import DagRun, Variable
from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session

from dev.cluster import Cluster
from runlink.airflow.scheduler import relay_receiver
from runlink.airflow.scheduler.collector import Collector
from runlink.airflow.state.run_registry import RunRegistry
from runlink.airflow.state.runs import TryKey, describe_try
from runlink.airflow.task import relay
from runlink.core.context import RunRef, new_run_id
from runlink.core.events import Run
from runlink.core.settings import load_settings
from runlink.delivery.outbox import Outbox, encode
from tests.support.runs import runs_of
from tests.support.spec import assert_valid

AT = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def session(tmp_path, home):
    with closing(Cluster(tmp_path, tmp_path)) as cluster:
        cluster.migrate()
    with Session(create_engine(f"sqlite:///{tmp_path}/airflow.db")) as session:
        yield session


def collect(session, *values):
    """Each call is a scheduler that has just started."""
    for number, value in enumerate(values):
        session.add(Variable(key=f"{relay.PREFIX}worker.{number}", val=value))
    settings = load_settings()
    relay_receiver.RelayReceiver(RunRegistry(settings), Outbox(settings.home)).collect(session)


def parcel(*events):
    return relay.pack(encode(events))


def keys(session):
    return session.scalars(select(Variable.key).order_by(Variable.id)).all()


def recorded(home):
    return runs_of(assert_valid(map(json.loads, Outbox(home).take().events)))


def a_try():
    dag_run = DagRun(dag_id="shop", run_id="a", logical_date=AT, run_after=AT)
    return describe_try(load_settings(), dag_run, TryKey("load", 1), "BashOperator", "me", {})


def under(parent, job):
    return Run(parent.context.child(RunRef("default", job, new_run_id(AT))))


def test_variables_of_the_first_release_are_collected_whole(session, home):
    for row in json.loads((Path(__file__).parents[1] / "frozen/variables.json").read_text()):
        session.add(Variable(key=row["key"], val=row["value"]))
    collect(session)
    assert [(run.job, run.types) for run in recorded(home)] == [
        ("shop.load", ["START", "COMPLETE"]),
        ("step", ["START", "COMPLETE"]),
    ]
    assert keys(session) == []


def test_try_ended_from_outside_has_time_to_end_its_own_runs(session, home):
    task = a_try()
    ends_itself, dies = under(task, "ends_itself"), under(task, "dies")
    collect(session, parcel(task.started(AT)), parcel(ends_itself.started(AT), dies.started(AT)))
    page = RunRegistry(load_settings()).page("shop", "a")
    page.record([task.closed(AT, "aborted", "It was cleared while it ran.")])
    assert page.close_orphans(timedelta(hours=1))
    collect(session, parcel(under(dies, "nested").started(AT), ends_itself.closed(AT, "succeeded")))
    for _ in range(2):
        assert not page.close_orphans(timedelta(0))
    assert {run.job: run.types for run in recorded(home)} == {
        "shop.load": ["START", "ABORT"],
        "ends_itself": ["START", "COMPLETE"],
        "dies": ["START", "ABORT"],
        "nested": ["START", "ABORT"],
    }


def test_try_that_succeeds_leaves_its_runs_open(session, home):
    task = a_try()
    collect(session, parcel(task.started(AT), under(task, "daemon").started(AT), task.closed(AT, "succeeded")))
    RunRegistry(load_settings()).page("shop", "a").close_orphans(timedelta(0))
    assert [run.types for run in recorded(home) if run.job == "daemon"] == [["START"]]


def test_ending_that_waited_on_the_worker_does_not_close_a_try_again(session, home):
    task = a_try()
    RunRegistry(load_settings()).record([task.started(AT), task.closed(AT, "failed", "killed")])
    collect(session, parcel(task.started(AT), task.closed(AT, "failed", "exit 1")))
    assert [run.types for run in recorded(home)] == [["START", "FAIL"]]


def test_events_that_a_task_takes_from_the_schedulers_outbox_are_not_lost(session, home, monkeypatch):
    """A task that starts while the sender restarts takes that outbox for a worker's."""
    task = a_try()
    RunRegistry(load_settings()).record([task.started(AT), task.closed(AT, "succeeded")])
    monkeypatch.setattr(relay, "_require_collector", lambda: None)
    monkeypatch.setattr(relay, "_set", lambda key, value, _: session.add(Variable(key=key, val=value)))
    relay.Relay().finish()
    assert Outbox(home).take() is None
    collect(session)
    assert [run.types for run in recorded(home)] == [["START", "COMPLETE"]]


def test_damage_costs_no_other_event(session, home):
    good = encode([under(a_try(), "step").started(AT)])
    collect(session, "not a parcel", relay.pack(b'{"cut\n[]\n' + good))
    assert Outbox(home).take().data.endswith(good)
    assert keys(session) == [f"unreadable.{relay.PREFIX}worker.0"]


def test_variables_stop_at_their_limit_while_the_scheduler_cannot_collect_them(session, home, monkeypatch):
    home.write_text("a file, not a folder")
    monkeypatch.setattr(relay_receiver, "MOST_WAITING", 2)
    names = [f"{relay.PREFIX}task.{number}" for number in range(4)] + ["a user's", relay.PRESENCE]
    session.add_all(Variable(key=name, val="0") for name in names)
    with pytest.raises(NotADirectoryError):
        Collector(load_settings()).step(session)
    assert keys(session) == names[:2] + names[4:]
    assert int(session.scalar(select(Variable).where(Variable.key == relay.PRESENCE)).val) > time.time() - 3600
