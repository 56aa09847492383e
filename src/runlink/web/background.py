"""Health, deadlines and coverage look at everything, which takes seconds in a large store. No page waits for that."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from threading import Lock, Thread
from typing import Any, Generic, NamedTuple, TypeVar

from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.lineage.history import History
from runlink.store.reads.listings import Listings
from runlink.store.reads.visibility import Rights

_T = TypeVar("_T")
_SLOW = 0.25
"""In seconds of CPU time, so that a small store on a busy machine still gets an answer of the moment."""
_REST = 10
"""A slow answer is kept for this many times as long as it took, so that these cannot keep a server busy."""
_LARGE_STORE = 5000
"""In datasets. Below that, a request waits a while for an answer that is not known to be slow."""
_WAIT_SECONDS = 5
_RARELY_SECONDS = 300
_MOST_KEPT = 64


class Kept(NamedTuple, Generic[_T]):
    answer: _T
    at: datetime
    keep_until: float
    """Zero for a quick one."""
    is_updating: bool = False


@dataclass
class _Slot:
    lock: Lock = field(default_factory=Lock)
    last: Kept[Any] | None = None
    running: Future[Kept[Any]] | None = None

    def collect(self) -> Kept[Any] | None:
        if self.running and self.running.done():
            ended, self.running = self.running, None
            self.last = ended.result()
        return self.last and self.last._replace(is_updating=self.running is not None)


class BackgroundAnswers:
    """Viewers with equal rights share an answer, which is worked out with those rights."""

    def __init__(self, history_for: Callable[[Rights | None], AbstractContextManager[History]]) -> None:
        self._history_for = history_for
        self._slot = lru_cache(_MOST_KEPT)(lambda question, rights: _Slot())

    def latest(self, question: Callable[[History], _T], history: History, *, rarely: bool = False) -> Kept[_T] | None:
        """None until the first answer is ready. Slow work holds other pages up, so a side issue renews it `rarely`."""
        rights = history.visibility.rights
        slot = self._slot(question, rights)
        with slot.lock:
            keep_until = last.keep_until if (last := slot.collect()) else 0
            if not slot.running and (not keep_until or time.monotonic() >= keep_until + rarely * _RARELY_SECONDS):
                is_slow = keep_until or Listings(history.connection).page(Dataset, None, 0)[1] > _LARGE_STORE
                slot.running = Future()
                asked = question, rights, slot.running
                Thread(target=self._answer, args=asked, name="runlink-background", daemon=True).start()
                wait([slot.running], 0 if is_slow else _WAIT_SECONDS)
            return slot.collect()

    def _answer(self, question: Callable[[History], _T], rights: Rights | None, result: Future[Kept[_T]]) -> None:
        at, began, cpu = now(), time.monotonic(), time.thread_time()
        try:
            with self._history_for(rights) as history:
                answer = question(history)
        except Exception as error:  # noqa: BLE001 - the request that collects the result raises it.
            result.set_exception(error)
        else:
            is_slow = time.thread_time() - cpu > _SLOW
            result.set_result(Kept(answer, at, began + (time.monotonic() - began) * _REST if is_slow else 0))
