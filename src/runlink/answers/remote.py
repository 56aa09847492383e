"""Reads from a Runlink server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from runlink.core.errors import RunlinkError
from runlink.core.redaction import redact
from runlink.core.settings import Settings


def fetch(settings: Settings, route: str, values: dict[str, Any]) -> bytes:
    with stream(settings, route, values) as response:
        return response.read()


@contextmanager
def stream(settings: Settings, route: str, values: dict[str, Any]) -> Iterator[httpx.Response]:
    """GET a route under /api/v1. A refusal is raised with the server's own `detail`."""
    token = settings.read_token or settings.token
    try:
        with httpx.stream(
            "GET",
            f"{settings.store.rstrip('/')}/api/v1/{route}",
            params={key: value for key, value in values.items() if value is not None},
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(120, connect=10),
        ) as response:
            if not response.is_success:
                raise RunlinkError(_refusal(settings, response))
            yield response
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RunlinkError(redact(f"Cannot reach the server at {settings.store}: {error}. Check `store`.")) from error


def _refusal(settings: Settings, response: httpx.Response) -> str:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        return redact(f"{settings.store} needs a valid token for reading. Set `read_token`, or RUNLINK_READ_TOKEN.")
    response.read()
    with suppress(ValueError, LookupError, TypeError):
        if (detail := str(response.json()["detail"])) != httpx.codes.get_reason_phrase(response.status_code):
            return detail
    return redact(
        f"{settings.store} answered {response.status_code}. Is `store` the URL of a Runlink server, with no /api/v1?"
    )
