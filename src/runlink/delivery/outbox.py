"""Where events wait on disk.

outbox/new/            what producers appended
outbox/queues/NAME/    what destination NAME has yet to take
outbox/later/NAME/     the job and dataset events that it has failed on, which runs do not wait for
outbox/dead/NAME/      what it refused
outbox/open/HOST/      the runs that processes outside Airflow have open
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from runlink.core.facets import Json
from runlink.core.redaction import redact
from runlink.core.settings import DEFAULT_OUTBOX_LIMIT
from runlink.delivery.lease import Lease
from runlink.delivery.queue import Backlog, Batch, Queue


class Status(msgspec.Struct):
    """How a destination stands, as any process can read it from the outbox."""

    destination: str
    waiting: int
    waiting_bytes: int
    oldest_seconds: int
    dead_letters: int
    dropped: int
    problem: str | None
    """Why the latest attempt failed."""


class Outbox:
    def __init__(self, home: Path, limit: int = DEFAULT_OUTBOX_LIMIT) -> None:
        """Touches nothing. `limit` is `Settings.outbox_limit`."""
        self.folder = home / "outbox"
        self.new = Queue(self.folder / "new", limit)
        self._limit = limit

    @property
    def open_runs(self) -> Path:
        """This host's, since not every shared volume shares its locks."""
        return self.folder / "open" / os.uname().nodename

    def append(self, events: Sequence[Json], *, sync: bool = True) -> None:
        """Add events durably, all or none. Raises OSError, or RunlinkError at the size limit.

        Without `sync`, it is the sender that waits for the disk, as it picks them up.
        """
        if events:
            self.new.append(encode(events), sync=sync)

    def take(self, max_bytes: int = 4 * 2**20) -> Batch | None:
        """The oldest events that no sender has picked up. One append is never split, so it may exceed `max_bytes`.

        Nothing is removed or reserved: two processes that take at once get the same events.
        """
        return next(self.new.batches(max_bytes), None)

    def acknowledge(self, batch: Batch) -> None:
        """Remove events that are now safe elsewhere."""
        self.new.acknowledge(batch.segments)

    def unwritable_folder(self) -> Path | None:
        """What keeps this process from appending, if anything does."""
        nearest = next(path for path in (self.new.folder, *self.new.folder.parents) if os.access(path, os.F_OK))
        return None if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK) else nearest

    def has_live_sender(self) -> bool:
        """Whether a scheduler or `runlink send --follow` is delivering this outbox, from this host or another."""
        return Lease(self.folder).has_live_holder()

    def queue(self, destination: str) -> Queue:
        return Queue(self.folder / "queues" / destination, self._limit)

    def later(self, destination: str) -> Queue:
        return Queue(self.folder / "later" / destination, self._limit)

    def dead(self, destination: str) -> Queue:
        return Queue(self.folder / "dead" / destination, self._limit)

    def destinations(self) -> list[str]:
        """Every destination that has had events here."""
        return sorted({path.name for kind in ("queues", "dead") for path in (self.folder / kind).glob("*")})

    def fed_destinations(self, configured: Sequence[str]) -> list[str]:
        """Those that new events are kept for. A shell may lack the scheduler's settings, so its list counts too."""
        return sorted({*configured, *(self.new.note("destinations") or "").split()})

    def is_waiting(self, destination: str) -> bool:
        return not all(queue.is_empty() for queue in self._way_to(destination))

    def waiting(self, destination: str) -> list[bytes]:
        return [event for queue in self._way_to(destination) for batch in queue.batches() for event in batch.events]

    def backlog(self, destination: str) -> Backlog:
        # While it is being handed on, a segment is in two queues.
        segments = {(each.stamp, each.writer): each for queue in self._way_to(destination) for each in queue.segments()}
        return Backlog.of(list(segments.values()))

    def status(self, destination: str) -> Status:
        backlog, queue, dead = self.backlog(destination), self.queue(destination), self.dead(destination)
        refused, dropped = Backlog.of(dead.segments()).events, queue.dropped() + dead.dropped()
        problem = queue.note("problem") or self.later(destination).note("problem")
        return Status(destination, backlog.events, backlog.size, int(backlog.age), refused, dropped, problem)

    def statuses(self, configured: Sequence[str]) -> list[Status]:
        """Of these destinations, with a composite's members in its place."""
        members = [name for name in self.destinations() if "." in name and name.partition(".")[0] in configured]
        in_parts = {name.partition(".")[0] for name in members}
        found = map(self.status, [*configured, *members])
        return [each for each in found if each.destination not in in_parts or each.waiting or each.dead_letters]

    def _way_to(self, destination: str) -> list[Queue]:
        """A composite transport's member, `transport.NAME`, is fed by `transport`."""
        return [self.new, *map(self.queue, {destination.partition(".")[0], destination}), self.later(destination)]


def encode(events: Sequence[Json]) -> bytes:
    """Events as JSON Lines. An odd value in one facet must not cost the whole event."""
    try:
        return _encoder.encode_lines(events)
    except UnicodeEncodeError:  # File names and subprocess output can hold lone surrogates.
        mended = json.dumps(list(events), ensure_ascii=False, default=_as_text).encode(errors="replace")
        return _encoder.encode_lines(json.loads(mended))


def _as_text(value: object) -> str:
    return redact(str(value))


_encoder = msgspec.json.Encoder(enc_hook=_as_text)
