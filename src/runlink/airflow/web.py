"""Mounts the web app in Airflow's API server.

Every Airflow process loads the plugin, and only the API server serves, so nothing heavy is imported until a request.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

PREFIX = "/runlink"


class LazyApp:
    def __init__(self) -> None:
        self._app: ASGIApp | None = None
        self._building = threading.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from starlette.concurrency import run_in_threadpool

        # Imports on the event loop would hold up the heartbeats of running tasks.
        app = self._app or await run_in_threadpool(self._build)
        await app(scope, receive, send)

    def _build(self) -> ASGIApp:
        from runlink.airflow.viewers import airflow_viewer
        from runlink.core.settings import load_settings
        from runlink.web.access import Access, token_writer
        from runlink.web.app import create_app

        with self._building:
            settings = load_settings()
            self._app = self._app or create_app(settings, Access(airflow_viewer, token_writer(settings)))
            return self._app


def fastapi_apps() -> list[dict[str, Any]]:
    return [{"app": LazyApp(), "url_prefix": PREFIX, "name": "Runlink"}]


def external_views() -> list[dict[str, Any]]:
    """The entry in Airflow's navigation."""
    from urllib.parse import urlsplit

    from airflow.configuration import conf

    root = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
    return [{"name": "Lineage", "href": f"{root}{PREFIX}/", "destination": "nav", "url_route": "runlink"}]
