"""Events and senders for the delivery tests."""

from collections import Counter
from contextlib import contextmanager

from runlink.core import facets
from runlink.core.context import RunContext, RunRef, new_run_id
from runlink.core.events import Run, dataset_entry
from runlink.core.names import Dataset
from runlink.core.settings import load_settings
from runlink.core.times import now
from runlink.delivery.sender import Sender
from runlink.store.database import Store
from runlink.store.export import export

ROOT = RunRef("default", "dag", "01a2cfb1-6809-79fc-9b26-c35eee0632ca")


def pair(job="job", sql=None):
    """The START and COMPLETE of a new run."""
    context = RunContext(RunRef("default", job, new_run_id(now())), ROOT._replace(job="dag.task"), ROOT)
    run = Run(context, job_facets=facets.sql(sql), outputs=[dataset_entry(Dataset("file", f"/{job}"))])
    return [run.started(now()), run.closed(now(), "succeeded")]


def pairs(count):
    return [event for number in range(count) for event in pair(f"job{number}")]


def by_run(events):
    runs = {}
    for event in events:
        runs.setdefault(event["run"]["runId"], []).append(event["eventType"])
    return runs


def stored():
    """How many events the store has. Unlike a command, this does not catch up with the outbox."""
    with Store(load_settings().store) as store:
        return sum(1 for _ in export(store))


def drain(seconds=90):
    return Sender(load_settings()).drain(seconds)


@contextmanager
def sending(**options):
    sender = Sender(load_settings(), **options)
    sender.start()
    try:
        yield sender
    finally:
        sender.stop(0.2)


class Figures:
    def __init__(self):
        self.counts, self.gauges = Counter(), {}

    def incr(self, name, count):
        self.counts[name] += count

    def gauge(self, name, value):
        self.gauges[name] = value
