"""Stores a long stream of events with the help of a second process, as reading them takes longer than writing."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Any, TypeVar

from runlink.store.database import Store
from runlink.store.dataset_cache import renew_cache
from runlink.store.errors import StoreError
from runlink.store.ingest import Report, ingest

_T = TypeVar("_T")


def load(url: str, batches: Iterator[tuple[_T, list[bytes]]]) -> Iterator[tuple[_T, Report]]:
    """Every other batch goes to the second process. The reports come in order."""
    helper = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start_helper)
    helper.submit(int)  # Forks now, since a connection to the store must not pass to another process.
    waiting: list[tuple[_T, Future[Report]]] = []
    with helper, Store(url) as store:
        try:
            for label, events in batches:
                if other := next(batches, None):
                    waiting.append((other[0], helper.submit(_ingest_into, url, other[1])))
                report = ingest(store, events, live=False)
                if len(waiting) > (1 if other else 0):  # It keeps the newest to work on.
                    earlier, future = waiting.pop(0)
                    yield earlier, future.result()
                yield label, report
            yield from ((label, future.result()) for label, future in waiting)
        except BrokenExecutor:
            raise StoreError("A process that stored events was killed. Load them again; nothing will double.") from None
        helper.shutdown()
        renew_cache(store)


def _ingest_into(url: str, events: list[bytes]) -> Report:
    with Store(url) as store:
        return ingest(store, events, live=False)


def _start_helper() -> None:
    def end_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports it.
    threading.Thread(target=end_with, args=[multiprocessing.parent_process()], daemon=True).start()
