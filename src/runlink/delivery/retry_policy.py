"""Gets events to one destination, in order within each run, and finds out which it will never take."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from runlink.delivery import ordering
from runlink.delivery.destinations.base import Destination, Doubtful, Receipt, Unavailable, offer
from runlink.delivery.queue import Queue

_RETRIES = 12
_RETRIES_PER_PROBE = 3
_HOPELESS_AFTER = 3
_BACKLOG = 32
"""From this many waiting events on, several connections are worth their threads."""
_PARALLEL_EVENTS = 250
_PARALLEL_SECONDS = 1


@dataclass
class LastTaken:
    """An event that the destination is known to take."""

    event: bytes | None = None


class RetryPolicy:
    """Backends answer 500 both when they are down and when they cannot process an event.

    The first must be waited out, and the second must not block the queue. So a failing event is given up only when it
    goes on failing between probes: other events, which the destination takes.
    """

    def __init__(self, last_taken: LastTaken) -> None:
        self._last_taken = last_taken
        self._sent_ahead: dict[bytes, Receipt] = {}
        self._failures = 0
        """Each halves the connections in use, until the backlog is gone."""
        self._has_delivered = False
        self._given_up = 0

    def send(self, destination: Destination, events: Sequence[bytes], *, retry: bool = True) -> Receipt:
        """Without `retry`, a first event that fails raises Doubtful at once."""
        if len(events) < _BACKLOG:
            self._failures = 0
        elif destination.batch_size == 1 and events[0] not in self._sent_ahead:
            self._send_in_parallel(destination, events[:_PARALLEL_EVENTS])
        if receipts := [self._sent_ahead.pop(event) for event in takewhile(self._sent_ahead.__contains__, events)]:
            rejected = [(at, why) for at, each in enumerate(receipts) for _, why in each.rejected]
            return Receipt(len(receipts), rejected, postponed=sum(each.postponed for each in receipts))
        batch = list(takewhile(lambda event: event not in self._sent_ahead, events[: destination.batch_size]))
        try:
            return self._offer(destination, batch)
        except Doubtful as error:
            if not retry:
                raise
            return self._retry_first(destination, events, error)

    def postpone(self, events: Sequence[bytes], queue: Queue) -> None:
        """Move events to another queue. They count as handled when their turn comes."""
        unsent = [event for event in events if event not in self._sent_ahead]
        queue.append(b"".join(event + b"\n" for event in unsent))
        self._sent_ahead |= dict.fromkeys(unsent, Receipt(1, postponed=1))

    def _send_in_parallel(self, destination: Destination, events: Sequence[bytes]) -> None:
        """Send ahead over several connections, until the first failure. It is soon over, so that progress is saved."""
        if (connections := destination.connections >> self._failures) < 2:
            return
        deadline, errors = time.monotonic() + _PARALLEL_SECONDS, list[BaseException]()

        def work(wave: Iterator[bytes]) -> None:
            while not errors and time.monotonic() < deadline and (event := next(wave, None)):
                try:
                    self._sent_ahead[event] = self._offer(destination, [event])
                except BaseException as error:  # noqa: BLE001 - It is the sender's thread that must judge it.
                    errors.append(error)

        for wave in ordering.waves(event for event in events if event not in self._sent_ahead):
            shared = iter(wave)
            # Not a pool: its threads would keep a process from exiting while a backend hangs.
            threads = [threading.Thread(target=work, args=[shared], daemon=True) for _ in wave[1:connections]]
            for thread in threads:
                thread.start()
            work(shared)
            for thread in threads:
                thread.join()
            if errors or time.monotonic() >= deadline:
                break
        self._failures += bool(errors)
        if outage := next((error for error in errors if isinstance(error, Unavailable)), None):
            raise outage

    def _retry_first(self, destination: Destination, events: Sequence[bytes], error: Doubtful) -> Receipt:
        # A backend that has never taken an event of this queue, such as DataHub with job events, is not probed again.
        is_hopeless = self._given_up >= _HOPELESS_AFTER and not self._has_delivered
        for attempt in range(1, 0 if is_hopeless else _RETRIES + 1):
            with suppress(Doubtful):
                return self._offer(destination, events[:1])
            if attempt % _RETRIES_PER_PROBE == 0 and attempt < _RETRIES and not self._probe(destination, events):
                raise error
        self._given_up += 1
        return Receipt(1, [(0, f"{error} (It took other events meanwhile.)")])

    def _probe(self, destination: Destination, events: Sequence[bytes]) -> bool:
        """Whether the destination takes a waiting event of another run or, as a last resort, one that it has had."""
        if others := ordering.may_overtake([event for event in events if event not in self._sent_ahead]):
            other = random.choice(others)  # Events that fail tend to come in a row.
            with suppress(Doubtful):
                self._sent_ahead[other] = receipt = self._offer(destination, [other])
                if not receipt.rejected:
                    return True
        with suppress(Doubtful):
            return bool(self._last_taken.event and offer(destination, [self._last_taken.event]))
        return False

    def _offer(self, destination: Destination, events: Sequence[bytes]) -> Receipt:
        receipt = offer(destination, events)
        if not receipt.rejected:
            self._last_taken.event, self._has_delivered = events[receipt.handled - 1], True
        return receipt
