"""`runlink dbt run` and `runlink dbt ingest`."""

import os
import signal
import sys
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.settings import Settings, load_settings

dbt = typer.Typer(help="Record dbt outside Airflow.", no_args_is_help=True)

Namespace = Annotated[
    str | None, typer.Option(help="The warehouse's OpenLineage namespace, such as postgres://db:5432.", metavar="NS")
]
_BATCH = 1000
_STORE_SECONDS = 300


@dbt.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
def run(
    arguments: Annotated[list[str], typer.Argument(help="dbt's own arguments, after --.", metavar="-- build ...")],
    namespace: Namespace = None,
    executable: Annotated[str, typer.Option(help="The dbt to run.")] = "dbt",
) -> None:
    """Run dbt with lineage, and exit as it did."""
    from runlink.core.git import resolve_source
    from runlink.dbt.command import Command, find_executable, locate
    from runlink.dbt.invocation import Invocation
    from runlink.dbt.process import Runner

    settings = load_settings()
    command = Command(find_executable(executable, os.environ), arguments, dict(os.environ), Path.cwd())
    if not command.has_lineage:
        os.execv(command.executable, [command.executable, *arguments])
    site, runner = locate(command), Runner(command.working_dir, command.env)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it on purpose.
            signal.signal(number, lambda *_: runner.interrupt())
    source = resolve_source(site.project_dir, settings.git_sha)
    summary = Invocation(command, site, runner, _echo, settings, source=source, namespace=namespace).run()
    raise typer.Exit(128 - summary.exit_code if summary.exit_code < 0 else summary.exit_code)


@dbt.command()
def ingest(
    folder: Annotated[Path, typer.Argument(help="dbt's target folder, with manifest.json.", metavar="DIR")],
    namespace: Namespace = None,
    only_print: Annotated[bool, typer.Option("--print", help="Write JSON Lines, and store nothing.")] = False,
) -> None:
    """Turn dbt's artifacts into events: runs for what was executed, and the declared graph for the rest."""
    from runlink.dbt.ingest import artifact_events

    settings = load_settings()
    events = artifact_events(folder, namespace, settings)
    if only_print:
        encode = msgspec.json.Encoder().encode
        sys.stdout.buffer.writelines(encode(event) + b"\n" for event in events)
    else:
        print(f"Recorded {_store(events, settings)} events.")


def _echo(level: str, text: str) -> None:
    print(text, flush=True)


def _store(events: Iterable[Json], settings: Settings) -> int:
    """Unlike a pipeline, this command exists to store events, so it fails when it cannot."""
    from runlink.delivery.emit import is_left_to_airflow
    from runlink.delivery.outbox import Outbox
    from runlink.delivery.routes import STORE
    from runlink.delivery.sender import Sender

    if settings.disabled:
        raise RunlinkError("Runlink is disabled. Unset `disabled`, or use --print.")
    outbox, count, remaining = Outbox(settings.home, settings.outbox_limit), 0, iter(events)
    try:
        while batch := list(islice(remaining, _BATCH)):
            outbox.append(batch)
            count += len(batch)
        if is_left_to_airflow():
            return count
        deadline = time.monotonic() + _STORE_SECONDS / 10
        if Sender(settings).drain(_STORE_SECONDS) is None:  # Another sender has the outbox.
            while outbox.is_waiting(STORE) and time.monotonic() < deadline:
                time.sleep(0.1)
    except OSError as error:
        raise RunlinkError(f"Cannot write events under {settings.home}: {error.strerror}.") from None
    if settings.store != "none" and outbox.is_waiting(STORE):
        raise RunlinkError("The store has not taken the events. They wait in the outbox: `runlink send` tries again.")
    return count
