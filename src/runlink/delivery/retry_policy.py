"""Gets events to one destination, in order within each run, and finds out which it will never take."""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from runlink.delivery import ordering
from runlink.delivery.destinations.base import Destination, Doubtful, Unavailable, offer

_ROUNDS = 4
_RETRIES_IN_A_ROUND = 3
_HOPELESS_AFTER = 3
_BACKLOG = 32
"""From this many waiting events on, several connections are worth their threads."""
_PARALLEL_EVENTS = 250
_PARALLEL_SECONDS = 1


class RetryPolicy:
    """Events may be sent ahead of their turn, but leave their queue in order. So each answer is kept until then."""

    def __init__(self, main: "RetryPolicy | None" = None) -> None:
        """`main` is the policy of the same destination's main queue."""
        self._main = main or self
        self._answers: dict[bytes, str | None] = {}
        """Why the destination refused an event, or None if it took it."""
        self._last_taken: bytes | None = None
        self._given_up = 0
        self._failures = 0
        """Each halves the connections in use, until the backlog is gone."""

    def send(self, destination: Destination, events: Sequence[bytes]) -> None:
        """Get an answer for the first event at least, or raise Unavailable, or Doubtful about that event."""
        if len(events) < _BACKLOG:
            self._failures = 0
        elif destination.batch_size == 1 and events[0] not in self._answers:
            self._send_in_parallel(destination, events[:_PARALLEL_EVENTS])
        if batch := self.unanswered(events[: destination.batch_size]):
            self._offer(destination, batch)

    def retry(self, destination: Destination, events: Sequence[bytes], error: Doubtful) -> None:
        """Backends answer 500 both when they are down and when they cannot process an event.

        The first must be waited out, and the second must not block the queue. So the first event is given up only when
        it goes on failing while the destination takes others.
        """
        # A backend that has never taken an event of this queue, such as DataHub with job events, is asked only once.
        is_hopeless = self._given_up >= _HOPELESS_AFTER and not self._last_taken
        for number in range(0 if is_hopeless else _ROUNDS):
            if number and not self._takes_another(destination, events):
                raise error
            for _ in range(_RETRIES_IN_A_ROUND):
                with suppress(Doubtful):
                    return self._offer(destination, events[:1])
        self._given_up += 1
        self._answers[events[0]] = f"{error} (It took other events meanwhile.)"
        return None

    def unanswered(self, events: Sequence[bytes]) -> list[bytes]:
        """The first events, up to one that was sent ahead."""
        return list(takewhile(lambda event: event not in self._answers, events))

    def pop_answers(self, events: Sequence[bytes]) -> list[tuple[bytes, str | None]]:
        """The first events, as far as they have answers, each with the reason if it was refused."""
        answers = [(event, self._answers[event]) for event in takewhile(self._answers.__contains__, events)]
        for event in dict(answers):
            del self._answers[event]
        return answers

    def _takes_another(self, destination: Destination, events: Sequence[bytes]) -> bool:
        """A waiting event of another run or, as a last resort, one that it has had."""
        if others := ordering.may_overtake([event for event in events if event not in self._answers]):
            other = random.choice(others)  # Events that fail tend to come in a row.
            with suppress(Doubtful):
                self._offer(destination, [other])
                if self._answers[other] is None:
                    return True
        known = self._last_taken or self._main._last_taken
        with suppress(Doubtful):
            return bool(known and offer(destination, [known]))
        return False

    def _send_in_parallel(self, destination: Destination, events: Sequence[bytes]) -> None:
        """Send ahead over several connections, until the first failure. It is soon over, so that progress is saved."""
        if (connections := destination.connections >> self._failures) < 2:
            return
        deadline, errors = time.monotonic() + _PARALLEL_SECONDS, list[BaseException]()

        def work(wave: Iterator[bytes]) -> None:
            while not errors and time.monotonic() < deadline and (event := next(wave, None)):
                try:
                    self._offer(destination, [event])
                except BaseException as error:  # noqa: BLE001 - It is the sender's thread that must judge it.
                    errors.append(error)

        for wave in ordering.waves(event for event in events if event not in self._answers):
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

    def _offer(self, destination: Destination, events: Sequence[bytes]) -> None:
        receipt = offer(destination, events)
        reasons = dict(receipt.rejected)
        self._answers.update({event: reasons.get(at) for at, event in enumerate(events[: receipt.handled])})
        if not reasons:
            self._last_taken = events[receipt.handled - 1]
