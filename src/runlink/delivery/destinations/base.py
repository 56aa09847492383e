"""What a destination does, and the ways in which it fails."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from runlink.core.errors import RunlinkError


class Receipt(NamedTuple):
    handled: int
    """How many events, from the first on, the destination has now dealt with. At least one."""
    rejected: Sequence[tuple[int, str]] = ()
    """The position of each of those that it will never take, and why."""
    duplicates: int = 0


class Unavailable(RunlinkError):
    """The destination takes nothing for now, whatever the event. With `retry_after`, it is there but busy."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Refused(RunlinkError):
    """The destination will never take what it was sent."""


class Doubtful(RunlinkError):
    """The fault may lie with the event or with the destination. `offer` takes any other exception for this."""

    retry_after = 0


class Destination(ABC):
    batch_size = 1000
    connections = 1
    """How many threads may `send` at once, when `batch_size` is 1."""

    @abstractmethod
    def send(self, events: Sequence[bytes]) -> Receipt:
        """Deliver some or all of up to `batch_size` events, in order, with no retry and nothing left in a buffer."""

    def settle(self) -> None:  # noqa: B027
        """Do a bounded part of the work that could wait until no event did."""

    def check(self) -> str:
        """Describe the destination, having made sure that it answers if that can be done without an event."""
        return "set up; only an event can test it"

    def close(self) -> None:  # noqa: B027
        pass


def offer(destination: Destination, events: Sequence[bytes]) -> Receipt:
    """As `send`, but a failing batch is halved until its first events go, and text that is not JSON is never sent.

    Raises Unavailable, or Doubtful about the first event.
    """
    for position, event in enumerate(events):
        try:
            msgspec.json.decode(event, type=msgspec.Raw)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            return offer(destination, events[:position]) if position else Receipt(1, [(0, f"Not JSON: {error}")])
    while True:
        try:
            return destination.send(events)
        except Unavailable:
            raise
        except Exception as error:  # A transport may raise anything.
            if min(len(events), destination.batch_size) > 1:
                events = events[: len(events) // 2]
            elif isinstance(error, Refused):
                return Receipt(1, [(0, str(error))])
            else:
                raise Doubtful(describe(error)) from error


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, RunlinkError) else f"{type(error).__name__}: {error}"
