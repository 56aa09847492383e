import subprocess

import pytest

from runlink.delivery.emit import emit
from runlink.delivery.outbox import Outbox
from tests.delivery.sample import pair, pairs, stored
from tests.support.backend import Backend, eventually
from tests.support.cli import RUNLINK, runlink, runlink_json


@pytest.fixture
def backend(home, monkeypatch):
    with Backend() as running:
        monkeypatch.setenv("RUNLINK_TRANSPORT", running.transport())
        monkeypatch.setenv("RUNLINK_STORE", "none")
        yield running


def test_refused_events_are_listed_and_replayed(backend):
    backend.fault = lambda event: event["job"]["name"] == "job1\x1b[2J" and 400
    emit(pair() + (refused := pair("job1\x1b[2J")))
    assert runlink("send", code=1).stdout == "transport: 2 delivered, 0 waiting, 2 dead letters\n"
    assert "transport  START job1\N{REPLACEMENT CHARACTER}[2J" in runlink("send", "--dead-letters").stdout
    assert [letter["event"] for letter in runlink_json("send", "--dead-letters")] == refused
    backend.fault = None
    (found,) = runlink_json("send", "--replay")
    assert (found["delivered"], found["dead_letters"], backend.events[2:]) == (2, 0, refused)


def test_event_that_the_store_refuses_can_be_discarded(home):
    emit([*pair(), {"not": "an event"}])
    runlink("send", code=1)
    assert stored() == 2
    assert "It has: store." in runlink("send", "--discard", "--destination", "stor", code=2).stderr
    assert runlink_json("send", "--discard") == {"discarded": 1}


def test_backend_that_is_down_is_a_finding_with_its_reason(backend):
    backend.stop()
    emit(pair())
    assert "2 waiting, 0 dead letters\n  Cannot reach" in runlink("send", code=1).stdout


def test_follow_delivers_until_it_is_stopped(backend, home):
    with subprocess.Popen([RUNLINK, "send", "--follow"], stderr=subprocess.DEVNULL) as sender:
        try:
            eventually(Outbox(home).has_live_sender)
            emit(events := pairs(2))
            eventually(lambda: not Outbox(home).is_waiting("transport"))
            assert "Another sender" in runlink("send").stdout
        finally:
            sender.terminate()
    assert (sender.returncode, backend.events) == (0, events)
    assert not Outbox(home).has_live_sender()
