"""The sender's threads. Each empties one queue, so that a destination that hangs holds up only its own."""

import logging
import random
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from runlink.delivery import dead_letters, ordering
from runlink.delivery.destinations.base import Destination, Doubtful, Receipt
from runlink.delivery.metrics import Metrics
from runlink.delivery.outbox import Outbox
from runlink.delivery.queue import Backlog, Queue, QueueFull
from runlink.delivery.retry_policy import LastTaken, RetryPolicy
from runlink.delivery.routes import STORE, TRANSPORT, Routes

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30
_TIDY_SECONDS = 60
_IDLE_SECONDS = 30
_LAST_TRIES = 3
_BATCH_BYTES = 10 * 2**20  # As much as the store takes in one transaction.
_NO_PROBLEM = ""


@dataclass
class Session:
    """What the workers share, for as long as their sender holds the outbox."""

    outbox: Outbox
    routes: Routes
    metrics: Metrics
    deadline: float = float("inf")
    """By `time.monotonic`."""
    delivered: dict[str, int] = field(default_factory=dict)

    def count(self, name: str, destination: str, amount: int = 1) -> None:
        if amount:
            with suppress(Exception):  # A failure to publish a figure must not fail, or repeat, a delivery.
                self.metrics.count(name, destination, amount)

    def drop(self, queue: Queue, destination: str, events: int) -> None:
        if not queue.dropped():
            log.error("Runlink is dropping events for %s: %s is at its size limit.", destination, queue.folder)
        queue.leave_note("dropped", str(queue.dropped() + events))
        self.count("dropped", destination, events)


class Worker(ABC):
    """Repeats a step, and backs off while it fails. Once told to finish, it ends with its next step."""

    def __init__(self, session: Session, name: str, queue: Queue) -> None:
        self.session, self.name, self.queue = session, name, queue
        self.finishing = threading.Event()
        self.is_done = False
        self._failures = 0
        self._problem: str | None = None
        """None until it is known whether an earlier sender left a note of one."""
        self._tidy_at = 0.0
        self._thread = threading.Thread(target=self.run, name=f"runlink-{name}", daemon=True)

    @abstractmethod
    def step(self) -> None: ...

    def rest(self) -> None:  # noqa: B027
        """Let go of what a failure may have spoiled."""

    def end(self) -> None:
        self.rest()

    def start(self, *, finishing: bool) -> Self:
        if finishing:
            self.finishing.set()
        self._thread.start()
        return self

    def join(self) -> None:
        self._thread.join(min(max(0, self.session.deadline - time.monotonic()), threading.TIMEOUT_MAX))

    def run(self) -> None:
        while time.monotonic() < self.session.deadline:
            is_last = self.finishing.is_set()
            try:
                self._tidy()
                self.step()
            except (Exception, SystemExit) as error:  # noqa: BLE001 - Whatever a transport does, the worker lives.
                if not self._back_off(error):
                    break
            else:
                if is_last or self.is_done:
                    break
                self.finishing.wait(POLL_SECONDS)
        self.end()

    def succeeded(self) -> None:
        if self._failures:
            log.info("Runlink is delivering to %s again.", self.name)
        if self._problem != _NO_PROBLEM:
            self.queue.leave_note("problem", None)
        self._failures, self._problem = 0, _NO_PROBLEM

    def _back_off(self, error: BaseException) -> bool:
        """Whether to try again. A worker that is finishing does so only a few times, for a backend that answers."""
        problem = self.session.routes.explain(error)
        self._failures += 1
        if problem != self._problem or self._failures % 20 == 0:
            log.warning("Runlink could not deliver to %s, and keeps the events. %s", self.name, problem)
            self.queue.leave_note("problem", problem)
        self._problem = problem
        self.session.count("failures", self.name)
        self.rest()
        backoff = min(FIRST_BACKOFF * 2 ** min(self._failures - 1, 20), LONGEST_BACKOFF) * random.uniform(0.75, 1)
        asked = getattr(error, "retry_after", None)
        if asked is None:
            was_finishing = self.finishing.is_set()
            self.finishing.wait(backoff)
            return not was_finishing
        resume = time.monotonic() + max(asked, backoff)
        if self.finishing.wait(max(asked, backoff)) and (
            resume > self.session.deadline or self._failures > _LAST_TRIES
        ):
            return False
        time.sleep(max(0, resume - time.monotonic()))
        return True

    def _tidy(self) -> None:
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_SECONDS
            self.queue.tidy()


class DeliveryWorker(Worker):
    """When a backend fails on an event that has no run, such events move to a second queue with a worker of its own.

    DataHub answers 500 to all of them, and the runs behind a query log must not wait until each has been given up.
    """

    def __init__(self, session: Session, name: str, main: "DeliveryWorker | None" = None) -> None:
        super().__init__(session, name, session.outbox.later(name) if main else session.outbox.queue(name))
        self._destination: Destination | None = None
        self._last_taken: LastTaken = main._last_taken if main else LastTaken()
        self._policy = RetryPolicy(self._last_taken)
        self._may_postpone = main is None and name != STORE
        self._later: Worker | None = None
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
                receipt = self._send(destination, events)
                self._record(events, receipt)
                segments = self.queue.acknowledge(segments, receipt.handled)
                del events[: receipt.handled]
                self._sent_at = time.monotonic()
        if self._destination:
            self._destination.settle()
        if self._may_postpone and not self._later and not self.session.outbox.later(self.name).is_empty():
            self._later = DeliveryWorker(self.session, self.name, self).start(finishing=self.finishing.is_set())

    def end(self) -> None:
        self.rest()
        if self._later:
            self._later.finishing.set()
            self._later.join()

    def rest(self) -> None:
        destination, self._destination = self._destination, None
        if destination:
            with suppress(Exception):
                destination.close()

    def _send(self, destination: Destination, events: Sequence[bytes]) -> Receipt:
        if not self._may_postpone or ordering.run_id(events[0]):
            return self._policy.send(destination, events)
        try:
            return self._policy.send(destination, events, retry=False)
        except Doubtful:
            runless = [event for event in events if not ordering.run_id(event)]
            self._policy.postpone(runless, self.session.outbox.later(self.name))
            return self._policy.send(destination, events)

    def _record(self, events: Sequence[bytes], receipt: Receipt) -> None:
        refused = [(events[position], self.session.routes.explain(reason)) for position, reason in receipt.rejected]
        if refused:
            try:
                dead_letters.add(self.session.outbox, self.name, refused)
            except QueueFull:
                self.session.drop(self.session.outbox.dead(self.name), self.name, len(refused))
            if (reason := refused[0][1]) != self._last_refusal:
                log.warning("%s refused an event; see `runlink send --dead-letters`. %s", self.name, reason)
            self._last_refusal = reason
        self.succeeded()
        taken = receipt.handled - len(refused) - receipt.postponed
        self.session.delivered[self.name] = self.session.delivered.get(self.name, 0) + taken
        self.session.count("delivered", self.name, taken)
        self.session.count("dead_letters", self.name, len(refused))


class FanOutWorker(Worker):
    """Hands what is in one queue to the queues of several destinations, and runs workers for some or all of them."""

    def __init__(
        self, session: Session, name: str, queue: Queue, feeds: Sequence[str], workers: Sequence[Worker]
    ) -> None:
        super().__init__(session, name, queue)
        self._feeds = {destination: session.outbox.queue(destination) for destination in feeds}
        self._idle = list(workers)
        self._started: list[Worker] = []

    def step(self) -> None:
        try:
            self._spread()
        finally:  # On a full disk, delivery is what makes room.
            while self._idle:
                self._started.append(self._idle.pop().start(finishing=self.finishing.is_set()))

    def end(self) -> None:
        for worker in self._started:
            worker.finishing.set()
        for worker in self._started:
            worker.join()

    def _with_room(self) -> list[str]:
        return [name for name, queue in self._feeds.items() if queue.has_room()]

    def _spread(self) -> None:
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


class TransportWorker(Worker):
    """Waits until the transport's config can be read, which says whether it is one destination or several."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, TRANSPORT, session.outbox.queue(TRANSPORT))

    def step(self) -> None:
        names = list(self.session.routes.transports())
        members = [DeliveryWorker(self.session, name) for name in names]
        worker = (
            members[0] if names == [TRANSPORT] else FanOutWorker(self.session, TRANSPORT, self.queue, names, members)
        )
        worker.finishing = self.finishing
        worker.run()
        self.is_done = True
