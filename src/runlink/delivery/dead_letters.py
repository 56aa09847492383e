"""Events that a destination refused, kept until someone replays or discards them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.times import now
from runlink.delivery.outbox import Outbox
from runlink.delivery.queue import Backlog, Batch, Queue, as_lines


class DeadLetter(msgspec.Struct):
    destination: str
    refused_at: datetime
    reason: str
    event: str

    def decoded(self) -> Any:
        """The event, or its text if that is not JSON."""
        try:
            return msgspec.json.decode(self.event)
        except (msgspec.DecodeError, RecursionError):
            return self.event

    def title(self) -> str:
        match self.decoded():
            case {"job": {"name": job}, "run": {"runId": run_id}, "eventType": kind}:
                return f"{kind} {job} {run_id}"
            case {"job": {"name": name}} | {"dataset": {"name": name}}:
                return str(name)
        return self.event[:80]


def add(outbox: Outbox, destination: str, refused: Sequence[tuple[bytes, str]]) -> None:
    letters = [DeadLetter(destination, now(), reason, event.decode(errors="replace")) for event, reason in refused]
    outbox.dead(destination).append(msgspec.json.Encoder().encode_lines(letters))


def read(outbox: Outbox, destination: str) -> Iterator[DeadLetter]:
    for batch in outbox.dead(destination).batches():
        yield from _letters(outbox.dead(destination), batch)


def replay(outbox: Outbox, destination: str) -> int:
    """Queue the events again, for the destination that refused them and no other."""
    dead, total = outbox.dead(destination), 0
    for batch in dead.batches():
        outbox.queue(destination).append(as_lines(each.event.encode() for each in _letters(dead, batch)))
        dead.acknowledge(batch.segments)
        total += len(batch.events)
    return total


def discard(outbox: Outbox, destination: str) -> int:
    dead = outbox.dead(destination)
    segments = dead.segments()
    dead.acknowledge(segments)
    return Backlog.of(segments).events


def _letters(dead: Queue, batch: Batch) -> list[DeadLetter]:
    try:
        return [msgspec.json.decode(line, type=DeadLetter) for line in batch.events]
    except (ValueError, msgspec.DecodeError) as error:
        raise RunlinkError(f"A file in {dead.folder} is damaged ({error}). Mend it or delete it.") from None
