"""Health and coverage look at everything, which takes seconds in a large store. Their pages do not wait for that."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from threading import Lock, Thread
from typing import Generic, TypeVar

from runlink.core.times import now
from runlink.lineage.history import History, read_history
from runlink.store.reads.visibility import Rights
from runlink.web.backend import Backend

_T = TypeVar("_T")
_SLOW = 0.25
"""In seconds of CPU time, so that a small store on a busy machine still gets an answer of the moment."""
_REST = 10
"""A slow answer is kept for this many times as long as it took, so that these cannot keep a server busy."""
_MOST_KEPT = 16


@dataclass
class BackgroundAnswer(Generic[_T]):
    answer: _T
    at: datetime
    keep_until: float
    """Zero for a quick one."""


class _Slot(Generic[_T]):
    def __init__(self) -> None:
        self.lock = Lock()
        self.last: BackgroundAnswer[_T] | None = None
        self.running: Future[BackgroundAnswer[_T]] | None = None

    def collect(self) -> None:
        if self.running and self.running.done():
            ended, self.running = self.running, None
            self.last = ended.result()


class BackgroundAnswers(Generic[_T]):
    """Viewers with equal rights share an answer, which is worked out with those rights."""

    def __init__(self, question: Callable[[History], _T], patience: float) -> None:
        self._question = question
        self._patience = patience
        self._slot_for: Callable[[Rights | None], _Slot[_T]] = lru_cache(_MOST_KEPT)(lambda _: _Slot())

    def latest(self, backend: Backend, rights: Rights | None) -> tuple[BackgroundAnswer[_T] | None, bool]:
        """The last answer, and whether a newer one is on its way."""
        slot = self._slot_for(rights)
        with slot.lock:
            slot.collect()
            keep_until = slot.last.keep_until if slot.last else 0
            if slot.running is None and time.monotonic() >= keep_until:
                slot.running = Future()
                asked = backend, rights, slot.running
                Thread(target=self._answer, args=asked, name="runlink-background", daemon=True).start()
                wait([slot.running], 0 if keep_until else self._patience)
                slot.collect()
            return slot.last, slot.running is not None

    def _answer(self, backend: Backend, rights: Rights | None, result: Future[BackgroundAnswer[_T]]) -> None:
        at, began, cpu = now(), time.monotonic(), time.thread_time()
        try:
            with read_history(backend.store(), backend.settings, rights) as history:
                answer = self._question(history)
        except Exception as error:  # noqa: BLE001 - the request that collects the result raises it.
            result.set_exception(error)
        else:
            is_slow = time.thread_time() - cpu > _SLOW
            result.set_result(
                BackgroundAnswer(answer, at, began + (time.monotonic() - began) * _REST if is_slow else 0)
            )
