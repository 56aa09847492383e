"""With `keep_days`, a sender runs `runlink prune` once a day, in a process of its own, so that delivery goes on."""

import logging
import sys
import threading
import time
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

from runlink.core.settings import Settings
from runlink.delivery.queue import Queue

log = logging.getLogger(__name__)

PRUNING_PROBLEM = "pruning"
_STARTED = "pruned"
_EVERY_SECONDS = 86_400
_RETRY_SECONDS = 3600
_COMMAND = [sys.executable, "-P", "-c", "from runlink.cli.main import main; main()", "prune", "--keep-days"]


class Pruner:
    def __init__(self, settings: Settings, notes: Queue) -> None:
        self._days = settings.keep_days
        self._notes = notes
        self._thread: threading.Thread | None = None
        self._not_before = 0.0
        """For a full disk, which takes no note."""

    def start_if_due(self) -> None:
        if not self._days or time.time() < self._not_before or (self._thread and self._thread.is_alive()):
            return
        days, _, started = (self._notes.note(_STARTED) or "").partition(" ")
        pause = _RETRY_SECONDS if self._notes.note(PRUNING_PROBLEM) else _EVERY_SECONDS
        if days == str(self._days) and started.isdecimal() and time.time() < int(started) + pause:
            return
        self._not_before = time.time() + _RETRY_SECONDS
        self._notes.leave_note(_STARTED, f"{self._days} {time.time():.0f}")
        with suppress(OSError):  # It is tried again later.
            process = Popen([*_COMMAND, str(self._days)], stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE, text=True)
            self._thread = threading.Thread(target=self._watch, args=[process], name="runlink-prune", daemon=True)
            self._thread.start()

    def wait(self, seconds: float) -> None:
        """After that, it goes on by itself."""
        if self._thread:
            self._thread.join(min(max(0, seconds), threading.TIMEOUT_MAX))

    def _watch(self, process: Popen[str]) -> None:
        said = process.communicate()[1].strip().rpartition("\n")[2]
        problem = (said or "It was killed.") if process.returncode else None
        self._notes.leave_note(PRUNING_PROBLEM, problem)
        if problem:
            log.warning("Runlink could not prune, and tries again in an hour. %s", problem)
