"""`runlink mcp`."""

from importlib.util import find_spec

import click

from runlink.core.errors import RunlinkError


@click.command()
def mcp() -> None:
    """Answer coding agents over the Model Context Protocol, on standard input and output. It only reads."""
    if not find_spec("mcp"):
        raise RunlinkError('`runlink mcp` needs the extra `mcp`: pip install "airflow-provider-runlink[mcp]".')
    from runlink.mcp.server import server

    server().run("stdio")
