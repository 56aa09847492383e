"""The runs that a process has open, so that they can be closed if it is killed.

A folder holds the START of each, as RUN_ID.OWNER. The process keeps the file OWNER locked: while it lives, only it
knows how its runs end. A task names the folder in RUNLINK_OPEN_RUNS, and elsewhere it is in the outbox.
"""

import fcntl
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from runlink.core.context import RunContext, RunRef
from runlink.core.events import Outcome, Run, is_closing
from runlink.core.facets import Json
from runlink.delivery.lease import try_lock
from runlink.delivery.outbox import Outbox, encode

OPEN_RUNS = "RUNLINK_OPEN_RUNS"


class _Owner:
    """One lock for all of a process's runs, which can outnumber the files that it may have open."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / os.urandom(8).hex()
        self.runs: set[str] = set()
        self._lock = self.path.open("wb", buffering=0)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def note(self, run_id: str) -> Path:
        return self.path.with_name(f"{run_id}.{self.path.name}")

    def leave(self) -> None:
        self._lock.close()
        self.path.unlink(missing_ok=True)


_owners: dict[tuple[int, Path], _Owner] = {}
"""By process too: a fork keeps its parent's lock, since a daemon carries on with its runs, and takes its own."""
_turn = threading.RLock()


def note_open_runs(folder: Path, events: Sequence[Json]) -> None:
    closed = {event["run"]["runId"] for event in events if is_closing(event)}
    starts = [event for event in events if event.get("eventType") == "START" and event["run"]["runId"] not in closed]
    with _turn, suppress(OSError):  # The events themselves are safe.
        for start in starts:
            owner = _owners[os.getpid(), folder] = _owners.get((os.getpid(), folder)) or _Owner(folder)
            owner.runs.add(start["run"]["runId"])
            owner.note(start["run"]["runId"]).write_bytes(encode([start]))
        for key, owner in list(_owners.items()):
            for run_id in closed & owner.runs:
                owner.runs.remove(run_id)
                owner.note(run_id).unlink(missing_ok=True)
            if not owner.runs:
                _owners.pop(key).leave()


def abandoned(folder: Path) -> Iterator[Json]:
    """The START of each run whose process is gone. It is forgotten once the caller asks for the next."""
    for path in folder.glob("*"):
        owner = folder / path.suffix[1:] if path.suffix else None
        if owner and _is_locked(owner):
            continue
        with suppress(FileNotFoundError, BlockingIOError, msgspec.DecodeError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if path.exists():  # Someone else may have ended it just now.
                yield msgspec.json.decode(file.read())
                path.unlink()
                if owner:
                    owner.unlink()


def close_abandoned(outbox: Outbox) -> None:
    """Fail the runs of killed processes outside Airflow. Nobody saw when, and a later date could hide a later run."""
    for start in abandoned(outbox.open_runs):
        began = datetime.fromisoformat(start["eventTime"])
        outbox.append([closing_event(start, began, "failed", "Its process ended while it ran.")])


def closing_event(start: Json, at: datetime, outcome: Outcome, reason: str | None, wrote: bool = False) -> Json:
    """Dated after the START even for a run that took no time, since backends order events by their time."""
    at = max(at, datetime.fromisoformat(start["eventTime"]) + timedelta(milliseconds=1))
    job, run = start["job"], start["run"]
    context = RunContext(RunRef(job["namespace"], job["name"], run["runId"]))
    return Run(context, run["facets"], job["facets"], start["inputs"], start["outputs"]).closed(
        at, outcome, reason, wrote=wrote
    )


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH, if_unknown=False)
    except FileNotFoundError:
        return False


def _free_turn() -> None:
    global _turn
    _turn = threading.RLock()


os.register_at_fork(after_in_child=_free_turn)
