"""`runlink dbt run` and `runlink dbt ingest`."""

import os
import signal
import sys
from pathlib import Path

import click
import msgspec

from runlink.cli.output import PATH
from runlink.core.settings import Settings, load_settings

dbt = click.Group(help="Record dbt outside Airflow.")

namespace_option = click.option(
    "--namespace", metavar="NS", help="The warehouse's OpenLineage namespace, such as postgres://db:5432."
)


@dbt.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, required=True, metavar="-- build ...")
@namespace_option
@click.option("--executable", default="dbt", help="The dbt to run.")
def run(arguments: tuple[str, ...], namespace: str | None, executable: str) -> None:
    """Run dbt with lineage, and exit as it did.

    dbt's own arguments follow the --.
    """
    from runlink.core.git import resolve_source
    from runlink.dbt.running.command import Command, find_executable, locate
    from runlink.dbt.running.invocation import Invocation
    from runlink.dbt.running.process import Runner
    from runlink.delivery.commands import delivering

    settings = load_settings()
    command = Command(find_executable(executable, os.environ), arguments, dict(os.environ), Path.cwd())
    if not command.has_lineage:
        os.execv(command.executable, [command.executable, *arguments])
    site, runner = locate(command), Runner()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it on purpose.
            signal.signal(number, lambda *_: runner.interrupt())
    source = resolve_source(site.project_dir, settings.git_sha)
    with delivering(settings, lambda: runner.interrupted):
        summary = Invocation(site, runner, _echo, settings, source, namespace).run()
    sys.exit(128 - summary.exit_code if summary.exit_code < 0 else summary.exit_code)


@dbt.command()
@click.argument("folder", type=PATH, metavar="DIR")
@namespace_option
@click.option("--print", "only_print", is_flag=True, help="Write JSON Lines, and store nothing.")
def ingest(folder: Path, namespace: str | None, only_print: bool) -> None:
    """Turn dbt's artifacts into events: runs for what was executed, and the declared graph for the rest.

    DIR is dbt's target folder, with manifest.json.
    """
    from runlink.dbt.ingest import artifact_events

    settings = load_settings()
    events = artifact_events(folder, namespace, settings)
    if only_print:
        encode = msgspec.json.Encoder().encode
        sys.stdout.buffer.writelines(encode(event) + b"\n" for event in events)
    else:
        from runlink.delivery.commands import deliver_now

        print(f"Recorded {deliver_now(events, settings):,} events.")
        _note_loaded(settings)


def _note_loaded(settings: Settings) -> None:
    """They came through the outbox, as a running pipeline's do."""
    from runlink.store.alerts import note_feed
    from runlink.store.database import Store, has_database

    if has_database(settings):
        with Store(settings.store) as store, store.writing() as connection:
            note_feed(connection, live=False)


def _echo(level: str, text: str) -> None:
    print(text, flush=True)
