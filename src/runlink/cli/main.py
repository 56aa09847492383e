"""Finds the command and turns errors into exit codes."""

import atexit
import gc
import sys
from importlib import import_module

import typer

from runlink.core.errors import RunlinkError
from runlink.core.version import __version__

# Command: (module in this package, help panel). The module has a function, or a Typer group, of the command's name.
COMMANDS = {
    "runs": ("runs", "Look"),
    "show": ("runs", "Look"),
    "impact": ("impact", "Before a change"),
    "upstream": ("impact", "Before a change"),
    "check": ("check", "Before a change"),
    "coverage": ("coverage", "Before a change"),
    "why": ("why", "In an incident"),
    "backfill": ("backfill", "In an incident"),
    "sla": ("sla", "In an incident"),
    "alert": ("alert", "In an incident"),
    "dbt": ("dbt", "Record"),
    "querylog": ("querylog", "Record"),
    "ingest": ("events", "Record"),
    "export": ("events", "Operate"),
    "prune": ("events", "Operate"),
    "send": ("send", "Operate"),
    "serve": ("serve", "Operate"),
    "doctor": ("doctor", "Operate"),
}


def build_app(names: list[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_top)
    for name in names:
        module, panel = COMMANDS[name]
        command = getattr(import_module(f"runlink.cli.{module}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(command)
    return app


def main() -> None:
    first = sys.argv[1] if len(sys.argv) > 1 else ""
    if first == "--version":
        print(f"runlink {__version__}")
        return
    # Imports, batches and answers are many objects and little garbage. Searching them took a fifth of a command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        # Loading only the command asked for keeps start-up short.
        build_app([first] if first in COMMANDS else list(COMMANDS))(prog_name="runlink")
    except RunlinkError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def _top() -> None:
    """Lineage for Airflow, dbt and Great Expectations: what a change breaks, and why a number is wrong.

    Exit codes: 0 fine, 1 a finding, 2 bad input.
    """
