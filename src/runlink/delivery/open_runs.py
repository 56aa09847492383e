"""The runs that a task has open under it, so that whoever closes a killed task can close them too.

The task names a folder in RUNLINK_OPEN_RUNS. It holds the START of each run that the task or a child process has not
yet ended.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from runlink.core.events import is_closing
from runlink.core.facets import Json
from runlink.delivery.outbox import encode

OPEN_RUNS = "RUNLINK_OPEN_RUNS"


def note_open_runs(events: Sequence[Json]) -> None:
    if not (folder := os.environ.get(OPEN_RUNS)):
        return
    closed = {event["run"]["runId"] for event in events if is_closing(event)}
    with suppress(OSError):  # The events themselves are safe.
        for run_id in closed:
            Path(folder, run_id).unlink(missing_ok=True)
        for event in events:
            if event.get("eventType") == "START" and event["run"]["runId"] not in closed:
                Path(folder).mkdir(exist_ok=True)
                Path(folder, event["run"]["runId"]).write_bytes(encode([event]))


def left_open(folder: Path) -> Iterator[Json]:
    """The START of each run that is still open."""
    for path in folder.glob("*"):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            yield msgspec.json.decode(path.read_bytes())
