"""Delivering events over HTTP, beside openlineage-python's own transports. Runlink's figure includes the outbox."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial

import msgspec
from openlineage.client.transport import get_default_factory

from dev.bench.harness import median_seconds, report
from runlink import track
from runlink.core.settings import load_settings
from runlink.delivery.destinations.typed import typed_event
from runlink.delivery.emit import COLLECTED
from runlink.delivery.outbox import Outbox
from runlink.delivery.sender import Sender, catch_up
from tests.support.backend import Backend

RUNS = 250
BACKENDS = [
    ("with a batch route", True, 0),
    ("without one", False, 0),
    ("without one, that answers in 5 ms", False, 5),
]


def tracked_events(outbox: Outbox) -> list[bytes]:
    columns = [f"column_{number}" for number in range(12)]
    began = time.perf_counter()
    for number in range(RUNS):
        with track(f"job{number}", f"postgres://db#shop.raw.t{number}") as run:
            run.add_output(f"postgres://db#shop.mart.t{number}", rows=number, columns={name: name for name in columns})
    report("track: one run, two durable events", (time.perf_counter() - began) / RUNS * 1000, "ms")
    events = [event for batch in outbox.new.batches() for event in batch.events]
    outbox.new.acknowledge(outbox.new.segments())
    return events


def serve(backend: Backend, milliseconds: float) -> None:
    if milliseconds:
        backend.fault = lambda _: time.sleep(milliseconds / 1000)
    backend.start()
    time.sleep(600)


def ours(outbox: Outbox, events: list[object]) -> None:
    outbox.append(events)
    assert Sender(load_settings()).drain(60) == {"transport": len(events)}


def theirs(config: dict[str, str], events: list[object]) -> None:
    transport = get_default_factory().create(dict(config))
    for event in events:
        transport.emit(event)
    assert transport.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["RUNLINK_HOME"] = home
        os.environ[COLLECTED] = "1"
        outbox = Outbox(load_settings().home)
        lines = tracked_events(outbox)
        report("catch_up on an empty outbox", median_seconds(partial(catch_up, load_settings()), 99) * 1000, "ms")
        plain, typed = list(map(msgspec.json.decode, lines)), list(map(typed_event, lines))

        def each(action: Callable[[], None]) -> float:
            return median_seconds(action, 3) / len(lines) * 1000

        for what, batches, delay in BACKENDS:
            backend = Backend(batches=batches)
            server = multiprocessing.get_context("fork").Process(target=serve, args=[backend, delay], daemon=True)
            server.start()
            time.sleep(1)
            os.environ |= {"RUNLINK_STORE": "none", "RUNLINK_TRANSPORT": backend.transport()}
            peers = {kind: each(partial(theirs, backend.config(type=kind), typed)) for kind in ("http", "async_http")}
            figure = each(partial(ours, outbox, plain))
            for peer in peers.items():
                report(f"an event to a backend {what}", figure, "ms", peer=peer, target="2x")
            server.terminate()


if __name__ == "__main__":
    main()
