"""A task's requests to Airflow, over its one socket to its supervisor.

The task, its threads and its child processes all have that socket. So ask only from a hook or from one of Runlink's
operators, when no code of the DAG's author is running.
"""

from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from airflow import __version__ as airflow_version

from runlink.airflow._compat.internals import base_url, conf
from runlink.airflow._compat.private_names import require


def get_variable(key: str) -> str | None:
    return getattr(_ask("GetVariable", key=key), "value", None)


def put_variable(key: str, value: str, description: str) -> None:
    # Variable.set would first ask the worker's secrets backends about the key.
    _ask("PutVariable", key=key, value=value, description=description)


def asset_named(name: str) -> Any:
    """Its `name`, `uri` and `extra`, or None if Airflow has no such asset."""
    return _asset(_ask("GetAssetByName", name=name))


def asset_at(uri: str) -> Any:
    return _asset(_ask("GetAssetByUri", uri=uri))


def require_api_server() -> None:
    """Before Airflow 3.3, a request that meets an outage of the API server ends the supervisor, and so the task."""
    if not airflow_version.startswith(("3.1.", "3.2.")):
        return
    import requests

    api = conf.get("core", "execution_api_server_url", fallback=None) or f"{base_url()}/execution"
    # Any answer but a server's error shows that it is up. Only the supervisor may know its certificate.
    with suppress(requests.exceptions.SSLError):
        answer = requests.get(urljoin("http://localhost:8080", f"{api.rstrip('/')}/health"), timeout=5)
        if answer.status_code >= 500:
            answer.raise_for_status()


def _asset(answer: Any) -> Any:
    return answer if hasattr(answer, "uri") else None


def _ask(request: str, **fields: str) -> Any:
    return require("supervisor").send(require(request)(**fields))
