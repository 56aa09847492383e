"""Coverage reads the whole graph, which takes seconds on a large one. Its page does not wait for that."""

import time
from concurrent.futures import Future, wait
from datetime import datetime
from threading import Lock, Thread
from typing import NamedTuple

from runlink.answers.coverage import Coverage, coverage
from runlink.answers.history import read_history
from runlink.core.times import now
from runlink.web.dependencies import Backend

_PATIENCE = 0.2
_REST = 20
"""A slow survey is kept for this many times as long as it took, so that surveys cannot keep a server busy."""


class Survey(NamedTuple):
    answer: Coverage
    at: datetime
    keep_until: float


class Surveyor:
    def __init__(self) -> None:
        self._lock = Lock()
        self._last: Survey | None = None
        self._running: Future[Survey] | None = None

    def latest(self, backend: Backend) -> tuple[Survey | None, bool]:
        """The last survey, and whether a newer one is on its way. Coverage holds no runs, so viewers share it."""
        with self._lock:
            self._collect()
            if self._running is None and (self._last is None or time.monotonic() >= self._last.keep_until):
                self._running = Future()
                Thread(target=_survey, args=(backend, self._running), name="runlink-coverage", daemon=True).start()
                wait([self._running], _PATIENCE)
                self._collect()
            return self._last, self._running is not None

    def _collect(self) -> None:
        if self._running and self._running.done():
            ended, self._running = self._running, None
            self._last = ended.result()


def _survey(backend: Backend, result: Future[Survey]) -> None:
    at, began = now(), time.monotonic()
    try:
        with read_history(backend.store(), backend.settings) as history:
            answer = coverage(history)
    except Exception as error:  # noqa: BLE001 - the request that collects the result raises it.
        result.set_exception(error)
    else:
        took = time.monotonic() - began
        result.set_result(Survey(answer, at, began + took * _REST if took > _PATIENCE else 0))
