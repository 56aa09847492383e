"""The process that a scheduler keeps beside it. It delivers the outbox, collects events, reconciles and alerts.

A process, not a thread: it must not slow the scheduler's loop, nor be copied into each task that the scheduler forks.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from setproctitle import setproctitle

from runlink.airflow._compat import internals
from runlink.airflow.scheduler.transport import transport_source
from runlink.airflow.state.errors import Boundary
from runlink.core.errors import RunlinkError
from runlink.core.redaction import add_masker
from runlink.core.settings import AIRFLOWS_STORE, Settings, load_settings
from runlink.delivery.sender import Sender

log = logging.getLogger(__name__)

_STEP_SECONDS = 1
_LONGEST_PAUSE = 60
_STOP_SECONDS = 5


def keep_alive() -> Callable[[], None]:
    """Start the sidecar, and again whenever it dies. Returns the function that stops it."""
    stopping = threading.Event()
    # A fork is ready at once and shares the scheduler's memory, but is safe only before the scheduler's work begins.
    process = _start("fork" if sys.platform == "linux" else "spawn")

    def restart_when_dead() -> None:
        nonlocal process
        pause = _STEP_SECONDS
        while True:
            began = time.monotonic()
            process.join()
            pause = _STEP_SECONDS if time.monotonic() - began > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
            if stopping.wait(pause):
                return
            log.warning("Runlink's sender ended with code %s, and is being started again.", process.exitcode)
            process = _start("spawn")

    def stop() -> None:
        stopping.set()
        process.terminate()
        process.join(_STOP_SECONDS + 1)
        process.kill()

    threading.Thread(target=restart_when_dead, name="runlink-keeper", daemon=True).start()
    return stop


def _start(method: str) -> Any:
    context: Any = multiprocessing.get_context(method)
    process = context.Process(target=_serve, args=[os.getpid()], name="runlink", daemon=True)
    process.start()
    return process


def _serve(scheduler: int) -> None:
    gc.freeze()  # A collection here would touch, and so copy, all the memory that is shared with the scheduler.
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    if sys.platform == "linux":
        setproctitle("airflow scheduler -- runlink")
    add_masker(internals.mask)
    settings = load_settings()
    if settings.store.startswith(AIRFLOWS_STORE):
        from runlink.airflow.scheduler.store_setup import set_up_until_done

        threading.Thread(target=set_up_until_done, args=[settings], name="runlink-store", daemon=True).start()
    stats = None
    with Boundary("Runlink publishes no metrics."):
        stats = internals.start_stats()
    sender = Sender(settings, transport=transport_source(settings), stats=stats)
    sender.start()
    threading.Thread(target=_alert, args=[settings, stopping], name="runlink-alerts", daemon=True).start()

    def is_wanted() -> bool:
        return os.getppid() == scheduler and not stopping.is_set()

    with Boundary("Runlink only delivers events. `runlink doctor` says what is lost."):
        _collect(settings, is_wanted)
    while is_wanted():
        time.sleep(_STEP_SECONDS)
    sender.stop(_STOP_SECONDS - _STEP_SECONDS)


def _alert(settings: Settings, stopping: threading.Event) -> None:
    # The scheduler imports this module, and should not pay for the store and the questions.
    from runlink.alerts.schedule import PAUSE_SECONDS, Passes

    passes, boundary = Passes(settings, _password_of), Boundary("Runlink cannot send alerts for now.")
    pause = PAUSE_SECONDS
    while not stopping.wait(pause):
        with boundary:
            pause = passes.step()


def _password_of(conn_id: str) -> str:
    from airflow.exceptions import AirflowNotFoundException  # type: ignore[attr-defined]

    from runlink.airflow._compat.models import Connection

    try:
        return str(Connection.get_connection_from_secrets(conn_id).password or "")
    except AirflowNotFoundException:
        raise RunlinkError(f"Airflow has no connection {conn_id!r}.") from None


def _collect(settings: Settings, is_wanted: Callable[[], bool]) -> None:
    # Imported here, so that the sender works on an Airflow whose models have moved.
    from runlink.airflow._compat.models import create_session
    from runlink.airflow.scheduler.collector import Collector

    collector, boundary = Collector(settings), Boundary("Runlink cannot reconcile with Airflow's database for now.")
    while is_wanted():
        busy = False
        with boundary, create_session() as session:
            busy = collector.step(session)
        if not busy:
            time.sleep(_STEP_SECONDS)
    collector.resign()
