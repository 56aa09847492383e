"""How each destination stands, as any process can read it from the outbox."""

from collections.abc import Sequence

import msgspec

from runlink.delivery import dead_letters
from runlink.delivery.outbox import Outbox


class Status(msgspec.Struct):
    destination: str
    waiting: int
    waiting_bytes: int
    oldest_seconds: int
    dead_letters: int
    dropped: int
    problem: str | None
    """Why the latest attempt failed."""


def statuses(outbox: Outbox, configured: Sequence[str]) -> list[Status]:
    """The destinations of these settings, with a composite's members in its place."""
    members = [name for name in outbox.destinations() if "." in name and name.partition(".")[0] in configured]
    found = [status(outbox, name) for name in [*configured, *members]]
    in_parts = {name.partition(".")[0] for name in members}
    return [each for each in found if each.destination not in in_parts or each.waiting or each.dead_letters]


def status(outbox: Outbox, name: str) -> Status:
    backlog, queue = outbox.backlog(name), outbox.queue(name)
    dead, dropped = dead_letters.count(outbox, name), queue.dropped() + outbox.dead(name).dropped()
    problem = queue.note("problem") or outbox.later(name).note("problem")
    return Status(name, backlog.events, backlog.size, int(backlog.age), dead, dropped, problem)
