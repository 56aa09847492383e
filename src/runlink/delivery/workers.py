"""The sender's threads. Each empties one queue, so that a destination that hangs holds up only its own.

They form a tree. A `FanOutWorker` spreads new events, and starts a worker for the store and one for the transport.
"""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Self

from runlink.delivery import dead_letters, ordering
from runlink.delivery.destinations.base import Destination, Doubtful
from runlink.delivery.outbox import Outbox
from runlink.delivery.queue import Backlog, Queue, QueueFull, as_lines
from runlink.delivery.retry_policy import RetryPolicy
from runlink.delivery.routes import STORE, TRANSPORT, Routes

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30
_TIDY_SECONDS = 60
_IDLE_SECONDS = 30
_LAST_TRIES = 3
_BATCH_BYTES = 10 * 2**20  # As much as the store takes in one transaction.


@dataclass
class Session:
    """What the workers share, for as long as their sender holds the outbox."""

    outbox: Outbox
    routes: Routes
    stats: Any
    deadline: float = float("inf")
    """By `time.monotonic`."""
    delivered: Counter[str] = field(default_factory=Counter)

    def count(self, name: str, destination: str, amount: int = 1) -> None:
        if self.stats and amount:
            with suppress(Exception):  # A failure to publish a figure must not fail, or repeat, a delivery.
                self.stats.incr(f"runlink.{destination}.{name}", count=amount)

    def drop(self, queue: Queue, destination: str, events: int) -> None:
        if not queue.dropped():
            log.error("Runlink is dropping events for %s: %s is at its size limit.", destination, queue.folder)
        queue.leave_note("dropped", str(queue.dropped() + events))
        self.count("dropped", destination, events)


class Worker:
    """Repeats a step, and backs off while it fails. Told to finish, it takes one more step and tells its children."""

    def __init__(self, session: Session, name: str, queue: Queue) -> None:
        self.session, self.name, self.queue = session, name, queue
        self.finishing = threading.Event()
        self._children: list[Worker] = []
        self._failures = 0
        self._problem = queue.note("problem")
        self._tidy_at = 0.0
        self._thread = threading.Thread(target=self._run, name=f"runlink-{name}", daemon=True)

    def step(self) -> None:
        """Hand on what is in the queue."""

    def children(self) -> Sequence["Worker"]:
        """The workers that take over from this one. Asked after each step, until there are some."""
        return []

    def rest(self) -> None:
        """Let go of what a failure may have spoiled."""

    def start(self, *, finishing: bool) -> Self:
        if finishing:
            self.finishing.set()
        self._thread.start()
        return self

    def join(self) -> None:
        self._thread.join(min(max(0, self.session.deadline - time.monotonic()), threading.TIMEOUT_MAX))

    def succeeded(self) -> None:
        if self._failures:
            log.info("Runlink is delivering to %s again.", self.name)
        if self._problem is not None:
            self.queue.leave_note("problem", None)
        self._failures, self._problem = 0, None

    def _run(self) -> None:
        while time.monotonic() < self.session.deadline:
            is_last = self.finishing.is_set()
            try:
                self._work()
            except (Exception, SystemExit) as error:  # noqa: BLE001 - Whatever a transport does, the worker lives.
                if not self._back_off(error):
                    break
            else:
                if is_last:
                    break
                self.finishing.wait(POLL_SECONDS)
        self.rest()
        for child in self._children:
            child.finishing.set()
        for child in self._children:
            child.join()

    def _work(self) -> None:
        try:
            if time.monotonic() >= self._tidy_at:
                self._tidy_at = time.monotonic() + _TIDY_SECONDS
                self.queue.tidy()
            self.step()
        finally:  # When a queue or the disk is full, the children are what makes room.
            for child in () if self._children else self.children():
                self._children.append(child.start(finishing=self.finishing.is_set()))

    def _back_off(self, error: BaseException) -> bool:
        """Whether to try again. A worker that is finishing does so only a few times, for a backend that answers."""
        problem = self.session.routes.explain(error)
        if problem != self._problem or self._failures % 20 == 0:
            log.warning("Runlink could not deliver to %s, and keeps the events. %s", self.name, problem)
            self.queue.leave_note("problem", problem)
        backoff = min(FIRST_BACKOFF * 2 ** min(self._failures, 20), LONGEST_BACKOFF) * random.uniform(0.75, 1)
        self._failures, self._problem = self._failures + 1, problem
        self.session.count("failures", self.name)
        self.rest()
        asked = getattr(error, "retry_after", None)
        if asked is None:
            was_finishing = self.finishing.is_set()
            self.finishing.wait(backoff)
            return not was_finishing
        pause = max(asked, backoff)
        resume = time.monotonic() + pause
        if self.finishing.wait(pause) and (resume > self.session.deadline or self._failures > _LAST_TRIES):
            return False
        time.sleep(max(0, resume - time.monotonic()))
        return True


class DeliveryWorker(Worker):
    """When a backend fails on an event that has no run, such events move to a second queue with a worker of its own.

    DataHub answers 500 to all of them, and the runs behind a query log must not wait until each has been given up.
    """

    def __init__(self, session: Session, name: str, main: RetryPolicy | None = None) -> None:
        super().__init__(session, name, session.outbox.later(name) if main else session.outbox.queue(name))
        self._policy = RetryPolicy(main)
        self._later = None if main or name == STORE else session.outbox.later(name)
        self._destination: Destination | None = None
        self._sent_at = 0.0
        self._last_refusal = ""

    def step(self) -> None:
        if time.monotonic() - self._sent_at > _IDLE_SECONDS:
            self.rest()  # The next connection picks up rotated credentials, or a store that was replaced.
        # The policy needs other events at hand to probe with.
        for events, segments in self.queue.batches(_BATCH_BYTES, min_events=100):
            self._destination = destination = self._destination or self.session.routes.connect(self.name)
            while events:
                if time.monotonic() >= self.session.deadline:
                    return
                count = self._deliver(destination, events)
                self.succeeded()
                segments = self.queue.acknowledge(segments, count)
                del events[:count]
                self._sent_at = time.monotonic()
        if self._destination:
            self._destination.settle()

    def children(self) -> Sequence[Worker]:
        has_postponed = self._later and not self._later.is_empty()
        return [DeliveryWorker(self.session, self.name, self._policy)] if has_postponed else []

    def rest(self) -> None:
        destination, self._destination = self._destination, None
        if destination:
            with suppress(Exception):
                destination.close()

    def _deliver(self, destination: Destination, events: Sequence[bytes]) -> int:
        """Returns how many of the first events were taken, refused or postponed."""
        try:
            self._policy.send(destination, events)
        except Doubtful as error:
            runless = list(takewhile(lambda event: not ordering.run_id(event), self._policy.unanswered(events)))
            if runless and self._later:
                self._later.append(as_lines(runless))
                return len(runless)
            self._policy.retry(destination, events, error)
        answers = self._policy.pop_answers(events)
        refused = [(event, self.session.routes.explain(reason)) for event, reason in answers if reason is not None]
        if refused:
            self._set_aside(refused)
        self.session.delivered[self.name] += len(answers) - len(refused)
        self.session.count("delivered", self.name, len(answers) - len(refused))
        return len(answers)

    def _set_aside(self, refused: Sequence[tuple[bytes, str]]) -> None:
        try:
            dead_letters.add(self.session.outbox, self.name, refused)
        except QueueFull:
            self.session.drop(self.session.outbox.dead(self.name), self.name, len(refused))
        self.session.count("dead_letters", self.name, len(refused))
        if (reason := refused[0][1]) != self._last_refusal:
            log.warning("%s refused an event; see `runlink send --dead-letters`. %s", self.name, reason)
        self._last_refusal = reason


class FanOutWorker(Worker):
    """Hands what is in one queue to the queues of the destinations `feeds`, and delivers those of `served`."""

    def __init__(self, session: Session, name: str, queue: Queue, feeds: Sequence[str], served: Sequence[str]) -> None:
        super().__init__(session, name, queue)
        self._feeds = {destination: session.outbox.queue(destination) for destination in feeds}
        self._served = served

    def step(self) -> None:
        """A full queue misses events only when another can take them. Otherwise they wait here."""
        waiting = self.queue.segments() if self._with_room() else []
        for start in range(0, len(waiting), 1000):
            segments = waiting[start : start + 1000]
            with_room = self._with_room()
            if not with_room or time.monotonic() >= self.session.deadline:
                return
            for name, queue in self._feeds.items():
                if name in with_room:
                    queue.adopt(self.queue, segments)
                else:
                    self.session.drop(queue, name, Backlog.of(segments).events)
            self.queue.acknowledge(segments)
            self.succeeded()

    def children(self) -> Sequence[Worker]:
        return [
            TransportWorker(self.session, name, self.session.outbox.queue(name))
            if name == TRANSPORT
            else DeliveryWorker(self.session, name)
            for name in self._served
        ]

    def _with_room(self) -> list[str]:
        return [name for name, queue in self._feeds.items() if queue.has_room()]


class TransportWorker(Worker):
    """Waits until the transport's config can be read, which says whether it is one destination or several."""

    def children(self) -> Sequence[Worker]:
        names = list(self.session.routes.transports())
        if names == [TRANSPORT]:
            return [DeliveryWorker(self.session, TRANSPORT)]
        return [FanOutWorker(self.session, TRANSPORT, self.queue, names, names)]
