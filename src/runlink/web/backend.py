"""The store behind an app, and what a route asks for to reach it: `history: CurrentHistory`."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.delivery.sender import catch_up
from runlink.lineage.history import History, read_history
from runlink.store.database import Store, StoreError
from runlink.store.dataset_cache import renew_cache
from runlink.store.reads.visibility import Rights
from runlink.web.access import Viewer
from runlink.web.background import BackgroundAnswers

log = logging.getLogger(__name__)

# Together fewer than the database pool's connections, so that no thread waits for one that a queued request holds.
_READERS = 8
_WRITERS = 2
_RENEWAL_SECONDS = 2
"""Long enough that a backlog, sent in many requests, does not make each entry at every one."""


class Backend:
    """It opens on first use, so that a database that is down cannot stop Airflow starting."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.readers = asyncio.Semaphore(_READERS)
        self.writers = asyncio.Semaphore(_WRITERS)
        self.background = BackgroundAnswers(self.history)
        self._store: Store | None = None
        self._opening = threading.Lock()
        self._changed = threading.Event()
        self._closed = threading.Event()

    def store(self) -> Store:
        with self._opening:
            if self._store is None:
                try:
                    self._store = Store(self.settings.store)
                except StoreError:
                    raise
                except RunlinkError as error:  # Not the client's fault, whatever it is.
                    raise StoreError(str(error)) from error
                self.note_change()  # An upgrade, or a load that was cut short, leaves cache entries to make.
                threading.Thread(target=self._renew, args=[self._store], name="runlink-cache", daemon=True).start()
            return self._store

    def history(self, rights: Rights | None) -> AbstractContextManager[History]:
        return read_history(self.store(), self.settings, rights)

    def note_change(self) -> None:
        """Have the store's outdated cache entries made again soon."""
        self._changed.set()

    def close(self) -> None:
        self._closed.set()
        self._changed.set()
        if self._store:
            self._store.close()

    def _renew(self, store: Store) -> None:
        while self._changed.wait() and not self._closed.wait(_RENEWAL_SECONDS):
            self._changed.clear()
            try:
                renew_cache(store)
            except StoreError as error:
                log.warning("Answers may be slower until the next event is stored. %s", error)


async def authorize_reading() -> Viewer:
    """`create_app` replaces this with its `Access.reader`."""
    raise HTTPException(403)


async def authorize_writing() -> None:
    """`create_app` replaces this with its `Access.writer`."""
    raise HTTPException(403)


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


CurrentBackend = Annotated[Backend, Depends(_backend)]
CurrentViewer = Annotated[Viewer, Depends(authorize_reading)]


async def _turn_to_read(backend: CurrentBackend, viewer: CurrentViewer) -> AsyncIterator[Viewer]:
    async with backend.readers:
        yield viewer


def _history(backend: CurrentBackend, viewer: Annotated[Viewer, Depends(_turn_to_read)]) -> Iterator[History]:
    catch_up(backend.settings)
    with backend.history(viewer.rights) as history:
        yield history


CurrentHistory = Annotated[History, Depends(_history)]


async def require_every_dag(viewer: CurrentViewer) -> None:
    """For routes that give out whole events, which cannot be cut down to what one user may see."""
    if viewer.rights is not None:
        raise HTTPException(403, "Only a user who may read the runs, code and logs of every DAG gets raw events.")
