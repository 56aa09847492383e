"""A table that keeps old rows holds a fault until it is rebuilt whole, or its figures show the days written again."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from typing import NamedTuple

from runlink.core.figures import Days
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.figures.readings import Readings
from runlink.quality.taint.faults import Fault, Taint
from runlink.store.reads.windows import NEVER, TICK, Window

_CLEAR_CHANGE = 0.05
_EDGE = 7
"""The oldest days that are measured may not have been compared."""
_DAYS_MEASURED = timedelta(days=60)

_Cells = dict[tuple[str, ...], float]


class ByDay(NamedTuple):
    wrong: list[date]
    right_again: list[date]
    and_earlier: bool
    """Whether the wrong days go back to where measuring starts, in a table that has older rows."""


class KeptRows:
    def __init__(self, history: History, readings: Readings, at: datetime) -> None:
        self._history = history
        self._readings = readings
        self._at = at

    def load(self, spans: Iterable[tuple[Dataset, datetime, datetime]]) -> None:
        """Read at once what the other methods need for these datasets, with their first and last wrong versions."""
        self._readings.at((name, time) for name, first, last in spans for time in (first - TICK, last, self._at))

    def _wrong_days(self, dataset: Dataset, fault: Fault, first: datetime, last: datetime) -> list[date] | None:
        """The days that the versions from `first` to `last` took wrong rows into. None if they were not measured."""
        before, after = self._days(dataset, first - TICK), self._days(dataset, last, since=last)
        if after is None:
            return None
        changed = [
            day
            for day in sorted({*after.day, *(before.day if before else ())})
            if after.covers(day) and (before is None or not _same(_cells(before, day), _cells(after, day)))
        ]
        named = {day for it in fault.anomalies for day in it.days}
        # Its time column may be another than that of the fault's dataset.
        return [day for day in changed if day in named] or changed

    def rewritten(self, dataset: Dataset, fault: Fault, first: datetime, last: datetime, whole: datetime) -> datetime:
        """When the last of those days was written again, or else `whole`, the time of its next full rebuild."""
        if fault.unusual and all(it.rule == "stopped" for it in fault.anomalies):
            return self._history.versions.replaced([(dataset, last)])[dataset, last]
        days, wrong = self._wrong_days(dataset, fault, first, last), self._days(dataset, last)
        if days is None or wrong is None or not (days or fault.unusual):
            return whole

        def is_right(time: datetime) -> bool:
            later = self._days(dataset, time, since=last + TICK)
            return later is not None and all(
                later.covers(day) and _is_rewritten(fault, _cells(wrong, day), _cells(later, day)) for day in days
            )

        end = min(whole - TICK, self._at, min(last, NEVER - _DAYS_MEASURED) + _DAYS_MEASURED)
        if not is_right(end):
            return whole
        (times,) = self._history.versions.times([Window(dataset, last + TICK, end)]).values()
        return min(times[bisect_left(times, True, key=is_right) :], default=whole)

    def days(self, last_wrong: Mapping[Taint, datetime]) -> dict[Taint, ByDay]:
        """For taints, with the time of the last version that took in each."""
        self.load((it.dataset, it.since, last) for it, last in last_wrong.items())
        return {it: self._by_day(it, last) for it, last in last_wrong.items()}

    def _by_day(self, taint: Taint, last: datetime) -> ByDay:
        name, fault, is_over = taint.dataset, taint.fault, not taint.covers(self._at)
        days, right = self._wrong_days(name, fault, taint.since, last) or [], []
        wrong, later = self._days(name, last), self._days(name, self._at, since=last + TICK)
        if wrong and later and (is_over or taint.is_kept):
            pairs = {day: (_cells(wrong, day), _cells(later, day)) for day in days if later.covers(day)}
            right = [day for day, it in pairs.items() if (not _same(*it) if is_over else _is_rewritten(fault, *it))]
        days = [] if is_over else [day for day in days if day not in right]
        oldest = wrong.day[:_EDGE] if wrong and wrong.since else []
        return ByDay(days, right, bool(oldest and days[_EDGE:] and days[0] <= oldest[-1]))

    def _days(self, dataset: Dataset, time: datetime, since: datetime | None = None) -> Days | None:
        seen = self._readings.at([(dataset, time)])[dataset, time]
        figures = seen.measurement.figures if seen and seen.at >= (since or seen.at) else None
        return figures.days if figures else None


def _cells(days: Days, day: date) -> _Cells:
    def of(n: int) -> Iterator[tuple[tuple[str, ...], float | None]]:
        yield ("rows",), days.rows[n]
        yield from ((("nulls", column), it[n]) for column, it in days.nulls.items())
        yield from ((("sum", column), it[n]) for column, it in days.sums.items())
        yield from (
            (("share", name, key), it[n]) for name, kinds in days.categories.items() for key, it in kinds.items()
        )

    return {key: value for key, value in of(days.day.index(day)) if value} if day in days.day else {}


def _moves(old: _Cells, new: _Cells) -> dict[tuple[str, ...], float]:
    """From -1, for a figure that is gone, to 1, for one that is new."""
    pairs = {key: (abs(old.get(key, 0)), abs(new.get(key, 0))) for key in old.keys() | new.keys()}
    return {key: (after - before) / max(before, after) for key, (before, after) in pairs.items()}


def _same(old: _Cells, new: _Cells) -> bool:
    return all(abs(move) < 1e-9 for move in _moves(old, new).values())


def _is_rewritten(fault: Fault, wrong: _Cells, later: _Cells) -> bool:
    """Late rows and updates change a day too, so only a clear change in the kind of figure that was wrong counts."""
    moves = _moves(wrong, later)
    growth = moves.get(("rows",), 0)
    lacked_rows = any(it.figure.measure == "rows" and (it.after or 0) < (it.before or 0) for it in fault.anomalies)
    if growth >= _CLEAR_CHANGE and lacked_rows:
        return True
    measures = {"rows", *(it.figure.measure for it in fault.anomalies)} if fault.unusual else {"rows", "sum"}
    told = [move for key, move in moves.items() if key[0] in measures]
    return any(move <= -_CLEAR_CHANGE or (move >= _CLEAR_CHANGE and abs(growth) < _CLEAR_CHANGE / 5) for move in told)
