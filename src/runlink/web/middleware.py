"""Checks each request before it is routed, and marks each response as private."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runlink.web.responses import json_response

_NAMES_IN_PATH = "/api/v1/namespaces/"
_DEFAULT_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "private, no-cache"}


class RequestChecks:
    def __init__(self, app: ASGIApp, hosts: frozenset[str] | None) -> None:
        self._app = app
        self._hosts = hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        fault = self._fault(scope)
        app = json_response({"detail": fault}, 400) if fault else self._app
        return await app(_with_names_encoded(scope), receive, send_marked)

    def _fault(self, scope: Scope) -> str | None:
        # A site can point its own name at 127.0.0.1, and its pages could then read from this server.
        if self._hosts is not None and _host_name(Headers(scope=scope).get("host", "")) not in self._hosts:
            return "This server does not answer to that Host. Use localhost, or start it with --allow-host."
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return "The URL holds a NUL character, which no name does."
        return None


def _host_name(header: str) -> str:
    name = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
    return name.lower()


def _with_names_encoded(scope: Scope) -> Scope:
    """Names hold slashes, sent as %2F. The router would see them decoded, and split one name into several."""
    start, found, _ = scope["path"].partition(_NAMES_IN_PATH)
    if not found or not scope.get("raw_path"):
        return scope
    return {**scope, "path": start + found + scope["raw_path"].decode(errors="replace").partition(found)[2]}
