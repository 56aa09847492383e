"""`runlink querylog`."""

import sys
from pathlib import Path

import click

from runlink.cli.output import PATH
from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings


@click.command()
@click.argument("files", nargs=-1, required=True, type=PATH)
@click.option("--namespace", required=True, help="snowflake://ACCOUNT, postgres://HOST:PORT or bigquery.")
@click.option("--database", help="The database or project, where the log does not say.")
@click.option("--schema", help="The schema of tables named without one.")
@click.option("--print", "print_only", is_flag=True, help="Write the events as JSON Lines; store nothing.")
def querylog(
    files: tuple[Path, ...], namespace: str, database: str | None, schema: str | None, print_only: bool
) -> None:
    """Infer edges and readers from an export of a warehouse's query log.

    FILES are .json, .jsonl or .ndjson, and otherwise CSV. Each may be gzipped.
    """
    from runlink.delivery.commands import deliver_now
    from runlink.delivery.outbox import encode
    from runlink.querylog.flows import QueryLog

    log = QueryLog(namespace, database, schema)
    for path in files:
        log.add_file(path)
    events = log.events()
    summary = log.tally.describe(len(events))
    if log.tally.unplaced and not events:
        raise RunlinkError(f"{summary} The options are --database and --schema.")
    if print_only:
        sys.stdout.buffer.write(encode(events))
    else:
        deliver_now(events, load_settings())
    print(summary, file=sys.stderr)
