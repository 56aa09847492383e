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

from runlink.delivery import dead_letters
from runlink.delivery.destinations.base import Destination, Receipt
from runlink.delivery.metrics import Metrics
from runlink.delivery.outbox import Outbox
from runlink.delivery.queue import Backlog, Queue, QueueFull
from runlink.delivery.retry_policy import RetryPolicy
from runlink.delivery.routes import TRANSPORT, Routes

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30
_TIDY_SECONDS = 60
_IDLE_SECONDS = 30
_LAST_TRIES = 3


@dataclass
class Shift:
    """What the lanes share, for as long as their sender holds the outbox."""

    outbox: Outbox
    routes: Routes
    metrics: Metrics
    deadline: float = float("inf")
    """By `time.monotonic`."""
    delivered: dict[str, int] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    def count(self, name: str, destination: str, amount: int = 1) -> None:
        if amount:
            self.metrics.count(name, destination, amount)

    def drop(self, queue: Queue, destination: str, events: int) -> None:
        if not queue.dropped():
            log.error("Runlink is dropping events for %s: %s is at its size limit.", destination, queue.folder)
        queue.leave_note("dropped", str(queue.dropped() + events))
        self.count("dropped", destination, events)


class Worker(ABC):
    """Repeats a step, and backs off while it fails. Once told to finish, it ends with its next step."""

    def __init__(self, shift: Shift, name: str, queue: Queue) -> None:
        self.shift, self.name, self.queue = shift, name, queue
        self.finishing = threading.Event()
        self.is_done = False
        self._failures = 0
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
        self._thread.join(min(max(0, self.shift.deadline - time.monotonic()), threading.TIMEOUT_MAX))

    def run(self) -> None:
        while time.monotonic() < self.shift.deadline:
            is_last = self.finishing.is_set()
            try:
                self._tidy()
                self.step()
            except (Exception, SystemExit) as error:  # noqa: BLE001 - Whatever a transport does, the lane lives.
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
        if self._failures or self.name not in self.shift.delivered:
            self.queue.leave_note("problem", None)
        self._failures = 0
        self.shift.problems.pop(self.name, None)

    def _back_off(self, error: BaseException) -> bool:
        """Whether to try again. A lane that is finishing does so only a few times, for a backend that answers."""
        problem = self.shift.routes.explain(error)
        self._failures += 1
        if problem != self.shift.problems.get(self.name) or self._failures % 20 == 0:
            log.warning("Runlink could not deliver to %s, and keeps the events. %s", self.name, problem)
            self.queue.leave_note("problem", problem)
        self.shift.problems[self.name] = problem
        self.shift.count("failures", self.name)
        self.rest()
        backoff = min(FIRST_BACKOFF * 2 ** min(self._failures - 1, 20), LONGEST_BACKOFF) * random.uniform(0.75, 1)
        asked = getattr(error, "retry_after", None)
        if asked is None:
            was_finishing = self.finishing.is_set()
            self.finishing.wait(backoff)
            return not was_finishing
        resume = time.monotonic() + max(asked, backoff)
        if self.finishing.wait(max(asked, backoff)) and (resume > self.shift.deadline or self._failures > _LAST_TRIES):
            return False
        time.sleep(max(0, resume - time.monotonic()))
        return True

    def _tidy(self) -> None:
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_SECONDS
            self.queue.tidy()


class DeliveryWorker(Worker):
    def __init__(self, shift: Shift, name: str) -> None:
        super().__init__(shift, name, shift.outbox.queue(name))
        self._destination: Destination | None = None
        self._courier = RetryPolicy()
        self._sent_at = 0.0

    def step(self) -> None:
        if time.monotonic() - self._sent_at > _IDLE_SECONDS:
            self.rest()  # The next connection picks up rotated credentials, or a store that was replaced.
        # The courier needs other events at hand to judge one that fails.
        for events, segments in self.queue.parcels(min_events=100):
            self._destination = destination = self._destination or self.shift.routes.connect(self.name)
            while events:
                if time.monotonic() >= self.shift.deadline:
                    return
                receipt = self._courier.send(destination, events)
                self._record(events, receipt)
                segments = self.queue.acknowledge(segments, receipt.handled)
                del events[: receipt.handled]
                self._sent_at = time.monotonic()
        if self._destination:
            self._destination.settle()

    def rest(self) -> None:
        destination, self._destination = self._destination, None
        if destination:
            with suppress(Exception):
                destination.close()

    def _record(self, events: Sequence[bytes], receipt: Receipt) -> None:
        refused = [(events[position], self.shift.routes.explain(reason)) for position, reason in receipt.rejected]
        if refused:
            try:
                dead_letters.bury(self.shift.outbox, self.name, refused)
            except QueueFull:
                self.shift.drop(self.shift.outbox.dead(self.name), self.name, len(refused))
            log.warning("%s refused an event; see `runlink send --dead-letters`. %s", self.name, refused[0][1])
        self.succeeded()
        taken = receipt.handled - len(refused)
        self.shift.delivered[self.name] = self.shift.delivered.get(self.name, 0) + taken
        self.shift.count("delivered", self.name, taken)
        self.shift.count("dead_letters", self.name, len(refused))


class FanOutWorker(Worker):
    """Hands what is in one queue to the queues of several destinations, and runs lanes for some or all of them."""

    def __init__(self, shift: Shift, name: str, queue: Queue, feeds: Sequence[str], lanes: Sequence[Worker]) -> None:
        super().__init__(shift, name, queue)
        self._feeds = {destination: shift.outbox.queue(destination) for destination in feeds}
        self._idle = list(lanes)
        self._started: list[Worker] = []

    def step(self) -> None:
        try:
            self._spread()
        finally:  # On a full disk, delivery is what makes room.
            while self._idle:
                self._started.append(self._idle.pop().start(finishing=self.finishing.is_set()))

    def end(self) -> None:
        for lane in self._started:
            lane.finishing.set()
        for lane in self._started:
            lane.join()

    def _with_room(self) -> list[str]:
        return [name for name, queue in self._feeds.items() if queue.has_room()]

    def _spread(self) -> None:
        """A full queue misses events only when another can take them. Otherwise they wait here."""
        waiting = self.queue.segments() if self._with_room() else []
        for start in range(0, len(waiting), 1000):
            segments = waiting[start : start + 1000]
            with_room = self._with_room()
            if not with_room or time.monotonic() >= self.shift.deadline:
                return
            for name, queue in self._feeds.items():
                if name in with_room:
                    queue.adopt(self.queue, segments)
                else:
                    self.shift.drop(queue, name, Backlog.of(segments).events)
            self.queue.acknowledge(segments)
            self.succeeded()


class TransportWorker(Worker):
    """Waits until the transport's config can be read, which says whether it is one destination or several."""

    def __init__(self, shift: Shift) -> None:
        super().__init__(shift, TRANSPORT, shift.outbox.queue(TRANSPORT))

    def step(self) -> None:
        names = list(self.shift.routes.transports())
        members = [DeliveryWorker(self.shift, name) for name in names]
        lane = members[0] if names == [TRANSPORT] else FanOutWorker(self.shift, TRANSPORT, self.queue, names, members)
        lane.finishing = self.finishing
        self.shift.problems.pop(TRANSPORT, None)
        lane.run()
        self.is_done = True
