"""`runlink ingest`, `export` and `prune`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from runlink.cli.output import plain
from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings
from runlink.delivery.sender import catch_up
from runlink.store import export as exporting
from runlink.store import ingest as ingesting
from runlink.store.database import Store
from runlink.store.files import split_events


def ingest(files: Annotated[list[Path], typer.Argument(help="Files of events; - is standard input.")]) -> None:
    """Load OpenLineage events: a JSON event, an array, or JSON Lines."""
    places: list[str] = []

    def events():  # type: ignore[no-untyped-def]
        for path in files:
            with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
                for place, event in split_events(file):
                    places.append(f"{path}, {place}")
                    yield event

    with Store(load_settings().store) as store:
        report = ingesting.ingest(store, events())  # type: ignore[no-untyped-call]
    for position, reason in report.rejected:
        print(plain(f"{places[position]}: {reason}"), file=sys.stderr)
    print(f"Stored {report.stored} events; {report.duplicates} were there already.")
    if report.rejected:
        raise RunlinkError(f"{len(report.rejected)} events were refused.")


def export() -> None:
    """Write every stored event as JSON Lines, oldest first."""
    settings = load_settings()
    catch_up(settings)
    with Store(settings.store) as store:
        sys.stdout.buffer.writelines(line + b"\n" for line in exporting.export(store))
