import subprocess
import sys

from tests.delivery.sample import by_run, drain, stored
from tests.support.backend import HANG, Reply

# A busy machine may need longer than a producer waits by default.
PATIENT = "import runlink.delivery.emit as emit; emit.EXIT_SECONDS = 120"


def produce(runs, first=""):
    script = f"from runlink import track\n{first}\nfor _ in range({runs}):\n    with track('job'): pass"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True, timeout=200)


def test_a_thousand_runs_back_to_back_are_all_closed(backend, monkeypatch):
    monkeypatch.delenv("RUNLINK_STORE")
    backend.batches = True
    produce(1000, PATIENT)
    assert list(by_run(backend.events).values()) == [["START", "COMPLETE"]] * 1000
    assert stored() == 2000


def test_next_producer_delivers_what_the_last_could_not(backend):
    backend.fault = lambda _: Reply(503, {"Retry-After": "600"})
    assert "answered 503" in produce(1, PATIENT).stderr
    backend.fault = None
    assert produce(1, PATIENT).stderr == ""
    assert list(by_run(backend.events).values()) == [["START", "COMPLETE"]] * 2


def test_backend_that_hangs_does_not_keep_the_producer_from_exiting(backend, monkeypatch):
    monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport(timeout=600))
    backend.fault = lambda _: HANG
    assert "runlink send" in produce(1, "import runlink.delivery.emit as emit; emit.EXIT_SECONDS = 3").stderr
    backend.fault = None
    drain()
    assert len(backend.events) == 2


def test_runs_of_a_killed_process_are_failed_by_the_next_sender_and_not_before(backend):
    script = """
import contextlib, resource
from runlink import track
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
with contextlib.ExitStack() as blocks:
    for number in range(50):
        blocks.enter_context(track(f"job{number}"))
    with track("finished"):
        pass
    print(flush=True)
    input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as producer:
        producer.stdout.readline()
        assert drain() == {"transport": 52}
        producer.kill()
        producer.wait()
    assert (drain(), drain()) == ({"transport": 50}, {})
    assert sorted(by_run(backend.events).values()) == [["START", "COMPLETE"]] + [["START", "FAIL"]] * 50


def test_child_of_a_task_starts_no_store(home, outbox, monkeypatch):
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")
    produce(1)
    assert len(outbox.take().events) == 2
    assert not (home / "lineage.db").exists()
