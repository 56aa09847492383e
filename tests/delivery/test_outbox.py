import json
import os
import shutil
import subprocess
import sys
import threading
import time
from decimal import Decimal
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from runlink.delivery import dead_letters
from runlink.delivery.emit import emit
from runlink.delivery.lease import Lease
from runlink.delivery.outbox import Outbox
from tests.delivery.sample import drain, pair, pairs, sending
from tests.support.backend import eventually


def waiting(outbox):
    return [json.loads(event) for batch in outbox.new.batches() for event in batch.events]


def test_events_are_carried_to_another_outbox_in_order(outbox, tmp_path):
    events, scheduler = pairs(5), Outbox(tmp_path / "scheduler")
    for event in events:
        emit([event])
    while batch := outbox.take(max_bytes=2500):
        assert len(batch.data) <= 2500
        scheduler.new.append(batch.data)
        outbox.acknowledge(batch)
    assert waiting(scheduler) == events
    assert waiting(outbox) == []


def test_outbox_of_the_first_release_is_delivered_whole(backend, outbox):
    shutil.copytree(Path(__file__).parent / "frozen/outbox", outbox.folder)
    assert [letter.reason for letter in dead_letters.read(outbox, "transport")] == ["The backend answered 400."]
    drain()
    dead_letters.replay(outbox, "transport")
    drain()
    sent = [(event["job"]["name"], event["eventType"]) for event in backend.events]
    assert sent == [("begun", "COMPLETE"), ("new", "START"), ("new", "COMPLETE"), ("refused", "START")]


def test_events_stay_until_they_are_acknowledged(outbox):
    emit(pair())
    assert outbox.take() == outbox.take() is not None


@settings(max_examples=25)
@given(sizes=st.lists(st.integers(1, 4), min_size=1, max_size=4), steps=st.lists(st.integers(1, 5), max_size=4))
def test_progress_survives_at_any_point_of_any_append(tmp_path_factory, sizes, steps):
    outbox, numbers = Outbox(tmp_path_factory.mktemp("home")), iter(range(100))
    for size in sizes:
        outbox.append([{"n": next(numbers), "text": "a\nb\u2028\r"} for _ in range(size)])
    for step in steps:
        if batch := outbox.take():
            outbox.new.acknowledge(batch.segments, min(step, len(batch.events)))
    assert [event["n"] for event in waiting(outbox)] == list(range(sum(steps), sum(sizes)))


def test_odd_values_do_not_cost_the_event(outbox):
    emit([{"file": "caf\udce9", "thing": range(2), "ratio": float("nan"), "price": Decimal("1.5")}])
    assert waiting(outbox) == [{"file": "caf?", "thing": "range(0, 2)", "ratio": None, "price": "1.5"}]


def test_unwritable_home_is_logged_and_not_raised(home, caplog):
    home.write_text("a file")
    emit(pair())
    assert "could not record 2 events" in caplog.text


def test_disabled_records_nothing(home, monkeypatch):
    monkeypatch.setenv("RUNLINK_DISABLED", "True")
    emit(pair())
    assert not home.exists()


def test_full_outbox_refuses_new_events_until_it_has_room(outbox, monkeypatch, caplog):
    monkeypatch.setenv("RUNLINK_OUTBOX_LIMIT_MB", "1")
    for number in range(4):
        emit([{"n": number, "padding": "x" * 400_000}])
    assert [event["n"] for event in waiting(outbox)] == [0, 1, 2]
    assert "limit of 1 MB" in caplog.text
    outbox.acknowledge(outbox.take())
    emit([{"n": 4}])
    assert waiting(outbox) == [{"n": 4}]


def test_a_thousand_emits_leave_no_thread_or_open_file():
    events, before = pair(), (set(threading.enumerate()), len(os.listdir("/dev/fd")))  # noqa: PTH208
    for event in events * 500:
        emit([event])
    assert set(threading.enumerate()) <= before[0]
    assert len(os.listdir("/dev/fd")) <= before[1]  # noqa: PTH208


def test_producers_load_no_client_or_database():
    script = "import sys, runlink; print(*sys.modules); runlink.track; print(*sys.modules)"
    bare, tracking = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "msgspec" not in bare.split()
    assert not {"airflow", "openlineage", "requests", "sqlalchemy"} & set(tracking.split())


def test_only_a_sender_that_stays_counts_as_live(outbox):
    passing = Lease(outbox.folder)
    assert passing.acquire()
    assert not outbox.has_live_sender()
    passing.release()
    with sending():
        eventually(outbox.has_live_sender)
    eventually(lambda: not outbox.has_live_sender())


def test_sender_on_another_host_is_live_while_it_beats(outbox):
    pulse = outbox.folder / "sender.pulse"
    outbox.folder.mkdir(parents=True)
    pulse.write_text("another-host")
    assert outbox.has_live_sender()
    os.utime(pulse, (time.time() - 60,) * 2)
    assert not outbox.has_live_sender()


def test_forked_worker_sees_its_parents_sender_and_does_not_outlive_it(outbox):
    script = """
import os, sys
from runlink.core.settings import load_settings
from runlink.delivery.lease import Lease
from runlink.delivery.outbox import Outbox
outbox = Outbox(load_settings().home)
lease = Lease(outbox.folder)
lease.acquire(), lease.beat()
if os.fork() == 0:
    print(outbox.has_live_sender(), flush=True)
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scheduler:
        assert scheduler.stdout.readline() == b"True\n"
        scheduler.kill()
        scheduler.wait()
        assert not outbox.has_live_sender()


def test_events_that_their_writer_did_not_sync_are_synced_before_they_are_queued(outbox, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    outbox.append(pair(), sync=False)
    assert synced == []
    (segment,) = outbox.new.segments()
    outbox.queue("store").adopt(outbox.new, [segment])
    assert (outbox.queue("store").folder / segment.name).stat().st_ino in synced
