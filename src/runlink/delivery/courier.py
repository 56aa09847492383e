"""Gets events to one destination, in order within each run, and finds out which it will never take."""

import random
from collections.abc import Iterator, Sequence
from itertools import takewhile

import msgspec

from runlink.delivery.destinations.base import Destination, Receipt, Unavailable, offer

_WITNESSES = 3
_TRIES_PER_WITNESS = 4


class _Run(msgspec.Struct):
    runId: str


class _Event(msgspec.Struct):
    run: _Run | None = None


class Courier:
    """Backends answer 500 both when they are down and when they cannot digest an event.

    The first must be waited out, and the second must not block the queue. So a failing event is given up only when the
    destination goes on failing it between other events, the witnesses, that it takes.
    """

    def __init__(self) -> None:
        self._window = Destination.batch_size
        self._sent_ahead: set[bytes] = set()
        self._last_taken: bytes | None = None
        self._trials = 0
        self._has_convicted = False

    def send(self, destination: Destination, events: Sequence[bytes]) -> Receipt:
        if events[0] in self._sent_ahead:
            self._sent_ahead.remove(events[0])
            return Receipt(1)
        size = min(self._window, destination.batch_size)
        batch = list(takewhile(lambda event: event not in self._sent_ahead, events[:size]))
        try:
            receipt = self._offer(destination, batch)
        except Unavailable:
            raise
        except Exception as error:  # noqa: BLE001 - A transport may raise anything.
            self._window = 1
            if min(len(batch), destination.batch_size) > 1:
                return self.send(destination, events)
            receipt = self._try(destination, events, error)
        self._window, self._trials = min(2 * self._window, Destination.batch_size), 0
        return receipt

    def _try(self, destination: Destination, events: Sequence[bytes], error: Exception) -> Receipt:
        self._trials += 1
        for _ in range(_WITNESSES):
            if not self._takes_another(destination, events):
                raise error
            for _ in range(_TRIES_PER_WITNESS):
                if receipt := self._attempt(destination, events[0]):
                    return receipt
        self._has_convicted = True
        return Receipt(1, [(0, f"{error} (It took other events meanwhile.)")])

    def _takes_another(self, destination: Destination, events: Sequence[bytes]) -> bool:
        if others := list(self._free_to_go(events)):
            # By lot, since indigestible events tend to come in a row.
            witness = random.choice(others)
            if (receipt := self._attempt(destination, witness)) and not receipt.rejected:
                self._sent_ahead.add(witness)
                return True
        # Repeating an event is the last resort.
        repeat = self._last_taken if self._has_convicted or self._sent_ahead or self._trials > _WITNESSES else None
        return bool(repeat and self._attempt(destination, repeat))

    def _free_to_go(self, events: Sequence[bytes]) -> Iterator[bytes]:
        """The events that can overtake the first without overtaking one of their own run."""
        waiting = {_run_id(events[0])}
        for event in events[1:]:
            if event not in self._sent_ahead and ((run_id := _run_id(event)) is None or run_id not in waiting):
                waiting.add(run_id)
                yield event

    def _attempt(self, destination: Destination, event: bytes) -> Receipt | None:
        try:
            return self._offer(destination, [event])
        except Unavailable:
            raise
        except Exception:  # noqa: BLE001
            return None

    def _offer(self, destination: Destination, events: Sequence[bytes]) -> Receipt:
        receipt = offer(destination, events)
        if not receipt.rejected:
            self._last_taken = events[receipt.handled - 1]
        return receipt


def _run_id(event: bytes) -> str | None:
    try:
        run = msgspec.json.decode(event, type=_Event).run
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return run.runId if run else None
