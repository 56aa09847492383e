"""Which runs have been opened and closed, so that each gets one START and one closing event.

A task, the scheduler, the API server and the reconciler can all see the same run end. They share a folder under
`home`/airflow for each DAG run in progress:

    watch.json       the DAG run, once the scheduler answers for it
    RUN_ID.open      the run's START
    RUN_ID.closed    the same file, once the run has ended
    RUN_ID.children  the runs that a try has open under it
    RUN_ID.relayed   the same for a try on another machine, as far as its events have arrived
    stopped/RUN_ID   the closing event of a try that began and did not succeed

An event is in the outbox before it is marked here, so a crash can repeat an event but not lose one.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from runlink.core.events import Outcome, is_closing
from runlink.core.facets import Json
from runlink.core.settings import Settings
from runlink.delivery.lease import Lease
from runlink.delivery.open_runs import abandoned, closing_event
from runlink.delivery.outbox import Outbox, encode
from runlink.delivery.queue import write_file

Append = Callable[[Sequence[Json]], None]


class Watch(msgspec.Struct, frozen=True):
    dag_id: str
    run_id: str
    namespace: str
    since: datetime | None
    """For a cleared DAG run: tries that ended before this were recorded in a folder that is gone."""


class DagRunEntry:
    """One DAG run's folder in the registry."""

    def __init__(self, folder: Path, append: Append) -> None:
        self.folder = folder
        self._append = append

    def record(self, events: Sequence[Json]) -> None:
        """Append the new events. A second START is dropped, and a second closing event only adds its facets."""
        new = [event for event in map(self._as_new, events) if event]
        if not new:
            return
        self._append(new)
        with suppress(OSError):  # The events are safe, and at worst the reconciler repeats them.
            for event in new:
                self._mark(event)
            # One that starts as it ends never ran, unless it failed: its own START may still be on its way.
            unbegun = {event["run"]["runId"] for event in new if event["eventType"] == "START"}
            for event in filter(is_closing, new):
                if event["eventType"] == "FAIL" or event["run"]["runId"] not in unbegun:
                    self._note_stop(event)

    def close_orphans(self, patience: timedelta) -> bool:
        """End the runs that went down with a try. Returns whether it is too early to know them all.

        A try that was ended from outside takes a while to die. On this machine its locks show when it has. On another,
        it has `patience` in which to end its own runs.
        """
        is_early = False
        for path in self.folder.glob("stopped/*"):
            here, elsewhere = self.children(path.name), self.relayed(path.name)
            self._close_under(path.name, here)
            if time.time() - path.stat().st_mtime >= patience.total_seconds():
                self._close_under(path.name, elsewhere)
            elif here.is_dir() or elsewhere.is_dir():
                is_early = True
        return is_early

    def start_of(self, run_id: str, *, even_if_closed: bool = False) -> Json | None:
        """The START of a run that is open."""
        start: Json | None = self._read(f"{run_id}.open", Json)
        return start or (self._read(f"{run_id}.closed", Json) if even_if_closed else None)

    def is_closed(self, run_id: str) -> bool:
        return os.access(f"{self.folder}/{run_id}.closed", os.F_OK)

    def children(self, run_id: str) -> Path:
        return self.folder / f"{run_id}.children"

    def relayed(self, run_id: str) -> Path:
        return self.folder / f"{run_id}.relayed"

    def relayed_places(self) -> Iterator[tuple[str, Path]]:
        """Each try and each open run under one, with the try's `relayed` folder."""
        for path in self.folder.glob("*.*"):
            if path.suffix in (".open", ".closed"):
                yield path.stem, self.relayed(path.stem)
            elif path.suffix == ".relayed":
                yield from ((child.name, path) for child in path.glob("*"))

    def open_runs(self) -> list[str]:
        return [path.stem for path in self.folder.glob("*.open")]

    def watch(self, dag_run: Any, namespace: str) -> None:
        """Have the reconciler see this DAG run through to its end."""
        if not self.watched():
            since = dag_run.queued_at if dag_run.clear_number else None
            watch = Watch(dag_run.dag_id, dag_run.run_id, namespace, since)
            write_file(self.folder / "watch.json", msgspec.json.encode(watch, enc_hook=str))

    def watched(self) -> Watch | None:
        return self._read("watch.json", Watch)  # type: ignore[no-any-return]

    def remove(self) -> None:
        (self.folder / "watch.json").unlink(missing_ok=True)  # First: half a folder would look like unclosed runs.
        shutil.rmtree(self.folder, ignore_errors=True)

    def _as_new(self, event: Json) -> Json | None:
        run = event["run"]
        closed = self.is_closed(run["runId"])
        if event["eventType"] == "START":
            return None if closed or self.start_of(run["runId"]) else event
        if not closed:
            return event
        facets = {key: facet for key, facet in run["facets"].items() if key != "runlink_outcome"}
        return event | {"eventType": "OTHER", "run": run | {"facets": facets}}

    def _mark(self, event: Json) -> None:
        run_id = event["run"]["runId"]
        if event["eventType"] == "START":
            write_file(self.folder / f"{run_id}.open", encode([event]))
        elif is_closing(event):
            try:
                (self.folder / f"{run_id}.open").replace(self.folder / f"{run_id}.closed")
            except FileNotFoundError:
                write_file(self.folder / f"{run_id}.closed", b"")

    def _note_stop(self, closing: Json) -> None:
        run_id, facets = closing["run"]["runId"], closing["run"]["facets"]
        # A try that succeeded may have left work running on purpose.
        if not facets["runlink_outcome"]["wrote"]:
            ending = {key: closing[key] for key in ("eventType", "eventTime")}
            write_file(self.folder / "stopped" / run_id, encode([ending]))
            self._close_under(run_id, self.children(run_id))

    def _close_under(self, run_id: str, folder: Path) -> None:
        if folder.is_dir() and (closing := self._read(f"stopped/{run_id}", Json)):
            at = datetime.fromisoformat(closing["eventTime"])
            outcome: Outcome = "failed" if closing["eventType"] == "FAIL" else "aborted"
            for start in abandoned(folder):
                if start["run"]["runId"] != run_id:
                    self._append([closing_event(start, at, outcome, "Its task ended while it ran.")])

    def _read(self, name: str, kind: Any) -> Any:
        try:
            return msgspec.json.decode((self.folder / name).read_bytes(), type=kind)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            return None


class RunRegistry:
    def __init__(self, settings: Settings, append: Append | None = None) -> None:
        self.folder = settings.home / "airflow"
        self.lease = Lease(self.folder)
        """Held by the scheduler that reconciles from this registry."""
        self.standby_mark = self.folder / "standby"
        """Exists while a scheduler on another machine reconciles."""
        self.sweep_mark = self.folder / "swept"
        """Dated at the reconciler's last search for DAG runs that it had not heard of."""
        self._outbox = Outbox(settings.home, settings.outbox_limit)
        self._append = append or self._append_to_outbox

    def entry(self, dag_id: str, run_id: str) -> DagRunEntry:
        return DagRunEntry(self.folder / hashlib.sha256(f"{dag_id}/{run_id}".encode()).hexdigest()[:32], self._append)

    def entries(self) -> list[DagRunEntry]:
        with suppress(FileNotFoundError), os.scandir(self.folder) as found:
            return [DagRunEntry(Path(entry.path), self._append) for entry in found if entry.is_dir()]
        return []

    def forget(self) -> None:
        self.sweep_mark.unlink(missing_ok=True)
        for entry in self.entries():
            entry.remove()

    def entry_of(self, event: Json) -> DagRunEntry:
        place = event["run"]["facets"]["runlink_airflow"]
        return self.entry(place["dagId"], place["dagRunId"])

    def _append_to_outbox(self, events: Sequence[Json]) -> None:
        """No task waits for the disk in order to start. Airflow's database can give a START again, but not an end."""
        self._outbox.append(events, sync=any(event["eventType"] != "START" for event in events))
