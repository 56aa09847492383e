"""Gets events to one destination, in order within each run, and finds out which it will never take."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import takewhile

from runlink.delivery import ordering
from runlink.delivery.destinations.base import Destination, Receipt, Unavailable, offer

_WITNESSES = 3
_TRIES_PER_WITNESS = 4
_BACKLOG = 32
"""From this many waiting events on, several connections are worth their threads."""
_RUSH_EVENTS = 250
_RUSH_SECONDS = 1


class RetryPolicy:
    """Backends answer 500 both when they are down and when they cannot digest an event.

    The first must be waited out, and the second must not block the queue. So a failing event is given up only when the
    destination goes on failing it between other events, the witnesses, that it takes.
    """

    def __init__(self) -> None:
        self._window = Destination.batch_size
        self._sent_ahead: dict[bytes, Receipt] = {}
        self._setbacks = 0
        """Each halves the connections in use, until the backlog is gone."""
        self._last_taken: bytes | None = None
        self._trials = 0
        self._has_convicted = False

    def send(self, destination: Destination, events: Sequence[bytes]) -> Receipt:
        if len(events) < _BACKLOG:
            self._setbacks = 0
        elif destination.batch_size == 1 and self._window > 1 and events[0] not in self._sent_ahead:
            self._rush(destination, events[:_RUSH_EVENTS])
        if events[0] in self._sent_ahead:
            return self._catch_up(events)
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

    def _catch_up(self, events: Sequence[bytes]) -> Receipt:
        receipts = [self._sent_ahead.pop(event) for event in takewhile(self._sent_ahead.__contains__, events)]
        return Receipt(len(receipts), [(at, why) for at, each in enumerate(receipts) for _, why in each.rejected])

    def _rush(self, destination: Destination, events: Sequence[bytes]) -> None:
        """Send ahead over several connections, until the first failure. It is soon over, so that progress is saved."""
        if (connections := destination.connections >> self._setbacks) < 2:
            return
        deadline, errors = time.monotonic() + _RUSH_SECONDS, list[BaseException]()

        def work(wave: Iterator[bytes]) -> None:
            while not errors and time.monotonic() < deadline and (event := next(wave, None)):
                try:
                    self._sent_ahead[event] = self._offer(destination, [event])
                except BaseException as error:  # noqa: BLE001 - It is the sender's thread that must judge it.
                    errors.append(error)

        for wave in ordering.waves(event for event in events if event not in self._sent_ahead):
            shared = iter(wave)
            # Not a pool: its threads would keep a process from exiting while a backend hangs.
            helpers = [threading.Thread(target=work, args=[shared], daemon=True) for _ in wave[1:connections]]
            for helper in helpers:
                helper.start()
            work(shared)
            for helper in helpers:
                helper.join()
            if errors or time.monotonic() >= deadline:
                break
        if errors:
            self._window, self._setbacks = 1, self._setbacks + 1
        if outage := next((error for error in errors if isinstance(error, Unavailable)), None):
            raise outage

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
                self._sent_ahead[witness] = receipt
                return True
        # Repeating an event is the last resort.
        repeat = self._last_taken if self._has_convicted or self._sent_ahead or self._trials > _WITNESSES else None
        return bool(repeat and self._attempt(destination, repeat))

    def _free_to_go(self, events: Sequence[bytes]) -> Iterator[bytes]:
        """The events that can overtake the first without overtaking one of their own run."""
        waiting = {ordering.run_id(events[0])}
        for event in events[1:]:
            if event not in self._sent_ahead and ((run_id := ordering.run_id(event)) is None or run_id not in waiting):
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
