"""Reads from a Runlink server."""

from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import requests

from runlink.core.errors import RunlinkError
from runlink.core.redaction import redact
from runlink.core.settings import Settings
from runlink.delivery.destinations.http import root_cause

_CHUNK_BYTES = 2**20


def fetch(settings: Settings, route: str, values: dict[str, Any]) -> bytes:
    return b"".join(stream(settings, route, values))


def stream(settings: Settings, route: str, values: dict[str, Any], *, write: bool = False) -> Iterator[bytes]:
    """GET a route under /api/v1, or POST to one that writes. A refusal is raised with the server's own `detail`."""
    token = settings.token if write else settings.read_token or settings.token
    try:
        with requests.request(
            "POST" if write else "GET",
            f"{settings.store.rstrip('/')}/api/v1/{route}",
            params=values,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=(10, 3600 if write else 120),
            allow_redirects=False,
            stream=True,
        ) as response:
            if response.status_code // 100 != 2:
                raise RunlinkError(_refusal(settings, response, "token" if write else "read_token"))
            yield from response.iter_content(_CHUNK_BYTES)
    except (requests.RequestException, ValueError) as error:
        cause = root_cause(error)
        raise RunlinkError(redact(f"Cannot reach the server at {settings.store}: {cause}. Check `store`.")) from error


def _refusal(settings: Settings, response: requests.Response, token: str) -> str:
    if response.status_code == HTTPStatus.UNAUTHORIZED:
        purpose = "writing" if token == "token" else "reading"
        return redact(f"{settings.store} needs a valid token for {purpose}. Set `{token}`, or RUNLINK_{token.upper()}.")
    with suppress(ValueError, LookupError, TypeError):
        if (detail := str(response.json()["detail"])) != response.reason:
            return detail
    return redact(
        f"{settings.store} answered {response.status_code}. Is `store` the URL of a Runlink server, with no /api/v1?"
    )
