"""Delivery from a machine whose disk may go when the command ends, such as a pod. No next run would find its outbox."""

import base64
import gzip
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from runlink.core.context import current_run
from runlink.core.settings import Settings
from runlink.delivery.emit import is_left_to_airflow
from runlink.delivery.outbox import Outbox
from runlink.delivery.sender import Sender

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60
_MARK = "runlink-events:"
_LINE = 4000
"""Container runtimes split lines of 16 KB."""
_RECOVERY = f"grep -oE '{_MARK}[A-Za-z0-9+/=]+' task.log | cut -d: -f2 | base64 -d | gunzip | runlink ingest -"


@contextmanager
def delivering(settings: Settings, is_interrupted: Callable[[], bool]) -> Iterator[None]:
    """Deliver while the block runs, and for a while after it. What is then left goes to the log, which is kept."""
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
