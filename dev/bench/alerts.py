"""Times `alert` and `incidents` on a project that is built hourly, with a short history and with a long one.

python -m dev.bench.alerts                        # 1,000 models, for 40 days and for a year; needs about 8 GB of disk
python -m dev.bench.alerts --models 100 --days 40 120

A check above every model has always failed, another fails on each third day, and today one model's figures moved.
Ingesting a year would take hours. So one build a day is ingested for the last 40 days, and SQL copies its runs, writes
and observations to the other hours, and those of the first day to the rest of the year.
"""

import argparse
import os
import tempfile
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from dev.bench.figures import DAYS, figures
from dev.bench.harness import report
from dev.bench.why import time_command
from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.events import dataset_entry
from runlink.core.figures import figures_facet
from runlink.core.settings import load_settings
from runlink.store import tables
from runlink.store.database import Store
from runlink.store.keys import to_micros
from tests.support.history import Story, at, table

_HOUR = 3_600_000_000
_SECOND = timedelta(seconds=1)
_CATALOG = "datasets: [{match: 'm*9', tier: 0}, {match: m9, sla: {ready_by: '0 6 * * *'}}]"


def one_build(size: int, day: int) -> Story:
    """Chains of ten tested models below each source. Every other chain has an incremental model."""
    story, start, now = Story(), at(days=day), max(day, 0) + 0.02
    for name, fails in (("calendar", True), ("rates", day % 3 == 1)):
        story.run(name, start, [], [name], took=_SECOND)
        story.check(name, start + 2 * _SECOND, "failed" if fails else "passed")
    for n in range(size):
        chain, when = n // 10, start + (n + 5) * _SECOND
        share = (1 - n % 10 / 20) * (0.9 if 3 <= n < 10 and day == DAYS - 1 else 1)
        source = dataset_entry(table(f"s{chain}"), read=figures_facet(figures("source", chain, 1, now)))
        reads = [f"m{n - 1}"] if n % 10 else [source, "calendar", *["rates"] * (1 - chain % 2)]
        wrote = figures_facet(figures("table", chain, share, now))
        wrote |= facets.custom("runlink_write", keepsRows=True) if n % 20 == 15 else {}
        model = dataset_entry(table(f"m{n}"), wrote=wrote)
        story.run(f"m{n}", when, reads, [model], job_facets=facets.sql(f"select {n}"), took=_SECOND / 2)
        story.check(f"m{n}", when + _SECOND * 0.75, Check("unique", "passed"))
    return story


def repeat(store: Store, day: int, hours: range) -> None:
    """Copy the build of a day to some hours after or before it."""
    span = to_micros(at(days=day)), to_micros(at(1, days=day)) - 1
    for held, time in ((tables.runs, "started_at"), (tables.writes, "at"), (tables.observations, "at")):
        changes = {
            "run_id": "run_id || :hour",
            **{it: f"{it} + :hour * {_HOUR}" for it in ("at", "started_at", "ended_at")},
        }
        columns = ", ".join(changes.get(column.name, column.name) for column in held.columns)
        with store.writing() as connection:
            connection.execute(
                sa.text(
                    f"CREATE TEMP TABLE build AS SELECT * FROM {held.name} WHERE {time} BETWEEN {span[0]} AND {span[1]}"
                )
            )
            connection.execute(
                sa.text(f"INSERT INTO {held.name} SELECT {columns} FROM build"), [{"hour": it} for it in hours]
            )
            connection.execute(sa.text("DROP TABLE build"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--days", type=int, nargs="+", default=[DAYS, 365], help=f"each at least {DAYS}, in order")
    parser.add_argument("--home", type=Path, help="keep the store here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        home = (options.home or Path(folder)).absolute()
        home.mkdir(exist_ok=True)
        (home / "catalog.yml").write_text(_CATALOG)
        os.environ |= {"RUNLINK_HOME": str(home), "RUNLINK_STORE": f"sqlite:///{home / 'lineage.db'}"}
        os.environ["RUNLINK_ALERT_URL"] = "json://localhost/never-called"
        with Store(load_settings().store) as store:
            for day in range(DAYS):
                one_build(options.models, day).save(store)
                repeat(store, day, range(1, 24))
            made = DAYS
            for days in options.days:
                if days > made:
                    one_build(options.models, DAYS - days).save(store)
                    repeat(store, 0, range((DAYS - days) * 24 + 1, (DAYS - made) * 24))
                made, asked = days, ("--at", at(days=DAYS).isoformat())
                for command in (("incidents",), ("alert", "--dry-run")):
                    what = f"runlink {' '.join(command)}, {options.models:,} models, {days} days of hourly builds"
                    report(what, time_command(*command, *asked), "s", target="2 s")


if __name__ == "__main__":
    main()
