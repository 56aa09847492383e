"""The one call by which every producer hands over its events.

Outside Airflow, a process that emitted delivers the outbox as it exits, unless a sender is alive. A task must not: its
worker may be about to vanish, along with any store that it started. So the listener sets
RUNLINK_OUTBOX_COLLECTED=1 in a task, and its child processes inherit that.
"""

import atexit
import logging
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.settings import load_settings
from runlink.delivery.open_runs import OPEN_RUNS, note_open_runs
from runlink.delivery.outbox import Outbox

log = logging.getLogger(__name__)

COLLECTED = "RUNLINK_OUTBOX_COLLECTED"
EXIT_SECONDS = 10

_used: Outbox | None = None


def emit(events: Sequence[Json]) -> None:
    """Append events to the outbox, durably and as one unit. Never raises, and never waits for a network."""
    global _used
    try:
        settings = load_settings()
        if events and not settings.disabled:
            _used = Outbox(settings.home, settings.outbox_limit)
            _used.append(events)
            if folder := os.environ.get(OPEN_RUNS):
                note_open_runs(Path(folder), events)
            elif not is_left_to_airflow():
                note_open_runs(_used.open_runs, events)
    except Exception as error:  # noqa: BLE001 - The caller is someone's pipeline.
        log.warning("Runlink could not record %d events: %s", len(events), error)


def is_left_to_airflow() -> bool:
    return bool(os.environ.get(COLLECTED))


@atexit.register
def _deliver_at_exit() -> None:
    if _used is None or is_left_to_airflow() or _used.has_live_sender():
        return
    import subprocess

    # A child can be stopped wherever it hangs, and may start threads, which an exiting interpreter may not.
    command = [sys.executable, "-P", "-m", "runlink.delivery.commands", str(time.time() + EXIT_SECONDS - 1)]
    try:
        # A test suite points `home` at one scratch folder after another, and wants none of them delivered.
        if Outbox(load_settings().home).folder == _used.folder and _used.folder.is_dir():
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, timeout=EXIT_SECONDS, check=True)
    except (OSError, RunlinkError, subprocess.SubprocessError):
        log.warning("Runlink left events in %s. The next run delivers them, or `runlink send`.", _used.folder)
