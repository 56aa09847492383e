import json

import pytest

from runlink.core.context import RunContext, RunRef, inside_run, new_run_id
from runlink.core.times import now
from runlink.delivery.outbox import Outbox
from tests.support.spec import assert_valid


@pytest.fixture
def context():
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    return context


@pytest.fixture
def task():
    dag = RunContext(RunRef("default", "shop", new_run_id(now())))
    with inside_run(run := dag.child(RunRef("default", "shop.check", new_run_id(now())))):
        yield run


@pytest.fixture
def emitted(home, monkeypatch):
    """A function that takes the events emitted since it was last called."""
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")

    def take():
        outbox = Outbox(home)
        if not (parcel := outbox.take()):
            return []
        outbox.acknowledge(parcel)
        return assert_valid(map(json.loads, parcel.data.splitlines()))

    return take
