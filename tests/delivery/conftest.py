import pytest

from runlink.delivery.outbox import Outbox
from tests.support.backend import Backend


@pytest.fixture(autouse=True)
def outbox(home, monkeypatch):
    monkeypatch.delenv("RUNLINK_OUTBOX_COLLECTED", raising=False)
    monkeypatch.setattr("runlink.delivery.workers.FIRST_BACKOFF", 0.01)
    monkeypatch.setattr("runlink.delivery.workers.LONGEST_BACKOFF", 0.1)
    monkeypatch.setattr("runlink.delivery.sender.BEAT_SECONDS", 0.05)
    return Outbox(home)


@pytest.fixture
def backend(monkeypatch):
    """The transport, and the only destination."""
    with Backend() as running:
        monkeypatch.setenv("RUNLINK_TRANSPORT", running.transport())
        monkeypatch.setenv("RUNLINK_STORE", "none")
        yield running
