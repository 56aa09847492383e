"""A dataset's figures over time: by the days of its time column, and from version to version."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, partial
from heapq import nsmallest
from itertools import chain, pairwise
from math import isclose
from typing import NamedTuple

from runlink.answers.explain.question import newest_figures
from runlink.answers.incidents import Incident
from runlink.answers.why.model import Suspect
from runlink.core.facets import Json
from runlink.core.figures import read_figures
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.lineage.traversal import walk
from runlink.quality.figures.forecast import forecast
from runlink.quality.figures.measurement import ROWS, WRITTEN, Measurement, from_figures, from_metrics
from runlink.quality.figures.model import Figure, wrong_columns
from runlink.quality.figures.sentences import figure_name
from runlink.quality.status import Cause
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

MOST_FIGURES = 6
MOST_DAYS = 60
MOST_VERSIONS = 90
_WITH_NO_VERSIONS = timedelta(days=90)
_DATASETS_OF_INCIDENT, _VERSIONS_OF_INCIDENT = 6, 20
_ALIKE, _ALIKE_WEEKLY = 14, 4
_ORDER = ("rows", "sum", "nulls", "share")
_NAMES = {"rows": "row count", "rows written": "rows written", "nulls": "null rate of {}", "sum": "sum of {}"}

Points = dict[datetime, float]
Range = tuple[float, float]


class Trend(NamedTuple):
    measure: str
    points: Points
    """Oldest first. A day stands at its midnight, and a version at the time of its write."""
    unusual: set[datetime]
    usual: Mapping[datetime, Range] = {}
    by_day: bool = False
    is_rate: bool = False


class Trends:
    """Those of one dataset up to `at`. `cause` is what is wrong with it, or upstream of it."""

    def __init__(
        self, history: History, dataset: Dataset, cause: Cause | None, at: datetime = NEVER, most: int = MOST_VERSIONS
    ) -> None:
        self._history, self._dataset, self._at = history, dataset, at
        self._writes = history.versions.history(dataset, at=at, limit=most)[::-1]
        self._since, anomalies = (cause.since, cause.anomalies) if cause else (NEVER, [])
        self._is_cause = cause is not None and (cause.namespace, cause.name) == dataset
        self._judged = {it.figure: set(map(_midnight, it.days)) for it in anomalies if self._is_cause}
        self._wrong_days = {_midnight(day) for it in anomalies for day in it.days}
        self._fed = _fed_columns(history, dataset, cause, at) if cause and not self._is_cause else None

    def commits(self) -> list[tuple[datetime, str]]:
        """Each SHA that differs from that of the version before."""
        visible = self._history.runs.get(it.run_id for it in self._writes)
        committed = [(it.at, it.git_sha) for it in self._writes if it.git_sha and it.run_id in visible]
        return [new for old, new in pairwise(committed) if new[1] != old[1]]

    def by_day(self) -> list[Trend]:
        """The most unusual first."""
        seen, days = self._measured(self._at, self._wrong_days if self._is_cause else ())
        earlier, earlier_days = self._measured(DAWN if self._since == NEVER else self._since - TICK)
        wanted = [it for it in seen.daily if it.measure != "share" or it in self._judged]
        before, after = cache(partial(_values, earlier, earlier_days)), cache(partial(_values, seen, days))
        restated = {it: _restated(before(it), after(it)) if earlier_days else set() for it in wanted}
        # A cause with no days of its own shows here from the first day that was restated.
        first = min(chain.from_iterable(restated.values()), default=NEVER)
        suspected = self._wrong_days or {day for day in days if day >= first}

        def trend(figure: Figure) -> Trend:
            values = after(figure)
            ordinary = {day: it for day, it in values.items() if day not in suspected}
            usual = _usual(ordinary | {day: it for day, it in before(figure).items() if day in suspected}, values)
            judged = self._judged.get(figure, set()) & values.keys()
            unusual = judged if self._is_cause else _far(values, usual, self._if_fed(figure, suspected))
            return Trend(f"{figure_name(figure, seen)} by day", values, unusual, usual, by_day=True)

        wanted.sort(key=lambda it: (it not in self._judged, -len(restated[it] & suspected), _ORDER.index(it.measure)))
        return sorted(map(trend, filter(after, wanted[:MOST_FIGURES])), key=lambda it: -len(it.unusual))

    def by_version(self) -> Iterator[Trend]:
        """The rows; then of the null rates, and of the sums that have no days, those that moved most."""
        series, undated = self._totals()
        written = {it.at: float(it.row_count) for it in self._writes if it.row_count is not None}
        series |= {} if written == series[ROWS] else {WRITTEN: written}
        columns = [it for it in series if it.column and any(series[it].values())]
        columns.sort(key=lambda it: (it not in self._judged, -_spread(series[it].values()), it))
        for figure in filter(series.get, (ROWS, WRITTEN, *columns[:MOST_FIGURES])):
            points = dict(sorted(series[figure].items())[-MOST_VERSIONS:])
            wrong = {at for at in points if at >= self._since}
            ordinary = [points[at] for at in points.keys() - wrong if figure in undated and not self._is_cause]
            usual = dict.fromkeys(wrong, (min(ordinary), max(ordinary))) if ordinary else {}
            unusual = wrong if figure in self._judged else _far(points, usual, self._if_fed(figure, wrong))
            name = _NAMES[figure.measure].format(figure.column)
            yield Trend(name, points, unusual, is_rate=figure.measure == "nulls")

    def _if_fed(self, figure: Figure, times: set[datetime]) -> set[datetime]:
        """No time is suspect for a figure that the fault cannot have moved, however much it has grown."""
        return times if self._fed is None or figure.column in self._fed else set()

    def _totals(self) -> tuple[dict[Figure, Points], set[Figure]]:
        """The figures of the whole table, with nulls as a rate; and those of them that have no days."""
        writes, (_, newest) = self._writes, self._history.versions.extent() or (NEVER, NEVER)
        window = Window(self._dataset, writes[0].at if writes else newest - _WITH_NO_VERSIONS, self._at)
        series, undated = defaultdict[Figure, Points](dict), set[Figure]()
        for seen in self._history.versions.observations([window], "metrics")[window]:
            write = writes[bisect_right(writes, seen.at, key=lambda it: it.at) - 1] if writes else None
            at, measured = write.at if write and writes[1:] else seen.at, measurement_of(seen.metrics)
            undated, rows = set(measured.undated), measured.totals.get(ROWS) or (write and write.row_count)
            for figure, value in measured.totals.items():
                if figure.measure in ("nulls", "null count") and rows:
                    series[Figure("nulls", figure.column)][at] = value / rows
                elif figure == ROWS or (figure.measure == "sum" and figure in undated):
                    series[figure][at] = value
        return series, undated

    def _measured(self, at: datetime, judged: Collection[datetime] = ()) -> tuple[Measurement, list[datetime]]:
        """With the days to plot. One that has no rows is among them. One that was not over would look like a fall."""
        measured_at, figures = newest_figures(self._history, self._dataset, at)
        seen = from_figures(figures) if figures else Measurement({})
        days = list(map(_midnight, seen.days))
        if days and seen.grain == 1:
            days = [days[-1] - timedelta(it) for it in range(min((days[-1] - days[0]).days, MOST_DAYS), -1, -1)]
        return seen, [it for it in days if it + timedelta(seen.grain) <= measured_at or it in judged][-MOST_DAYS:]


def incident_trends(history: History, incident: Incident, path: list[Dataset]) -> dict[str, Trend]:
    """The figure that best shows the fault in the cause, and in the most urgent tables, as they were while wrong."""
    cause, end = next(iter(incident.evidence), None), incident.fixed or incident.ended
    tables = dict.fromkeys([path[0], *(it.key for it in incident.reached if not it.is_consumer)])
    found = {}
    for name in sorted(list(tables)[:_DATASETS_OF_INCIDENT], key=path.index):
        trends = Trends(history, name, cause, end - TICK if end else NEVER, _VERSIONS_OF_INCIDENT)
        daily = trends.by_day()
        if best := next((it for it in chain(daily, trends.by_version()) if it.unusual), daily[0] if daily else None):
            found[str(name)] = best
    return found


def blamed_commits(suspect: Suspect | None) -> list[tuple[datetime, str]]:
    """Oldest first, at the time of their first build. That build's own commit may be a later, harmless one."""
    if not (suspect and suspect.code and suspect.at):
        return []
    shas = [it.sha for it in reversed(suspect.code.commits)] or [suspect.code.bad_sha or ""]
    return [(suspect.at, sha) for sha in shas if sha and sha != suspect.code.good_sha]


def measurement_of(facet: Json) -> Measurement:
    return from_figures(figures) if (figures := read_figures(facet)) else from_metrics(facet)


def _fed_columns(history: History, dataset: Dataset, cause: Cause, at: datetime) -> Collection[str] | None:
    """Those of a dataset that come from the wrong columns of the cause. None is all."""
    if (columns := wrong_columns(cause.anomalies)) is None:
        return None
    graph = history.graph(None if at == NEVER else at)
    reached = walk(graph, {Dataset(cause.namespace, cause.name): columns}).reached.get(dataset)
    return () if reached is None else None if reached.by_table or reached.rows else reached.columns


def _values(seen: Measurement, days: list[datetime], figure: Figure) -> Points:
    return {day: value for day in days if (value := seen.on(figure, day.date())) is not None}


def _restated(before: Points, after: Points) -> set[datetime]:
    return {day for day in before.keys() & after.keys() if not isclose(before[day], after[day])}


def _usual(ordinary: Points, days: Collection[datetime]) -> dict[datetime, Range]:
    """The range of the nearest ordinary days: of the same weekday, if the figure follows the week."""
    if len(ordinary) < 2:
        return {}
    points = sorted((day.toordinal(), value) for day, value in ordinary.items())
    weekly = forecast(points, points[-1][0] + 1).weekly
    found = {}
    for day in days:
        distances = ((abs(other - day.toordinal()), value) for other, value in points)
        alike = [it for it in distances if not weekly or it[0] % 7 == 0]
        if values := [value for _, value in nsmallest(_ALIKE_WEEKLY if weekly else _ALIKE, alike)]:
            found[day] = min(values), max(values)
    return found


def _far(points: Points, usual: Mapping[datetime, Range], among: set[datetime]) -> set[datetime]:
    def is_near(value: float, low: float, high: float) -> bool:
        slack = max((high - low) / 2, abs(value) / 50)
        return low - slack <= value <= high + slack

    return {at for at in among & usual.keys() if not is_near(points[at], *usual[at])}


def _spread(values: Collection[float]) -> float:
    """Of a sum, relative to its size. Of a rate, as it is."""
    return (max(values) - min(values)) / max(1, *map(abs, values))


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
