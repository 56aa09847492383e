"""Delivers an outbox: at least once, in order within a run, and to each destination on its own."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runlink.core.facets import Json
from runlink.core.settings import Settings
from runlink.delivery.emit import is_left_to_airflow
from runlink.delivery.lease import BEAT_SECONDS, Lease
from runlink.delivery.open_runs import close_abandoned
from runlink.delivery.outbox import Outbox, Status
from runlink.delivery.pruning import Pruner
from runlink.delivery.queue import QueueFull
from runlink.delivery.routes import STORE, Routes
from runlink.delivery.workers import POLL_SECONDS, FanOutWorker, Session

log = logging.getLogger(__name__)

_GAUGE_SECONDS = 10
_MOMENT = 2
_NEW = "the outbox"


class Sender:
    def __init__(self, settings: Settings, *, transport: Callable[[], Json] | None = None, stats: Any = None) -> None:
        """`transport` returns an OpenLineage transport config, used in place of the setting.

        It is called in the sender's threads, and again after each failure, so it may raise and credentials may change.
        `stats` is a client like StatsD's, with `incr` and `gauge`.
        """
        self._settings = settings
        self._outbox = Outbox(settings.home, settings.outbox_limit)
        self._routes = Routes(settings, transport)
        self.destinations = self._routes.reachable
        self._stats = stats
        self._pruner = Pruner(settings, self._outbox.new)
        self._stopping = threading.Event()
        self._deadline = float("inf")
        self._thread: threading.Thread | None = None

    def statuses(self) -> list[Status]:
        return self._outbox.statuses(self.destinations)

    def start(self) -> None:
        """Deliver in daemon threads until `stop`. Returns at once, and does nothing when already running.

        While another sender has the outbox, this one stands by. It outlives any failure of its own.
        """
        if not (self._thread and self._thread.is_alive()):
            self._stopping.clear()
            self._thread = threading.Thread(target=self._run, name="runlink-sender", daemon=True)
            self._thread.start()

    def stop(self, seconds: float = 5) -> None:
        """Deliver what is waiting for at most this long, then let go of the outbox."""
        self._deadline = time.monotonic() + seconds
        self._stopping.set()
        if self._thread:
            self._thread.join(seconds + 1)

    def drain(self, seconds: float, only: str | None = None) -> dict[str, int] | None:
        """Deliver what is waiting, once, to every destination or to one, and say how many events each took.

        If another sender keeps the outbox, give it a moment to do the work, and return None.
        """
        session = Session(self._outbox, self._routes, self._stats, time.monotonic() + seconds)
        names = [name for name in self.destinations if only in (None, name)]
        lease = Lease(self._outbox.folder)
        while not lease.acquire():
            if is_live := lease.has_live_holder():
                session.deadline = min(session.deadline, time.monotonic() + _MOMENT)
            waiting = (each.waiting and not (is_live and each.problem) for each in self._outbox.statuses(names))
            if time.monotonic() >= session.deadline or not any(waiting):
                return None
            time.sleep(POLL_SECONDS)
        try:
            self._close_abandoned()
            feeds = self._outbox.fed_destinations(self._routes.configured)
            FanOutWorker(session, _NEW, self._outbox.new, feeds, names).start(finishing=True).join()
            if only is None:  # A question that catches up does not wait for this.
                self._pruner.start_if_due()
        finally:
            deadline, session.deadline = session.deadline, 0
            lease.release()
        self._pruner.wait(deadline - time.monotonic())
        return dict(session.delivered)

    def _run(self) -> None:
        lease, warned = Lease(self._outbox.folder), False
        while True:
            try:
                if lease.acquire():
                    self._work(lease)
            except (OSError, RuntimeError) as error:
                if not warned:
                    log.warning("Runlink cannot deliver %s, and will keep trying: %s", self._outbox.folder, error)
                warned = True
            finally:
                lease.release()
            if self._stopping.wait(1):
                return

    def _work(self, lease: Lease) -> None:
        lease.beat()
        self._outbox.new.leave_note("destinations", " ".join(self._routes.configured))
        self._outbox.new.leave_note(STORE, _fingerprint(self._settings))
        session = Session(self._outbox, self._routes, self._stats)
        fan_out = FanOutWorker(session, _NEW, self._outbox.new, self._routes.configured, self.destinations)
        fan_out.start(finishing=self._stopping.is_set())
        try:
            gauge_at = 0.0
            while not self._stopping.wait(BEAT_SECONDS) and lease.is_held():
                lease.beat()
                if time.monotonic() >= gauge_at:
                    gauge_at = time.monotonic() + _GAUGE_SECONDS
                    self._close_abandoned()
                    self._report_backlog()
                    self._pruner.start_if_due()
        finally:
            session.deadline = self._deadline if self._stopping.is_set() else 0
            fan_out.finishing.set()
            fan_out.join()

    def _close_abandoned(self) -> None:
        with suppress(OSError, QueueFull):  # Delivery is what makes room.
            close_abandoned(self._outbox)

    def _report_backlog(self) -> None:
        for name in {*self._routes.configured, *self._outbox.destinations()} if self._stats else ():
            if name.partition(".")[0] in self._routes.configured:
                with suppress(Exception):  # A failure to publish a figure must not stop the sender.
                    backlog = self._outbox.backlog(name)
                    self._stats.gauge(f"runlink.{name}.backlog", backlog.events)
                    self._stats.gauge(f"runlink.{name}.backlog_age", backlog.age)


def catch_up(settings: Settings, seconds: float = 5) -> None:
    """Bring the store up to date with the outbox, so that an answer includes the latest runs. Never raises."""
    outbox = Outbox(settings.home)
    try:
        if settings.store == "none" or not outbox.is_waiting(STORE) or is_left_to_airflow():
            return
        if outbox.new.note(STORE) not in (None, _fingerprint(settings)):
            log.warning("The outbox was last delivered to another store, so its events are not in this answer.")
            return
        started = time.monotonic()
        Sender(settings).drain(seconds, only=STORE)
        if outbox.backlog(STORE).age > time.monotonic() - started:
            log.warning("Some events are still in the outbox, and not in this answer. See `runlink doctor`.")
    except OSError as error:
        log.warning("Events in the outbox are not in this answer: %s", error)


def _fingerprint(settings: Settings) -> str:
    """Tells stores apart, leaving out credentials, and where a shared `home` is mounted."""
    place = settings.store.replace(str(settings.home), "").rpartition("@")[2].partition("?")[0]
    return hashlib.sha256(place.encode()).hexdigest()
