"""Who may read and who may write. A token opens its own side only, and a side with no token is closed."""

from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from hmac import compare_digest
from typing import Any, NamedTuple

from fastapi import HTTPException, Request

from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.core.wording import one_line
from runlink.store.reads.visibility import Rights
from runlink.web.bodies import Form


class Viewer(NamedTuple):
    name: str | None = None
    rights: Rights | None = None
    """None for one who may read everything."""
    may_edit_dag: Callable[[str | None], bool] = lambda _: False
    """Given None, whether they may edit DAGs in general."""
    needs_token: bool = False
    """Whether they must type the write token to decide about an incident."""


@dataclass(frozen=True)
class Access:
    """FastAPI dependencies that refuse a request by raising. `reader` returns a `Viewer`."""

    reader: Callable[..., Any]
    writer: Callable[..., Any]
    hosts: frozenset[str] | None = None
    """The names that the Host header may hold; None allows any."""


def token_access(settings: Settings, hosts: frozenset[str] | None) -> Access:
    """With neither token set anyone may read and write, so the caller must listen on loopback only."""
    if not settings.token and not settings.read_token:
        return Access(_anyone, refuse_other_sites, hosts)
    if settings.token == settings.read_token:
        raise RunlinkError("`token` and `read_token` are the same. Give them different values.")

    async def reader(request: Request, form: Form) -> Viewer:
        # Basic makes a browser ask for the token, with no login page and no cookie.
        name, password = _basic(request)
        if request.method != "POST":
            given = _credentials(request, "bearer") or password
            _require(given, settings.read_token, "read_token", 'Basic realm="Runlink"')
        # What is posted is a decision. A page sends the write token in its form, where no other site can put it.
        elif "token" not in form:
            await token_writer(settings)(request)
        elif not settings.token or not compare_digest(form["token"].strip().encode(), settings.token.encode()):
            raise HTTPException(403, "That is not the server's `token`. Go back, and type it again.")
        return Viewer(name, may_edit_dag=lambda _: bool(settings.token), needs_token=True)

    return Access(reader, token_writer(settings), hosts)


def token_writer(settings: Settings) -> Callable[..., Any]:
    async def writer(request: Request) -> None:
        # Never Basic or a cookie, which a browser would add to another site's request.
        _require(_credentials(request, "bearer"), settings.token, "token", "Bearer")

    return writer


async def _anyone() -> Viewer:
    return Viewer(may_edit_dag=lambda _: True)


def refuse_other_sites(request: Request) -> None:
    """Any web page can make a browser post to loopback, but the browser then names the page's origin."""
    origin = request.headers.get("origin")
    is_own = request.headers.get("sec-fetch-site") == "same-origin"  # A proxy may have changed the Host.
    if origin is not None and not is_own and origin.partition("://")[2] != request.headers.get("host"):
        raise HTTPException(403, "Nothing is taken from another site's pages.")


def _require(given: bytes, expected: str | None, key: str, challenge: str) -> None:
    if not expected:
        raise HTTPException(403, f"This route is closed, because the server has no `{key}` setting. Set one there.")
    if not compare_digest(given, expected.encode()):
        message = f"This route needs the server's `{key}`, as `Authorization: Bearer <{key}>`."
        raise HTTPException(401, message, {"WWW-Authenticate": challenge})


def _credentials(request: Request, scheme: str) -> bytes:
    named, _, value = request.headers.get("authorization", "").partition(" ")
    return value.strip().encode("latin-1") if named.lower() == scheme else b""


def _basic(request: Request) -> tuple[str | None, bytes]:
    """The name that the user gave, which nothing checks, and the password."""
    try:
        name, _, password = b64decode(_credentials(request, "basic")).partition(b":")
    except ValueError:
        return None, b""
    return one_line(name.decode(errors="replace")).strip()[:100] or None, password
