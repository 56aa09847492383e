"""Mounts the web app in Airflow's API server, and links to it from Airflow's pages.

Every Airflow process loads the plugin, and only the API server serves, so nothing heavy is imported until a request.
"""

from __future__ import annotations

import threading
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from airflow.sdk import BaseOperatorLink

from runlink.core.settings import AIRFLOWS_STORE, Settings, load_settings, setting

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
        app = await run_in_threadpool(self._build) if self._app is None else self._app
        await app(scope, receive, send)

    def _build(self) -> ASGIApp:
        from runlink.airflow.ui import redirects
        from runlink.airflow.ui.viewers import airflow_viewer
        from runlink.web.access import Access, token_writer
        from runlink.web.app import create_app

        with self._building:
            if self._app is None:
                settings = _settings()
                app = create_app(settings, Access(airflow_viewer, token_writer(settings)))
                app.include_router(redirects.router)
                app.state.login_url = f"{_root()}/api/v2/auth/login"
                self._app = app
            return self._app


class AddSlash:
    """A mount answers only below its prefix, and Airflow's UI takes the bare prefix for a page that it lacks."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._paths = {PREFIX, _root() + PREFIX}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from starlette.responses import RedirectResponse

        app = RedirectResponse(_pages_path()) if scope.get("path") in self._paths else self._app
        await app(scope, receive, send)


class LineageLink(BaseOperatorLink):
    """The button on every task's page. Airflow works such a link out when it is shown, and stores no XCom for it."""

    name = "Lineage"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        place = {key: getattr(ti_key, key) for key in ("dag_id", "run_id", "task_id", "try_number", "map_index")}
        return f"{_pages_path()}dag-run?{urlencode({key: value for key, value in place.items() if value is not None})}"


def external_views() -> list[dict[str, Any]]:
    """The entry in Airflow's navigation, and the tab of a DAG run."""
    tab = f"{_pages_path()}dag-run?dag_id={{DAG_ID}}&run_id={{RUN_ID}}"
    return [
        {"name": "Lineage", "href": _pages_path(), "destination": "nav", "url_route": "runlink"},
        {"name": "Lineage", "href": tab, "destination": "dag_run", "url_route": "runlink-run"},
    ]


def _pages_path() -> str:
    return f"{_root()}{PREFIX}/"


def _settings() -> Settings:
    """With the scheduler on another machine, the default file here would be an empty store."""
    from runlink.airflow._compat.models import create_session
    from runlink.airflow.state import leader

    settings = load_settings()
    with create_session(scoped=False) as session:
        is_here = setting("store") or leader.is_on_this_host(session)
    return settings if is_here else replace(settings, chosen_store=f"{AIRFLOWS_STORE}{settings.home}")


def _root() -> str:
    from runlink.airflow._compat.internals import conf

    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
