"""Where events wait on disk.

    outbox/new/            what producers appended
    outbox/queues/NAME/    what destination NAME has yet to take
    outbox/dead/NAME/      what it refused

To carry events from one outbox to another:

    while parcel := worker.take():
        scheduler.append_bytes(parcel.data)
        worker.acknowledge(parcel)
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
from runlink.delivery.queue import Backlog, Parcel, Queue


class Outbox:
    def __init__(self, home: Path, limit: int = DEFAULT_OUTBOX_LIMIT) -> None:
        """Touches nothing. `limit` is `Settings.outbox_limit`."""
        self.folder = home / "outbox"
        self.new = Queue(self.folder / "new", limit)
        self._limit = limit

    def append(self, events: Sequence[Json]) -> None:
        """Add events durably, all or none. Raises OSError, or RunlinkError at the size limit."""
        self.append_bytes(encode(events))

    def append_bytes(self, data: bytes) -> None:
        """As `append`, for JSON Lines such as a parcel's `data`."""
        if data:
            self.new.append(data if data.endswith(b"\n") else data + b"\n")

    def take(self, max_bytes: int = 4 * 2**20) -> Parcel | None:
        """The oldest events that no sender has picked up. One append is never split, so it may exceed `max_bytes`.

        Nothing is removed or reserved: two processes that take at once get the same events.
        """
        return self.new.take(max_bytes, max_events=max_bytes)

    def acknowledge(self, parcel: Parcel) -> None:
        """Remove events that are now safe elsewhere."""
        self.new.acknowledge(parcel.segments)

    def has_live_sender(self) -> bool:
        """Whether a scheduler or `runlink send --follow` is delivering this outbox, from this host or another."""
        return Lease(self.folder).has_live_holder()

    def queue(self, destination: str) -> Queue:
        return Queue(self.folder / "queues" / destination, self._limit)

    def queue_names(self) -> list[str]:
        folder = self.folder / "queues"
        return sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208

    def is_waiting(self, destination: str) -> bool:
        return not (self.new.is_empty() and self.queue(destination).is_empty())

    def backlog(self, destination: str) -> Backlog:
        return Backlog.of(self.queue(destination).segments() + self.new.segments())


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
