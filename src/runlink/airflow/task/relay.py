"""The route through Airflow, for a task that does not share a disk with the scheduler.

Events wait in Airflow's database as Variables until the scheduler's inbox collects them. An XCom would not do: Airflow
wipes those when the next try starts, and at each poke of a sensor.
"""

import base64
import fcntl
import os
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from runlink.airflow._compat.internals import ask_supervisor, supervisor_comms
from runlink.airflow.state.errors import Boundary
from runlink.airflow.state.run_registry import RunRegistry
from runlink.airflow.task import channel
from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.settings import load_settings
from runlink.delivery.lease import try_lock
from runlink.delivery.outbox import Outbox, encode

PREFIX = "runlink.outbox."
PRESENCE = "runlink.collected_at"
"""The Variable that says when a scheduler last looked for events. The first worker makes it."""
_OWN = f"{PREFIX}task."
AS_THEY_ARE = f"{PREFIX}events."
"""Events from an outbox that a ledger writes to. The ledger would drop them, as ones that it has had already."""
_LEFT_BEHIND = f"{PREFIX}worker."
_LONGEST_ABSENCE = 3600
_PARCELS_PER_LOOK = 1000
_POLL_SECONDS = 0.25
_RETRY_SECONDS = 10
_FINISH_SECONDS = 10


class Relay:
    """One try's end of the route. It also carries what other tasks left in the worker's outbox."""

    def __init__(self) -> None:
        self._allowance = 0
        self._finishing = threading.Event()
        self._follower: threading.Thread | None = None

    def send(self, events: Sequence[Json]) -> None:
        """Send the try's own events. Its end follows what it emitted, and a START that could not go at once."""
        if self._follower:
            self._empty(_outbox(), _FINISH_SECONDS)
        self._put(_OWN, encode(events))

    def follow(self) -> None:
        """Send what operators and child processes emit while the task runs, since its disk may die with it."""
        if not self._follower:
            channel.share(supervisor_comms())
            self._follower = threading.Thread(target=self._follow, args=[_outbox()], name="runlink-relay", daemon=True)
            self._follower.start()

    def finish(self) -> None:
        self._finishing.set()
        if self._follower:
            self._follower.join(_FINISH_SECONDS)
        self._empty(_outbox(), _FINISH_SECONDS)

    def _follow(self, outbox: Outbox) -> None:
        boundary, pause = Boundary("Runlink keeps its events on this worker for now."), _POLL_SECONDS
        while not self._finishing.wait(pause):
            pause = _RETRY_SECONDS
            with boundary():
                if not outbox.new.is_empty():
                    channel.require_api_server()
                    self._empty(outbox, _POLL_SECONDS)
                pause = _POLL_SECONDS

    def _empty(self, outbox: Outbox, seconds: float) -> None:
        if outbox.new.is_empty() or outbox.has_live_sender():
            return
        self._require_allowance()  # Before listing a backlog that cannot go.
        deadline = time.monotonic() + seconds
        # While the scheduler's sender restarts, this can be the scheduler's own outbox.
        kind = AS_THEY_ARE if RunRegistry(load_settings()).folder.is_dir() else _LEFT_BEHIND
        # Without waiting its turn, a task could end and take the disk with it while another is still sending.
        with _locked(outbox.folder / "relay.lock", deadline) as is_ours:
            for parcel in outbox.new.parcels() if is_ours else ():
                self._put(kind, parcel.data)
                outbox.acknowledge(parcel)
                if time.monotonic() > deadline:
                    break

    def _require_allowance(self) -> None:
        if self._allowance <= 0:
            _require_collector()
            self._allowance = _PARCELS_PER_LOOK

    def _put(self, kind: str, data: bytes) -> None:
        self._require_allowance()
        self._allowance -= 1
        _set(kind + os.urandom(12).hex(), pack(data), "Lineage events for the scheduler, which removes this.")


def pack(lines: bytes) -> str:
    return base64.b64encode(zlib.compress(lines, 3)).decode()


def unpack(value: str) -> bytes:
    return zlib.decompress(base64.b64decode(value))


def _require_collector() -> None:
    """Nothing else would keep Variables from piling up under a scheduler that lacks Runlink."""
    from airflow.sdk.execution_time.comms import GetVariable

    seen = getattr(ask_supervisor(GetVariable(key=PRESENCE)), "value", None) or ""
    if not seen.isdecimal():
        _set(PRESENCE, str(int(time.time())), "When a scheduler last looked for lineage events from workers.")
    elif time.time() - int(seen) > _LONGEST_ABSENCE:
        raise RunlinkError("No scheduler has collected events for an hour. Install and enable Runlink there.")


def _set(key: str, value: str, description: str) -> None:
    # Variable.set would first ask every secrets backend about the key.
    from airflow.sdk.execution_time.comms import PutVariable

    ask_supervisor(PutVariable(key=key, value=value, description=description))


def _outbox() -> Outbox:
    return Outbox(load_settings().home)


@contextmanager
def _locked(path: Path, deadline: float) -> Iterator[bool]:
    with path.open("a") as file:
        while not (is_ours := try_lock(file.fileno())) and time.monotonic() < deadline:
            time.sleep(0.02)
        try:
            yield is_ours
        finally:  # Closing it is not enough, if the task has forked meanwhile.
            try_lock(file.fileno(), fcntl.LOCK_UN)
