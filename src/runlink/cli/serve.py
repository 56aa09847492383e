"""`runlink serve`."""

import socket
from ipaddress import ip_address
from typing import Annotated

import typer

from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 5000,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A host name that a proxy passes on. Needs a token.")
    ] = None,
) -> None:
    """Serve the HTTP API and the pages."""
    import uvicorn

    from runlink.web.access import token_access
    from runlink.web.app import create_app

    settings = load_settings()
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise RunlinkError(f"--host {host!r} is not an address of this machine: {error}.") from None
    is_loopback = ip_address(address[0]).is_loopback
    if (allow_host or not is_loopback) and not (settings.token or settings.read_token):
        raise RunlinkError(
            "Other machines could read and write everything. "
            "Set RUNLINK_TOKEN to allow writing, RUNLINK_READ_TOKEN to allow reading, or both."
        )
    names = frozenset(name.lower() for name in (*_LOOPBACK_NAMES, host, *(allow_host or ())))
    app = create_app(settings, token_access(settings, names if is_loopback or allow_host else None))
    app.state.backend.store()
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise RunlinkError(f"Cannot listen on {host} port {port}: {error.strerror}. Try another --port.") from None
    # Connections inherit this. Without it, asyncio leaves each answer waiting 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    shown = f"[{host}]" if ":" in host else host
    print(f"Runlink is at http://{shown}:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=20)).run([listener])
