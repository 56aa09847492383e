"""What a suspect shows for itself: the figures at each step of its path, and a query for a source's rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date

from runlink.answers.why.comparison import Comparison
from runlink.answers.why.figures import Figures
from runlink.answers.why.model import Evidence, Finding
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.lineage.traversal import Walk, walk
from runlink.quality.figures.additions import MISDATED
from runlink.quality.figures.differences import before_and_after, is_new_day
from runlink.quality.figures.measurement import ROWS, SHARES, WRITTEN
from runlink.quality.figures.model import Anomaly, Figure
from runlink.quality.figures.sentences import figure_name
from runlink.quality.figures.step import Seen, relative
from runlink.quality.taint.states import Tracer
from runlink.store.reads.facets import schema_fields

MAX_STEPS = 20
_GROWTH = 0.05
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SIZES = re.compile(r"from (\d+(?:\.\d+)?) to (\d+(?:\.\d+)?)", re.ASCII)
_SIGNS = {"below zero": "< 0", "of zero": "= 0"}
_BACKTICKS = ("bigquery", "databricks", "mysql", "hive", "spark")


def column_walks(
    history: History, tracer: Tracer, comparison: Comparison, cause: Finding | None, narrowed: Walk | None
) -> Iterator[Walk]:
    """What feeds the column asked about. For the cause, also what its columns feed, and what feeds the dataset."""
    top = comparison.top.dataset
    if narrowed:
        yield narrowed
    elif cause:
        schema = history.facets.of_datasets([top], ["schema"]).get(top, {}).get("schema")
        if columns := [field["name"] for field in schema_fields(schema)]:
            yield comparison.feeding({top: columns})
    if cause and cause.columns:
        yield walk(tracer.virtual.graph, {cause.dataset: cause.columns}, depth=MAX_STEPS)


def evidence(
    history: History, figures: Figures, path: Sequence[Dataset], moved: Mapping[Dataset, Anomaly], walks: Iterable[Walk]
) -> Iterator[Evidence]:
    """At each step the figure that moved most over the affected days, among the columns that `walks` reached."""
    # The days are those of the first step that has any: a lookup table has none.
    anomaly = min((moved[name] for name in path if name in moved), key=lambda it: not it.days, default=None)
    if anomaly is None:
        return
    walked = list(walks)  # Only now, since they take long in a large graph.
    steps = [name for name in (*path[:-1][: MAX_STEPS - 1], path[-1]) if name in figures.seen]
    visible = history.runs.get(seen.run_id for name in steps for seen in figures.seen[name])
    for name in steps:
        old, new = figures.seen[name]
        if old.run_id not in visible or new.run_id not in visible:
            continue
        days = (anomaly.compared or anomaly.days) if old.measurement.days and new.measurement.days else ()
        if (own := moved.get(name)) and own.before is not None and own.after is not None:
            figure, pair, days = own.figure, (own.before, own.after), own.compared or own.days
            is_estimate = own.rule != "restated"
        elif pairs := _candidates(figures, name, anomaly, days, walked):
            most = max(relative(*it) for it in pairs.values())
            near = [it for it in pairs if relative(*pairs[it]) >= 0.8 * most]
            figure = max(near, key=lambda it: (it == anomaly.figure, it != ROWS, abs(pairs[it][0]), it))
            pair, is_estimate = pairs[figure], any(is_new_day(old, new, day) for day in days)
        else:
            continue
        words = figure_name(figure, new.measurement)
        yield Evidence(name.name, words, *pair, list(days), str(name), new.at, is_estimate)


def _candidates(
    figures: Figures, name: Dataset, anomaly: Anomaly, days: Sequence[date], walks: Sequence[Walk]
) -> dict[Figure, tuple[float, float]]:
    old, new = figures.seen[name]
    listed = new.measurement.daily if days else new.measurement.totals
    wanted = [it for it in listed if it.measure not in (*SHARES, "distinct") or it == anomaly.figure]
    for reached in (it.reached.get(name) for it in walks):
        if reached and not reached.by_table:
            wanted = [it for it in wanted if it.column in reached.columns] or wanted
    pairs = {it: both for it in wanted if (both := before_and_after(old, new, it, days))}
    # A whole table's totals grow with every load, which is no sign of the fault.
    moves = {it.figure for it in figures.moves(name)} if not days else pairs.keys()
    return {it: both for it, both in pairs.items() if it in moves or relative(*both) > _GROWTH}


def rows_query(dataset: Dataset, seen: Seen, anomaly: Anomaly) -> str | None:
    """SQL that shows the rows behind an anomaly of a table that Runlink measured."""
    figures, (measure, column, _) = seen.measurement.figures, anomaly.figure
    if figures is None or anomaly.figure == WRITTEN:
        return None
    mark = "`" if dataset.namespace.startswith(_BACKTICKS) else '"'

    def quoted(name: str) -> str:
        return name if _PLAIN_NAME.fullmatch(name) else f"{mark}{name.replace(mark, mark * 2)}{mark}"

    table = ".".join(map(quoted, dataset.name.split(".")))
    name = quoted(next((it for it in figures.columns if it.lower() == column), column))
    day = figures.time_column and f"cast({quoted(figures.time_column.name)} as date)"
    if day and (anomaly.rule == "stopped" or (anomaly.figure in (MISDATED, ROWS) and not anomaly.days)):
        return f"select {day}, count(*) from {table} group by 1 order by 1 desc"
    conditions = [f"{name} is null"] if measure == "nulls" else []
    if band := _SIZES.fullmatch(anomaly.figure.category.replace(",", "")):
        conditions.append(f"{name} >= {band[1]} and {name} < {band[2]}")
    elif sign := _SIGNS.get(anomaly.figure.category):
        conditions.append(f"{name} {sign}")
    if day and (days := anomaly.days):
        span = f"= date '{days[0]}'" if len(days) == 1 else f"between date '{days[0]}' and date '{days[-1]}'"
        conditions.insert(0, f"{day} {span}")
    is_grouped = measure == "distinct" or (measure == "share" and not anomaly.figure.is_band)
    where = f" where {' and '.join(conditions)}" if conditions else ""
    return (
        f"select {name}, count(*) from {table}{where} group by 1 order by 2 desc"
        if is_grouped
        else f"select * from {table}{where}"
    )
