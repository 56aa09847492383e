"""What a route asks for: `history: CurrentHistory`, `viewer: CurrentViewer`. Both refuse one who may not read."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from runlink.delivery.sender import catch_up
from runlink.lineage.history import History, read_history
from runlink.web.access import Viewer
from runlink.web.backend import Backend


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
    with read_history(backend.store(), backend.settings, viewer.rights) as history:
        yield history


CurrentHistory = Annotated[History, Depends(_history)]


async def require_every_dag(viewer: CurrentViewer) -> None:
    """For routes that give out whole events, which cannot be cut down to what one user may see."""
    if viewer.rights is not None:
        raise HTTPException(403, "Only a user who may read the runs, code and logs of every DAG gets raw events.")
