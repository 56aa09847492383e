"""What a route asks for: `history: CurrentHistory`, `viewer: CurrentViewer`. Both refuse one who may not read."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from runlink.answers.history import History, read_history
from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.delivery.sender import catch_up
from runlink.store.database import Store, StoreError
from runlink.web.access import Viewer

# Together fewer than the database pool's connections, so that no thread waits for one that a queued request holds.
_READERS = 8
_WRITERS = 2


class Backend:
    """The store behind an app. It opens on first use, so that a database that is down cannot stop Airflow starting."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.readers = asyncio.Semaphore(_READERS)
        self.writers = asyncio.Semaphore(_WRITERS)
        self._store: Store | None = None
        self._opening = threading.Lock()

    def store(self) -> Store:
        with self._opening:
            if self._store is None:
                try:
                    self._store = Store(self.settings.store)
                except RunlinkError as error:  # Not the client's fault, whatever it is.
                    raise StoreError(str(error)) from error
            return self._store

    def close(self) -> None:
        if self._store:
            self._store.close()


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


async def _turn_to_read(request: Request, viewer: CurrentViewer) -> AsyncIterator[Viewer]:
    async with request.app.state.backend.readers:
        yield viewer


def _history(request: Request, viewer: Annotated[Viewer, Depends(_turn_to_read)]) -> Iterator[History]:
    backend: Backend = request.app.state.backend
    catch_up(backend.settings)
    with read_history(backend.store(), backend.settings, viewer.may_read_dag) as history:
        yield history


CurrentHistory = Annotated[History, Depends(_history)]


async def require_every_dag(viewer: CurrentViewer) -> None:
    """For routes that give out whole events, which cannot be cut down to what one user may see."""
    if viewer.may_read_dag is not None:
        raise HTTPException(403, "Only a user who may read every DAG can read the raw events.")
