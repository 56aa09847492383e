"""A dataset's row count and null rates over time, with the commits that wrote it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise

import msgspec

from runlink.core.facets import Json
from runlink.core.figures import read_figures
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.figures.measurement import ROWS, from_figures, from_metrics
from runlink.quality.status import Version
from runlink.store.reads.windows import Window

MAX_NULL_RATES = 5
PLOTTED_VERSIONS = 90
_WITH_NO_VERSIONS = timedelta(days=90)
_MOST_POINTS = 200

Range = tuple[float, float]


class Trend(msgspec.Struct):
    measure: str
    """`row count`, `rows written`, `null rate`, or a figure by day."""
    column: str | None
    points: list[tuple[datetime, float]]
    """Oldest first. A measure of a version stands at the time of its write."""
    commits: list[tuple[datetime, str]]
    """Each SHA that differs from that of the version before."""
    usual: dict[datetime, Range] = {}
    unusual: set[datetime] = set()
    by_day: bool = False


def trends(history: History, dataset: Dataset, versions: list[Version]) -> list[Trend]:
    """`versions` are oldest first. Of the null rates, those that moved most are kept."""
    extent = history.versions.extent()
    if not extent:
        return []
    window = Window(dataset, versions[0].at if versions else extent[1] - _WITH_NO_VERSIONS)
    times = [version.at for version in versions]
    series: dict[tuple[str, str], dict[datetime, float]] = {}
    for seen in history.versions.observations([window], "metrics")[window]:
        version = versions[bisect_right(times, seen.at) - 1] if versions else None
        for key, value in _values(seen.metrics, version.row_count if version else None):
            series.setdefault(key, {})[version.at if version and len(versions) > 1 else seen.at] = value
    commits = new_commits(versions)

    def points(values: dict[datetime, float]) -> list[tuple[datetime, float]]:
        return sorted(values.items())[-_MOST_POINTS:]

    written = {version.at: float(version.row_count) for version in versions if version.row_count is not None}
    counted = series.get(("row count", ""), {})
    rates = {column: values for (measure, column), values in series.items() if measure == "null rate"}
    rates = {column: values for column, values in rates.items() if any(values.values())}
    moved = sorted(rates, key=lambda column: (min(rates[column].values()) - max(rates[column].values()), column))
    found = [
        Trend("row count", None, points(counted), commits),
        Trend("rows written", None, points({} if written == counted else written), commits),
        *(Trend("null rate", column, points(rates[column]), commits) for column in moved[:MAX_NULL_RATES]),
    ]
    return [trend for trend in found if trend.points]


def new_commits(versions: Iterable[Version]) -> list[tuple[datetime, str]]:
    committed = [(version.at, version.git_sha) for version in versions if version.git_sha]
    return [new for old, new in pairwise(committed) if new[1] != old[1]]


def _values(facet: Json, written: int | None) -> Iterator[tuple[tuple[str, str], float]]:
    figures = read_figures(facet)
    totals = (from_figures(figures) if figures else from_metrics(facet)).totals
    if ROWS in totals:
        yield ("row count", ""), totals[ROWS]
    if rows := totals.get(ROWS) or written:
        nulls = ((it.column, count) for it, count in totals.items() if it.measure in ("nulls", "null count"))
        yield from ((("null rate", column), count / rows) for column, count in nulls)
