"""The web app, the same under `runlink serve` and inside Airflow."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from runlink.core.settings import Settings
from runlink.core.version import __version__
from runlink.web.access import Access
from runlink.web.api import incidents, store
from runlink.web.api.answers import answers_router
from runlink.web.backend import Backend, authorize_reading, authorize_writing
from runlink.web.errors import EXPLAINED, explain_error
from runlink.web.marquez import routes as marquez
from runlink.web.middleware import RequestChecks
from runlink.web.pages import routes as pages
from runlink.web.responses import complete_schema


def create_app(settings: Settings, access: Access) -> FastAPI:
    backend = Backend(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        backend.close()

    app = FastAPIOffline(title="Runlink", version=__version__, redoc_url=None, lifespan=lifespan)
    app.state.backend = backend
    app.dependency_overrides |= {authorize_reading: access.reader, authorize_writing: access.writer}
    app.add_middleware(RequestChecks, hosts=access.hosts)
    app.exception_handlers |= dict.fromkeys(EXPLAINED, explain_error)
    for router in (store.router, incidents.router, answers_router(), marquez.router):
        app.include_router(router, prefix="/api/v1")
    app.include_router(pages.router)
    # Open to anyone, since the page that refuses a visitor needs these too.
    app.mount("/static", StaticFiles(packages=[("runlink.web.pages", "static")]))
    complete_schema(app)
    return app
