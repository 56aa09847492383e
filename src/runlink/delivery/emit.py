"""The one call by which every producer hands over its events.

Outside Airflow, a process that emitted delivers the outbox as it exits, unless a sender is alive. A task must not: its
worker may be about to vanish, along with any store that it started. So Airflow's processes call `leave_to_airflow()`.
It sets RUNLINK_OUTBOX_COLLECTED=1, which their child processes inherit.
"""

import atexit
import logging
import os
import sys
from collections.abc import Sequence

import msgspec

from runlink.core.facets import Json
from runlink.core.settings import Settings, load_settings
from runlink.delivery.outbox import Outbox

log = logging.getLogger(__name__)

COLLECTED = "RUNLINK_OUTBOX_COLLECTED"
EXIT_SECONDS = 10

_emitted_with: Settings | None = None


def emit(events: Sequence[Json]) -> None:
    """Append events to the outbox, durably and as one unit. Never raises, and never waits for a network."""
    global _emitted_with
    try:
        settings = load_settings()
        if events and not settings.disabled:
            _emitted_with = settings
            Outbox(settings.home, settings.outbox_limit).append(events)
    except Exception as error:  # noqa: BLE001 - The caller is someone's pipeline.
        log.warning("Runlink could not record %d events: %s", len(events), error)


def leave_to_airflow() -> None:
    """Stop this process and its children from delivering the outbox on their own."""
    os.environ[COLLECTED] = "1"


def is_left_to_airflow() -> bool:
    return bool(os.environ.get(COLLECTED))


@atexit.register
def _deliver_at_exit() -> None:
    settings = _emitted_with
    if settings is None or is_left_to_airflow():
        return
    outbox = Outbox(settings.home)
    if not os.path.isdir(outbox.folder) or outbox.has_live_sender():  # noqa: PTH112
        return
    import subprocess

    # A child can be stopped wherever it hangs, and may start threads, which an exiting interpreter may not.
    command = [sys.executable, "-P", "-m", "runlink.delivery.at_exit"]
    try:
        subprocess.run(command, input=msgspec.json.encode(settings, enc_hook=str), stdout=2, timeout=EXIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        log.warning("Runlink left events in its outbox (%s). `runlink send` delivers them.", type(error).__name__)
