"""Finds the command and turns errors into exit codes."""

import atexit
import gc
import sys
from importlib import import_module
from io import TextIOWrapper
from itertools import groupby

import click

from runlink.core.errors import RunlinkError
from runlink.core.version import __version__

# Command: (module in `commands`, help panel). The module has a Click command of that name.
COMMANDS = {
    "search": ("explain", "Look"),
    "explain": ("explain", "Look"),
    "runs": ("runs", "Look"),
    "show": ("runs", "Look"),
    "impact": ("impact", "Before a change"),
    "upstream": ("impact", "Before a change"),
    "check": ("check", "Before a change"),
    "coverage": ("coverage", "Before a change"),
    "incidents": ("incidents", "In an incident"),
    "ack": ("incidents", "In an incident"),
    "accept": ("incidents", "In an incident"),
    "why": ("why", "In an incident"),
    "backfill": ("backfill", "In an incident"),
    "sla": ("sla", "In an incident"),
    "alert": ("alert", "In an incident"),
    "dbt": ("dbt", "Record"),
    "querylog": ("querylog", "Record"),
    "ingest": ("events", "Record"),
    "export": ("events", "Operate"),
    "prune": ("events", "Operate"),
    "reindex": ("reindex", "Operate"),
    "send": ("send", "Operate"),
    "serve": ("serve", "Operate"),
    "mcp": ("mcp", "Operate"),
    "doctor": ("doctor", "Operate"),
}


class _App(click.Group):
    """Lineage for Airflow, dbt and Great Expectations: what a change breaks, and why a number is wrong.

    Exit codes: 0 fine, 1 a finding, 2 bad input.
    """

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)  # Click's 1 would pass for a finding.

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for panel, names in groupby(self.commands, lambda name: COMMANDS[name][1]):
            with formatter.section(panel):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(200)) for name in names])


def build_app(names: list[str]) -> click.Group:
    commands = {name: getattr(import_module(f"runlink.cli.commands.{COMMANDS[name][0]}"), name) for name in names}
    settings = {"show_default": True, "help_option_names": ["-h", "--help"]}
    app = _App(commands=commands, help=_App.__doc__, context_settings=settings)
    return click.version_option(__version__, message="runlink %(version)s")(app)


def main() -> None:
    first = sys.argv[1] if len(sys.argv) > 1 else ""
    # Imports, batches and answers are many objects and little garbage. Searching them took a fifth of a command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # Names come in any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        # Loading only the command asked for keeps start-up short.
        build_app([first] if first in COMMANDS else [] if first == "--version" else list(COMMANDS))(prog_name="runlink")
    except RunlinkError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
