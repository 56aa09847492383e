"""Health and coverage look at everything, which takes seconds in a large store. Their pages do not wait for that."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import datetime
from threading import Lock, Thread
from typing import Generic, TypeVar

from runlink.core.times import now
from runlink.lineage.history import History, read_history
from runlink.web.backend import Backend

_T = TypeVar("_T")
_SLOW = 0.25
"""In seconds of CPU time, so that a small store on a busy machine still gets an answer of the moment."""
_REST = 10
"""A slow survey is kept for this many times as long as it took, so that surveys cannot keep a server busy."""


@dataclass
class BackgroundAnswer(Generic[_T]):
    answer: _T
    at: datetime
    keep_until: float
    """Zero for a quick one."""


class BackgroundAnswers(Generic[_T]):
    """All viewers share its answer, which is worked out with the right to read every DAG."""

    def __init__(self, question: Callable[[History], _T], patience: float) -> None:
        self._question = question
        self._patience = patience
        self._lock = Lock()
        self._last: BackgroundAnswer[_T] | None = None
        self._running: Future[BackgroundAnswer[_T]] | None = None

    def latest(self, backend: Backend) -> tuple[BackgroundAnswer[_T] | None, bool]:
        """The last survey, and whether a newer one is on its way."""
        with self._lock:
            self._collect()
            keep_until = self._last.keep_until if self._last else 0
            if self._running is None and time.monotonic() >= keep_until:
                self._running = Future()
                Thread(target=self._survey, args=(backend, self._running), name="runlink-survey", daemon=True).start()
                wait([self._running], 0 if keep_until else self._patience)
                self._collect()
            return self._last, self._running is not None

    def _collect(self) -> None:
        if self._running and self._running.done():
            ended, self._running = self._running, None
            self._last = ended.result()

    def _survey(self, backend: Backend, result: Future[BackgroundAnswer[_T]]) -> None:
        at, began, cpu = now(), time.monotonic(), time.thread_time()
        try:
            with read_history(backend.store(), backend.settings) as history:
                answer = self._question(history)
        except Exception as error:  # noqa: BLE001 - the request that collects the result raises it.
            result.set_exception(error)
        else:
            is_slow = time.thread_time() - cpu > _SLOW
            result.set_result(
                BackgroundAnswer(answer, at, began + (time.monotonic() - began) * _REST if is_slow else 0)
            )
