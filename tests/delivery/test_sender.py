import json
import logging
import os
import random
import shutil
import subprocess
import sys
import time
from email.utils import formatdate
from itertools import pairwise

import pytest

from runlink.core.events import job_event
from runlink.core.settings import load_settings
from runlink.core.times import now
from runlink.delivery import dead_letters
from runlink.delivery.emit import emit
from runlink.delivery.outbox import encode
from runlink.delivery.sender import catch_up
from tests.delivery.sample import Figures, by_run, drain, pair, pairs, sending, stored
from tests.support.backend import HANG, Backend, Reply, eventually
from tests.support.cli import RUNLINK


def test_backend_that_is_down_gets_everything_later_and_does_not_hold_up_the_store(backend, outbox, monkeypatch):
    monkeypatch.delenv("RUNLINK_STORE")
    backend.stop()
    emit(events := pairs(3))
    with sending(stats=(figures := Figures())):
        eventually(
            lambda: figures.counts["runlink.store.delivered"] == 6 and figures.counts["runlink.transport.failures"] > 1
        )
        eventually(lambda: figures.gauges.get("runlink.transport.backlog") == 6)
        assert "Connection refused" in outbox.status("transport").problem
        backend.start()
        eventually(lambda: not outbox.is_waiting("transport"))
    assert backend.events == events
    assert stored() == 6
    assert outbox.status("transport").problem is None


def test_backend_that_hangs_holds_up_neither_store_nor_stop(backend, outbox, monkeypatch):
    monkeypatch.delenv("RUNLINK_STORE")
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport(timeout=600))
    backend.script = [HANG]
    emit(events := pair())
    with sending():
        eventually(lambda: backend.posts)
        emit(later := pair())
        eventually(lambda: not outbox.is_waiting("store"))
    assert stored() == 4
    drain()
    assert backend.events == events + later


def test_request_that_times_out_is_sent_again(backend, monkeypatch):
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport(timeout=1))
    backend.script = [HANG]
    emit(events := pair()[:1])
    with sending():
        assert backend.wait_for(1)[0] == events[0]


@pytest.mark.parametrize("code", [500, 502, 503, 429, 401, 404])
def test_errors_are_waited_out_and_each_event_arrives_once(backend, outbox, code):
    backend.script = [code] * 5
    emit(events := pairs(3))
    with sending():
        eventually(lambda: not outbox.is_waiting("transport"))
    assert by_run(backend.events) == by_run(events)


@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_is_honoured(backend, header):
    started = time.monotonic()
    backend.script = [Reply(429, {"Retry-After": header()})]
    emit(events := pair())
    drain()
    assert backend.events == events
    assert backend.posts[1].at >= started + 0.99


def test_retry_after_beyond_the_time_allowed_ends_the_attempt(backend, outbox):
    backend.script = [Reply(429, {"Retry-After": "600"})]
    emit(pair())
    drain(300)
    assert (len(backend.posts), outbox.backlog("transport").events) == (1, 2)


def test_pauses_grow_while_the_backend_fails(backend, monkeypatch):
    monkeypatch.setattr("runlink.delivery.workers.LONGEST_BACKOFF", 30)
    backend.script = [503] * 6
    emit(pair()[:1])
    with sending():
        backend.wait_for(1)
    for number, (one, other) in enumerate(pairwise(backend.posts)):
        assert other.at - one.at >= 0.007 * 2**number


def test_refused_event_is_set_aside_and_the_rest_go(backend, outbox):
    backend.fault = lambda event: event["job"]["name"] == "job1" and Reply(422, body=b"no such\nnamespace")
    emit(events := pairs(3))
    assert drain() == {"transport": 4}
    assert backend.events == events[:2] + events[4:]
    letters = list(dead_letters.read(outbox, "transport"))
    assert [letter.decoded() for letter in letters] == events[2:4]
    assert letters[0].reason.endswith("answered 422. no such namespace")


def test_event_that_always_causes_a_500_does_not_block_the_others(backend, outbox):
    backend.fault = lambda event: event["job"]["name"] == "poison" and 500
    emit(poison := pair("poison"))
    emit(good := pairs(8))
    drain()
    assert by_run(backend.events) == by_run(good)
    assert [letter.decoded() for letter in dead_letters.read(outbox, "transport")] == poison


def test_long_row_of_events_that_cause_a_500_is_cleared(backend, outbox):
    backend.fault = lambda event: event["job"]["name"] != "good" and 500
    emit(pair("good") + pairs(10))
    with sending():
        eventually(lambda: not outbox.is_waiting("transport"))
    assert outbox.status("transport").dead_letters == 20


def job_events(count):
    return [job_event("warehouse", f"query{number}", now(), {}, [], []) for number in range(count)]


def test_runs_do_not_wait_behind_job_events_that_cause_a_500(backend, outbox):
    """As DataHub's endpoint does, which reads each event as a run's."""
    backend.fault = lambda event: "run" not in event and 500
    emit(job_events(3000))
    emit(run := pair())
    with sending():
        assert backend.wait_for(2)[:2] == run
    assert [post.events for post in backend.posts].index(run[1:]) < 100
    assert outbox.backlog("transport").events + outbox.status("transport").dead_letters >= 3000


def test_job_events_that_a_backend_never_takes_cost_it_about_one_request_each(backend, outbox):
    backend.fault = lambda event: "run" not in event and 500
    emit(job_events(200) + pair())
    assert drain() == {"transport": 2}
    assert (outbox.status("transport").dead_letters, outbox.is_waiting("transport")) == (200, False)
    assert len(backend.posts) < 400


def test_full_queue_of_postponed_events_is_emptied_although_more_wait_to_join_it(backend, outbox, monkeypatch):
    monkeypatch.setenv("RUNLINK_OUTBOX_LIMIT_MB", "1")
    backend.fault = lambda event: event["job"]["name"] == "query0" and 500
    outbox.later("transport").append(encode([job_event("warehouse", "x" * 2**20, now(), {}, [], [])]))
    emit(job_events(1) + (run := pair()))
    with sending():
        assert backend.wait_for(3)[1:3] == run


def test_job_events_postponed_in_an_outage_arrive_after_it(backend, outbox):
    backend.fault = lambda _: 500
    emit(events := job_events(5))
    drain()
    assert (outbox.status("transport").waiting, "500" in outbox.status("transport").problem) == (5, True)
    backend.fault = None
    assert drain() == {"transport": 5}
    assert (backend.events, outbox.status("transport").problem) == (events, None)


def test_backend_that_fails_at_random_loses_nothing_and_keeps_order(backend, outbox):
    dice = random.Random(1)
    backend.fault = lambda _: dice.random() < 0.3 and 500
    emit(events := pairs(40))
    with sending():
        eventually(lambda: not outbox.is_waiting("transport"))
    assert {run: list(dict.fromkeys(kinds)) for run, kinds in by_run(backend.events).items()} == by_run(events)
    assert outbox.status("transport").dead_letters == 0


def test_damaged_file_becomes_dead_letters_and_blocks_nothing(backend, outbox):
    emit(events := pairs(2))
    (path,) = outbox.new.folder.glob("*.jsonl")
    path.write_bytes(path.read_bytes()[:-50])
    emit(later := pair())
    drain()
    assert backend.events == events[:3] + later
    assert [letter.reason[:8] for letter in dead_letters.read(outbox, "transport")] == ["Not JSON"]


def test_sender_killed_mid_batch_is_followed_by_one_that_resumes_there(backend, outbox):
    events = pairs(10)
    backend.fault = lambda event: event == events[7] and HANG
    emit(events)
    with subprocess.Popen([RUNLINK, "send", "--follow"], stderr=subprocess.DEVNULL) as sender:
        try:
            eventually(lambda: len(backend.posts) >= 8)
        finally:
            sender.kill()
    assert not outbox.has_live_sender()
    backend.fault = None
    drain()
    assert backend.events == events


def test_standby_takes_over_and_nothing_is_sent_twice(backend, outbox):
    with sending() as first:
        eventually(outbox.has_live_sender)
        with sending():
            emit(events := pairs(5))
            eventually(lambda: not outbox.is_waiting("transport"))
            first.stop()
            emit(later := pair())
            backend.wait_for(12)
    assert backend.events == events + later


def test_sender_survives_its_folder_being_deleted(backend, outbox):
    with sending():
        eventually(lambda: outbox.queue("transport").folder.exists() or outbox.new.note("store"))
        shutil.rmtree(outbox.folder, ignore_errors=True)
        emit(events := pair())
        assert backend.wait_for(2)[:2] == events
        eventually(outbox.has_live_sender)


def test_sixteen_writers_at_once_lose_nothing_and_keep_order(backend, outbox, monkeypatch):
    monkeypatch.delenv("RUNLINK_STORE")
    backend.batches = True
    script = """
import os
from runlink import track
for writer in range(16):
    if os.fork() == 0:
        for number in range(25):
            with track(f"job{writer}"):
                pass
        os._exit(0)
assert not any(os.wait()[1] for _ in range(16))
"""
    with sending():
        subprocess.run([sys.executable, "-c", script], check=True)
        eventually(lambda: not outbox.is_waiting("store") and not outbox.is_waiting("transport"))
    assert list(by_run(backend.events).values()) == [["START", "COMPLETE"]] * 400
    assert stored() == 800


def test_full_disk_fails_no_job_and_the_outbox_still_drains(backend, outbox):
    emit(events := pairs(2))
    script = """
import resource
from runlink import track
from runlink.delivery import emit
emit.EXIT_SECONDS = 120
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
with track("job"):
    print("worked")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "worked\n"
    assert "could not record 1 events" in done.stderr
    assert backend.events == events
    assert not list(outbox.folder.rglob("*.part"))


def test_volume_without_hard_links_works(backend, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    emit(events := pair())
    drain()
    assert backend.events == events


def test_destination_at_its_limit_drops_only_its_own_events(backend, outbox, monkeypatch):
    monkeypatch.delenv("RUNLINK_STORE")
    monkeypatch.setenv("RUNLINK_OUTBOX_LIMIT_MB", "1")
    backend.stop()
    for _ in range(3):
        emit(pair(sql="x " * 150_000))
        drain()
    found = outbox.status("transport")
    assert (stored(), found.waiting, found.dropped) == (6, 4, 2)


def test_transport_from_the_caller_is_read_again_after_a_failure(backend, monkeypatch):
    monkeypatch.delenv("RUNLINK_TRANSPORT")
    keys = [None, "old", "old", "new"]

    def from_connection():
        if not (key := keys.pop(0) if len(keys) > 1 else keys[0]):
            raise SystemExit("the connection is not defined yet")
        return backend.config(auth={"type": "api_key", "apiKey": key})

    backend.script = [401]
    emit(events := pair())
    with sending(transport=from_connection):
        assert backend.wait_for(2) == events
    assert [post.headers["Authorization"] for post in backend.posts] == ["Bearer old", "Bearer new", "Bearer new"]


def test_broken_transport_setting_is_logged_and_its_events_kept(backend, monkeypatch, caplog):
    monkeypatch.delenv("RUNLINK_STORE")
    monkeypatch.setenv("RUNLINK_TRANSPORT", "{type: http}")
    emit(events := pair())
    assert drain() == {"store": 2}
    assert "`transport` setting is not JSON" in caplog.text
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport())
    drain()
    assert backend.events == events


def test_members_of_a_composite_do_not_wait_for_each_other(backend, monkeypatch):
    other = Backend()
    members = {"a": other.config(), "b": backend.config()}
    monkeypatch.setenv("RUNLINK_TRANSPORT", json.dumps({"type": "composite", "transports": members}))
    emit(events := pair())
    assert drain() == {"transport.b": 2}
    with other:
        assert drain() == {"transport.a": 2}
    assert backend.events == other.events == events


def test_no_secret_of_the_transport_reaches_log_or_outbox(backend, outbox, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    url = backend.url.replace("//", "//user:canary-1@")
    auth = {"type": "api_key", "apiKey": "canary-2"}
    config = backend.transport(url=url, endpoint="in?k=canary-3", auth=auth, custom_headers={"X-Key": "canary-4"})
    monkeypatch.setenv("RUNLINK_TRANSPORT", config)
    backend.script = [Reply(400, body=b"bad: canary-2"), Reply(418, body=b"canary-4")]
    emit(pair())
    drain()
    backend.stop()
    drain()
    kept = "".join(path.read_text() for path in outbox.folder.rglob("*") if path.is_file())
    assert "bad: ***" in kept
    assert "canary" not in kept + caplog.text


def test_catch_up_fills_the_store_and_keeps_events_for_the_schedulers_transport(backend, outbox, monkeypatch):
    monkeypatch.delenv("RUNLINK_STORE")
    with sending() as scheduler:
        eventually(lambda: outbox.new.note("store"))
        scheduler.stop()
    emit(events := pair())
    with monkeypatch.context() as shell:
        shell.delenv("RUNLINK_TRANSPORT")
        catch_up(load_settings())
    assert (stored(), backend.events) == (2, [])
    drain()
    assert backend.events == events


def test_catch_up_does_not_take_events_meant_for_another_store(outbox, monkeypatch, tmp_path):
    with sending() as scheduler:
        eventually(lambda: outbox.new.note("store"))
        scheduler.stop()
    emit(pair())
    monkeypatch.setenv("RUNLINK_STORE", f"sqlite:///{tmp_path}/scratch.db")
    catch_up(load_settings())
    assert outbox.backlog("store").events == 2


def test_catch_up_with_nothing_waiting_touches_nothing(home):
    catch_up(load_settings())
    assert not home.exists()


def test_events_for_an_airflow_connection_are_kept_for_the_scheduler(backend, outbox, monkeypatch):
    monkeypatch.delenv("RUNLINK_STORE")
    monkeypatch.setenv("RUNLINK_TRANSPORT_CONN_ID", "lineage")
    emit(events := pair())
    assert (drain(), backend.posts) == ({"store": 2}, [])
    with sending(transport=backend.config):
        assert backend.wait_for(2) == events
