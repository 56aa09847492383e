"""The work that only one scheduler may do, since two would each close what the other had seen closed."""

import time
from typing import Any

from runlink.airflow.scheduler import relay_receiver
from runlink.airflow.scheduler.reconcile import Reconciler
from runlink.airflow.state import leader
from runlink.airflow.state.run_registry import RunRegistry
from runlink.core.settings import Settings

_REST_RATIO = 9
"""However many DAG runs are in progress, reconciling takes at most a tenth of the time."""
_OUTDATED_SECONDS = 600
_UPKEEP_SECONDS = 60


class Collector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._registry = RunRegistry(settings)
        self._receiver = relay_receiver.RelayReceiver(settings)
        self._reconciler: Reconciler | None = None
        self._rested_at = self._upkeep_at = 0.0

    def step(self, session: Any) -> bool:
        """Collect what workers sent, then reconcile. Returns whether more is waiting."""
        is_leader = leader.is_on_this_host(session)
        if time.monotonic() >= self._upkeep_at:
            self._receiver.announce(session, replace_key=is_leader)
            relay_receiver.trim(session)
            self._upkeep_at = time.monotonic() + _UPKEEP_SECONDS
        lease = self._registry.lease
        if not is_leader:
            self._stand_by()
            return False
        if not self._reconciler or not lease.is_held():
            self.resign()
            if not lease.acquire():
                return False
            self._registry.standby_mark.unlink(missing_ok=True)
            self._reconciler = Reconciler(self._settings, self._registry)
        lease.beat()
        # What workers have reported comes first, or the reconciler would take their tasks for killed.
        if self._receiver.collect(session) == relay_receiver.AT_ONCE:
            return True
        if (began := time.monotonic()) >= self._rested_at:
            self._receiver.delete_stored(session)
            self._reconciler.step(session)
            self._rested_at = time.monotonic() + _REST_RATIO * (time.monotonic() - began)
        return False

    def resign(self) -> None:
        self._reconciler = None
        self._registry.lease.release()

    def _stand_by(self) -> None:
        self.resign()
        mark = self._registry.standby_mark
        if self._registry.lease.has_live_holder():  # The leader shares this home.
            return
        if not mark.exists():
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
        # Not at once: a restarted pod stands by until its former self is seen to be dead.
        elif time.time() - mark.stat().st_mtime > _OUTDATED_SECONDS:
            self._registry.forget()
