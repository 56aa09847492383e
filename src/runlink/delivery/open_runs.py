"""The runs that a task has open under it, so that whoever closes a killed task can close them too.

The task names a folder in RUNLINK_OPEN_RUNS. It holds the START of each run that the task or a child process has not
yet ended. That process keeps the file locked: while it lives, only it knows how the run ends.
"""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from runlink.core.events import is_closing
from runlink.core.facets import Json
from runlink.delivery.outbox import encode

OPEN_RUNS = "RUNLINK_OPEN_RUNS"

_locked: dict[str, BinaryIO] = {}


def note_open_runs(events: Sequence[Json]) -> None:
    if not (folder := os.environ.get(OPEN_RUNS)):
        return
    closed = {event["run"]["runId"] for event in events if is_closing(event)}
    with suppress(OSError):  # The events themselves are safe.
        for run_id in closed:
            Path(folder, run_id).unlink(missing_ok=True)
            if file := _locked.pop(run_id, None):
                file.close()
        for event in events:
            run_id = event["run"]["runId"] if event.get("eventType") == "START" else None
            if run_id and run_id not in closed and run_id not in _locked:
                Path(folder).mkdir(exist_ok=True)
                file = _locked[run_id] = Path(folder, run_id).open("wb", buffering=0)  # noqa: SIM115
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(encode([event]))


def abandoned(folder: Path) -> Iterator[Json]:
    """The START of each run whose process is gone. It is forgotten once the caller asks for the next."""
    for path in folder.glob("*"):
        with suppress(FileNotFoundError, BlockingIOError, msgspec.DecodeError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if path.exists():  # Its process may have ended it just now.
                yield msgspec.json.decode(file.read())
                path.unlink()
