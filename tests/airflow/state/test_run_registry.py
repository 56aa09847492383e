"""Runs under a try that is ended from outside, while its process is still alive."""

import subprocess
import sys
from datetime import timedelta

import pytest

from runlink.airflow.state.run_registry import DagRunEntry
from runlink.core.context import RunContext, RunRef, new_run_id
from runlink.core.events import Run
from runlink.core.times import now

CHILD = """
from runlink import track
with track("child"):
    print(flush=True)
    input()
"""


@pytest.mark.parametrize(("is_killed", "endings"), [(True, ["dag.task", "child"]), (False, ["dag.task"])])
def test_child_run_is_failed_only_if_its_process_dies_without_ending_it(
    home, tmp_path, monkeypatch, is_killed, endings
):
    recorded = []
    entry, task = (
        DagRunEntry(tmp_path / "entry", recorded.extend),
        Run(RunContext(RunRef("default", "dag.task", new_run_id(now())))),
    )
    entry.record([task.started(now())])
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")
    monkeypatch.setenv("RUNLINK_OPEN_RUNS", str(entry.children(task.context.run.run_id)))

    with subprocess.Popen([sys.executable, "-c", CHILD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        entry.record([task.closed(now(), "failed", "Marked as failed by hand.")])
        assert len(recorded) == 2
        if is_killed:
            child.kill()
        child.communicate(b"\n")
    entry.close_orphans(timedelta(0))
    entry.close_orphans(timedelta(0))

    assert [event["job"]["name"] for event in recorded if event["eventType"] == "FAIL"] == endings
