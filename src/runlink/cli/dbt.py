"""`runlink dbt run` and `runlink dbt ingest`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from runlink.core.settings import load_settings

dbt = typer.Typer(help="Record dbt outside Airflow.", no_args_is_help=True)

Namespace = Annotated[
    str | None, typer.Option(help="The warehouse's OpenLineage namespace, such as postgres://db:5432.", metavar="NS")
]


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
        from runlink.delivery.at_once import deliver_now

        print(f"Recorded {deliver_now(events, settings):,} events.")


def _echo(level: str, text: str) -> None:
    print(text, flush=True)
