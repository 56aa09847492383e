"""`runlink querylog`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings


def querylog(
    files: Annotated[list[Path], typer.Argument(help="Exports: .json, .jsonl or .ndjson, and otherwise CSV.")],
    namespace: Annotated[str, typer.Option(help="snowflake://ACCOUNT, postgres://HOST:PORT or bigquery.")],
    database: Annotated[str | None, typer.Option(help="The database or project, where the log does not say.")] = None,
    schema: Annotated[str | None, typer.Option(help="The schema of tables named without one.")] = None,
    print_only: Annotated[bool, typer.Option("--print", help="Write the events as JSON Lines; store nothing.")] = False,
) -> None:
    """Infer edges and readers from an export of a warehouse's query log."""
    from runlink.delivery.at_once import deliver_now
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
