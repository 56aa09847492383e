"""`runlink serve`."""

import socket
from ipaddress import ip_address

import click

from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@click.command()
@click.option("--host", default="127.0.0.1", help="The address to listen on. Any but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=5000, help="0 picks a free one.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A host name that a proxy passes on. Needs a token.")
def serve(host: str, port: int, allow_host: tuple[str, ...]) -> None:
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
    names = frozenset(name.lower() for name in (*_LOOPBACK_NAMES, host, *allow_host))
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
