"""Explains what went wrong: to a browser in a page, and to a program in JSON."""

import logging
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from runlink.answers.incidents import UnknownIncident
from runlink.core.errors import RunlinkError
from runlink.store.database import StoreError
from runlink.store.reads.names import UnknownDataset
from runlink.store.reads.runs import UnknownRun
from runlink.web.pages.rendering import page
from runlink.web.responses import json_response

log = logging.getLogger(__name__)

EXPLAINED = (HTTPException, RequestValidationError, RunlinkError)
_TITLES = {401: "Log in first", 403: "Not allowed", 404: "Not found", 503: "The store cannot be reached"}


async def explain_error(request: Request, error: Exception) -> Response:
    refusal = _as_http(error)
    status, headers = refusal.status_code, dict(refusal.headers or {})
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    if path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return json_response({"detail": refusal.detail}, status, headers)
    # A link from a chat must survive logging in. The host names its login page in `app.state.login_url`.
    if status == 401 and (login := getattr(request.app.state, "login_url", None)):
        here = "?".join(filter(None, (request.url.path, request.url.query)))
        return RedirectResponse(f"{login}?{urlencode({'next': here})}", 303)
    text, *choices = refusal.detail.split("\n  ")
    title = _TITLES.get(status, "Which one?" if choices else "That cannot be answered")
    links, root = _links(dict(request.query_params), text, choices), "../" * (path.count("/") - 1)
    response = page("error", status, title=title, message=text, choices=links, root=root)
    response.headers.update(headers)
    return response


def _as_http(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, RequestValidationError):
        faults = (f"`{'.'.join(map(str, fault['loc'][1:]))}`: {fault['msg']}." for fault in error.errors())
        return HTTPException(400, " ".join(faults))
    if isinstance(error, StoreError):
        log.error("%s", error)
        return HTTPException(503, str(error), {"Retry-After": "5"})
    return HTTPException(404 if isinstance(error, UnknownDataset | UnknownIncident | UnknownRun) else 400, str(error))


def _links(asked: dict[str, str], text: str, choices: list[str]) -> dict[str, str]:
    """A message lists what the user may have meant on indented lines. Each becomes a link to this page with that."""
    field = "id" if "id" in asked else "column" if "known column" in text else "dataset"
    values = {choice: choice.partition("  ")[0] if field == "id" else choice for choice in choices}
    links = {choice: f"?{urlencode(asked | {field: value})}" for choice, value in values.items()}
    if choices and choices[-1].startswith("and ") and choices[-1].endswith(" more"):
        links[choices[-1]] = f"search?{urlencode({'q': asked.get(field, '')})}"
    return links
