"""A history that is just past each limit in the table of docs/guides/pages.md."""

from datetime import timedelta
from types import SimpleNamespace

from runlink.core import facets
from runlink.core.columns import ColumnInput
from runlink.core.figures import ColumnFigures, Days, Figures, TimeColumn, figures_facet
from runlink.core.times import now
from tests.support.history import Story, at, entry, table


def build(store):
    story = Story()
    _fan_out(story)
    _long_history(story)
    _long_formula(story)
    _ended_incidents(story)
    story.describe("big.wide", at(0), schema={f"c{number}": "int" for number in range(2001)})
    for job, days in (("checked_soon", 7), ("checked_late", 9)):
        story.run(job, at(0), writes=[f"big.{job}"])
        story.check(f"big.{job}", at(days=days), "failed")
    earlier, later = (_large_run(story, day) for day in (0, 1))
    story.save(store)
    return SimpleNamespace(earlier=earlier, later=later)


def build_huge(store):
    """A table with 100,001 sources."""
    story = Story()
    story.declare("gather", at(0), [f"huge.t{number}" for number in range(100_001)], ["huge.all"])
    story.save(store)


def _ended_incidents(story):
    """Tables that were bad for an hour, 34 and 36 days ago, and a job that read each."""
    for days in (34, 36):
        for hour, outcome in enumerate(("failed", "passed")):
            start, name = now() - timedelta(days=days, hours=-hour), f"big.ended_{days}"
            story.run(f"load_{days}", start, writes=[name])
            story.check(name, start + timedelta(minutes=2), outcome)
            story.run(f"read_{days}", start + timedelta(minutes=4), [name], [f"big.read_{days}"])


def _fan_out(story):
    """A bad table that 2,501 others read, which are in 1,001 schemas."""
    hub = entry("big.hub", columns={"id": ["big.ids.id"], "note": ["big.notes.note"]})
    story.run("hub", at(1), ["big.ids", "big.notes"], [hub])
    story.check("big.hub", at(2), "failed")
    reports = [f"fan.s{number % 1001:04}.report_{number:04}" for number in range(2501)]
    story.declare("reports", at(0), ["big.hub"], reports)
    story.describe(reports[1000], at(0), tags={"tier": 7})


def _long_history(story):
    """91 versions by 6 jobs, the last with 7 figures for each of 61 days. Another table has very long SQL."""
    days = [at(days=number - 70).date() for number in range(61)]
    sums = {f"amount_{number}": [100.0 + number] * 61 for number in range(6)}
    columns = {"day": ColumnFigures("date", 0)} | {name: ColumnFigures("int", 0, sum(it)) for name, it in sums.items()}
    figures = Figures("table", 610, columns, TimeColumn("day", "values"), Days(days, [10] * 61, sums=sums))
    for number in range(91):
        tall = entry("big.tall", rows=610)
        tall["outputFacets"] |= figures_facet(figures) if number == 90 else {}
        sql = facets.sql(f"select {number % 6} as id")
        story.run(f"tall_{number % 6}", at(minutes=2 * number), [f"big.in_{number % 6}"], [tall], job_facets=sql)
    for name, length in (("coloured", 20_000), ("plain", 20_001)):
        sql = facets.sql("select 1 as id -- ".ljust(length, "x"))
        story.run(name, at(0), ["big.ids"], [f"big.{name}"], job_facets=sql)


def _long_formula(story):
    """A column that is calculated in 101 steps."""
    for step in range(1, 102):
        source = table(f"big.step_{step - 1}")
        made = entry(f"big.step_{step}", columns={"n": [ColumnInput(source, "n", "DIRECT", "TRANSFORMATION")]})
        story.run(
            f"step_{step}",
            at(minutes=2 * step),
            [source],
            [made],
            job_facets=facets.sql(f"select n + {step} as n from {source.name}"),
        )


def _large_run(story, day):
    """401 runs of the DAG `other`, of which the last fails on the second day."""
    dag = story.dag("other", at(days=day), took=timedelta(hours=8))
    for number in range(400):
        outcome = "failed" if day and number == 399 else "succeeded"
        story.run(f"other.task_{number:03}", at(days=day, minutes=number), parent=dag, outcome=outcome)
    return dag.run.run_id
