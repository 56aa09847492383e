"""How a process that will not stay gets its events delivered. Run as a module, it is `deliver_at_exit`."""

import base64
import gzip
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from runlink.core.context import current_run
from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.settings import Settings, load_settings
from runlink.delivery.emit import is_left_to_airflow
from runlink.delivery.outbox import Outbox
from runlink.delivery.routes import STORE
from runlink.delivery.sender import Sender

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60
_BATCH = 1000
_STORE_SECONDS = 300
_MARK = "runlink-events:"
_LINE = 4000
"""Container runtimes split lines of 16 KB."""
_RECOVERY = f"grep -oE '{_MARK}[A-Za-z0-9+/=]+' task.log | cut -d: -f2 | base64 -d | gunzip | runlink ingest -"


def deliver_now(events: Iterable[Json], settings: Settings) -> int:
    """For a command that exists to store events, so it waits, and fails when it cannot. Returns how many there were."""
    if settings.disabled:
        raise RunlinkError("Runlink is disabled. Unset `disabled`, or use --print.")
    outbox, count, remaining = Outbox(settings.home, settings.outbox_limit), 0, iter(events)
    try:
        while batch := list(islice(remaining, _BATCH)):
            outbox.append(batch)
            count += len(batch)
        if is_left_to_airflow():
            return count
        deadline = time.monotonic() + _STORE_SECONDS / 10
        if Sender(settings).drain(_STORE_SECONDS) is None:  # Another sender has the outbox.
            while outbox.is_waiting(STORE) and time.monotonic() < deadline:
                time.sleep(0.1)
    except OSError as error:
        raise RunlinkError(f"Cannot write events under {settings.home}: {error.strerror}.") from None
    if settings.store != "none" and outbox.is_waiting(STORE):
        raise RunlinkError("The store has not taken the events. They wait in the outbox: `runlink send` tries again.")
    return count


@contextmanager
def delivering(settings: Settings, is_interrupted: Callable[[], bool]) -> Iterator[None]:
    """For a machine whose disk may go when the command ends, such as a pod. No next run would find its outbox.

    Deliver while the block runs, and for a while after it. What is then left goes to the log, which is kept.
    """
    outbox, sender = Outbox(settings.home), Sender(settings)

    def behind() -> list[str]:
        with suppress(OSError):
            return [each.destination for each in sender.statuses() if each.waiting]
        return []

    is_elsewhere = not is_left_to_airflow() and (current_run() or "KUBERNETES_SERVICE_HOST" in os.environ)
    # Events of an earlier run show that the disk lasts.
    if settings.disabled or not is_elsewhere or outbox.has_live_sender() or behind():
        yield
        return
    sender.start()
    try:
        yield
    finally:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while behind() and time.monotonic() < deadline and not is_interrupted():
            time.sleep(0.1)
        sender.stop(2)
        with suppress(OSError):
            _print(list(dict.fromkeys(event for name in behind() for event in outbox.waiting(name))))


def _print(events: list[bytes]) -> None:
    if events:
        log.warning("Runlink could not deliver %d events, which follow. To store them: %s", len(events), _RECOVERY)
        text = base64.b64encode(gzip.compress(b"\n".join(events))).decode()
        sys.stderr.writelines(f"{_MARK}{text[at : at + _LINE]}\n" for at in range(0, len(text), _LINE))


def deliver_at_exit(deadline: float) -> bool:
    """For a producer that is exiting. Returns whether events are left."""
    sender, started = Sender(load_settings()), time.time()
    with suppress(OSError):
        sender.drain(deadline - started)
        # Newer events are those of other producers, which deliver their own.
        return any(each.waiting and each.oldest_seconds >= int(time.time() - started) for each in sender.statuses())
    return True


if __name__ == "__main__":
    # Nothing is left to save, and a transport's own exit handler may wait for a dead backend.
    os._exit(deliver_at_exit(float(sys.argv[1])))
