"""The work that only one scheduler may do, since two would each close what the other had seen closed."""

import time
from typing import Any

from airflow.utils.net import get_hostname

from runlink.airflow.scheduler import metadata_db, relay_receiver
from runlink.airflow.scheduler.reconcile import Reconciler
from runlink.airflow.state.run_registry import RunRegistry
from runlink.core.settings import Settings
from runlink.delivery.outbox import Outbox
from runlink.delivery.queue import QueueFull

_REST_RATIO = 9
"""However many DAG runs are in progress, reconciling takes at most a tenth of the time."""
_OUTDATED_SECONDS = 600
_UPKEEP_SECONDS = 60


class Collector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ledger = RunRegistry(settings)
        self._inbox = relay_receiver.RelayReceiver(self._ledger, Outbox(settings.home, settings.outbox_limit))
        self._reconciler: Reconciler | None = None
        self._rested_at = self._presence_at = self._trim_at = 0.0

    def step(self, session: Any) -> bool:
        """Collect what workers sent, then reconcile. Returns whether more is waiting."""
        if time.monotonic() >= self._presence_at:
            self._presence_at = time.monotonic() + _UPKEEP_SECONDS
            relay_receiver.show_presence(session)
        try:
            return self._step(session)
        except (OSError, QueueFull):
            if time.monotonic() >= self._trim_at:
                self._trim_at = time.monotonic() + _UPKEEP_SECONDS
                relay_receiver.trim(session)
            raise

    def _step(self, session: Any) -> bool:
        lease = self._ledger.lease
        if metadata_db.leading_scheduler_host(session) not in (None, get_hostname()):  # type: ignore[no-untyped-call]
            self._stand_by()
            return False
        if not self._reconciler or not lease.is_held():
            self.resign()
            if not lease.acquire():
                return False
            self._ledger.standby_mark.unlink(missing_ok=True)
            self._reconciler = Reconciler(self._settings, self._ledger)
        lease.beat()
        # What workers have reported comes first, or the reconciler would take their tasks for killed.
        if self._inbox.collect(session) == relay_receiver.BATCH:
            return True
        if (began := time.monotonic()) >= self._rested_at:
            self._reconciler.step(session)
            self._rested_at = time.monotonic() + _REST_RATIO * (time.monotonic() - began)
        return False

    def resign(self) -> None:
        self._reconciler = None
        self._ledger.lease.release()

    def _stand_by(self) -> None:
        self.resign()
        mark = self._ledger.standby_mark
        if self._ledger.lease.has_live_holder():  # The leader shares this home.
            return
        if not mark.exists():
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        # Not at once: a restarted pod stands by until its former self is seen to be dead.
        elif time.time() - mark.stat().st_mtime > _OUTDATED_SECONDS:
            self._ledger.forget()
