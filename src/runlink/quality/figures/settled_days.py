"""The strongest evidence: a day has other figures than it had, and such days do not change of themselves."""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, timedelta
from statistics import median

from runlink.quality.figures.measurement import ROWS, SHARES, YOUNG, Measurement
from runlink.quality.figures.model import Figure
from runlink.quality.figures.step import Cell, Changes, Step, relative

_EXACT = 0.01
_FLOOR = 0.02
_LEARNT_AFTER = 2
_FEW_ROWS = 2
_ALL_DAYS = -1
_TIME_OF_LAST_CHANGE = re.compile(r"updat|modif|chang|last|latest|valid_to|synced")


class Settling:
    """Learns how much each figure of a table ordinarily changes by, at each age of a day."""

    def __init__(self) -> None:
        self._most: dict[Figure, dict[int, float]] = {}
        self._steps = 0

    def learn(self, step: Step) -> None:
        self._steps += step.advance > 0
        for figure, changes in _of_ended_days(step).items():
            most = self._most.setdefault(figure, {})
            sizes = {step.was.age(day): _size(step, figure, day) for day in changes}
            sizes = {age: size for age, size in sizes.items() if age >= 0}
            sizes[_ALL_DAYS] = _total_size(step, figure, _unexplained(step, figure))
            # Measurements may be many days apart, and old days drift with the time that passes.
            sizes = {age: it if 0 <= age <= YOUNG else it / max(1, step.advance) for age, it in sizes.items()}
            most |= {age: max(size, most.get(age, 0)) for age, size in sizes.items()}

    def never_settles(self, figure: Figure) -> bool:
        return self._most.get(figure, {}).get(_ALL_DAYS, 0) > _EXACT / 5

    def restated(self, step: Step) -> list[Cell]:
        found: list[Cell] = []
        for figure, changes in _of_ended_days(step).items():
            days = [day for day in _comparable(step, changes) if self._is_off(step, figure, day)]
            days = sorted({*days, *self._changed_with_the_code(step, figure, changes)})
            settled = _unexplained(step, figure)
            if len(days) > 2 or self._is_off_in_all(step, figure, settled):
                days = sorted({*days, *(day for day in settled if _size(step, figure, day) > _EXACT / 5)})
            runs_on = len(days) > 2 and step.was.age(days[-1]) <= YOUNG + 1
            found += (Cell("restated", figure, day, *changes[day], runs_on=runs_on) for day in days)
        by_day = {cell.figure for cell in found}
        older = [cell for cell in _older_rows(step) if cell.figure not in by_day]
        found += older if older and (not step.knows_inputs or step.should_be_same or step.code.changed) else ()
        return [] if found and self._is_expected(step) else found

    def _is_expected(self, step: Step) -> bool:
        """Whether a table such as this restates its past as a matter of course."""
        old, new = step.was.measurement, step.after.measurement
        if not step.changes or step.should_be_same or (step.knows_inputs and step.code.changed):
            return False
        if new.figures and (new.figures.full_refresh or new.figures.kind == "snapshot") and not step.code.changed:
            return True
        lost = [before - after for before, after in step.changes.get(ROWS, {}).values() if after < before]
        if lost and (new.total(ROWS) or 0) >= (old.total(ROWS) or math.inf):  # The rows have moved to other days.
            if _TIME_OF_LAST_CHANGE.search(new.time_column or ""):
                return True
            if len(lost) > 2 and (self._steps < _LEARNT_AFTER or sum(lost) > (old.total(ROWS) or 0) / 2):
                return True
        # A table of open cases loses about a day's rows each day.
        turnover = step.advance * max(map(old.rows, old.days[-YOUNG:]), default=0)
        if len(lost) > YOUNG and self._steps < _LEARNT_AFTER and sum(lost) <= turnover:
            return True
        # A total for each customer moves with every order, and nothing tells that from a fault the first time.
        lookups = [it for it in step.inputs if it.after and not it.after.days and it.before is not it.after]
        return step.knows_inputs and self._steps < _LEARNT_AFTER and step.input_growth > 0 and not lookups

    def _is_off(self, step: Step, figure: Figure, day: date) -> bool:
        size = _size(step, figure, day)
        if size <= _EXACT:
            return False
        if step.should_be_same:
            return True
        age, rows = step.was.age(day), max(1, step.was.measurement.rows(day))
        learnt = max((it for at, it in self._most.get(figure, {}).items() if at >= age // 2), default=0)
        allowed = _FLOOR + 3 * learnt * (max(1, step.advance) if age > 2 * YOUNG else 1)
        allowed += self._prior(step, figure, day, age) + min(0.3, (10 if figure.measure == "share" else 3) / rows)
        if figure != ROWS and day in step.changes.get(ROWS, ()):
            allowed += 2 * _size(step, ROWS, day)
        if size <= allowed or size <= allowed + 3 * step.input_changes.get(day, 0):
            return False
        if step.knows_inputs and self._steps < _LEARNT_AFTER and step.input_growth and size < 0.5:
            return False
        old, new = step.changes[figure][day]
        return abs(new - old) > self._by_updates(step, figure, age) and not _has_become_ordinary(step, figure, day)

    def _by_updates(self, step: Step, figure: Figure, age: int) -> float:
        """How much updates to single rows may change a day by.

        Where rows are updated for weeks, as deals and refunds are, old days differ from young ones. So the scatter
        between days bounds a build's change, until the sum has been seen to stay still at such an age.
        """
        old = step.was.measurement
        if step.should_be_same or step.code.changed:
            return 0
        if figure.measure != "sum":  # A table with a row a day for each shop has none to spare.
            return _FEW_ROWS * (len(set(old.daily[ROWS])) > 3)
        if old.is_flag(figure):
            return max(_FEW_ROWS, 2 * old.scatter(figure))
        has_moved = any(at >= min(age // 2, YOUNG) for at in self._most.get(figure, ()))
        return 2 * old.scatter(figure) if has_moved or self._steps <= _LEARNT_AFTER else 0

    def _changed_with_the_code(self, step: Step, figure: Figure, changes: Changes) -> list[date]:
        """An incremental model builds only young days again, so a change of its code shows only among late rows."""
        learnt, days = self._most.get(figure, {}), []
        for day in filter(step.was.is_over, _comparable(step, changes)):
            age, rows = step.was.age(day), max(1, step.was.measurement.rows(day))
            allowed = _FLOOR + 2.5 * max(learnt.get(it, 0) for it in (age - 1, age, age + 1) if it > 0 or it == age)
            if self._steps < _LEARNT_AFTER or rows < 30:
                allowed += 3 * step.input_changes.get(day, 0)
            days += [day] if _size(step, figure, day) > allowed + 2 / rows * (rows >= 30) else []
        return days if days[1:] and step.knows_inputs and step.code.changed else []

    def _prior(self, step: Step, figure: Figure, day: date, age: int) -> float:
        """What late rows and updates may do to any table."""
        old, new = step.changes[figure][day]
        is_new = self._steps < _LEARNT_AFTER
        if not step.was.is_over(day) and (figure != ROWS or new > old):
            return math.inf
        if figure == ROWS:
            if new < old and not step.inputs:
                return 0
            return math.inf if age <= 1 and is_new else (0.35 if is_new else 0.1) * (age <= YOUNG)
        if figure.measure == "nulls":
            return math.inf if new < old and age <= 4 * YOUNG else 0
        if figure.measure == "share":
            return math.inf if age <= YOUNG or is_new else 0.05  # An invoice turns overdue at any age.
        return (0.5 if is_new else 0.05) * (age <= YOUNG)

    def _is_off_in_all(self, step: Step, figure: Figure, days: list[date]) -> bool:
        if not days or _total_size(step, figure, days) <= (allowed := self._allowed_in_all(step, figure)):
            return False
        if step.should_be_same or step.code.changed:
            return True
        return _total_size(step, figure, [it for it in days if not _has_become_ordinary(step, figure, it)]) > allowed

    def _allowed_in_all(self, step: Step, figure: Figure) -> float:
        if step.should_be_same:
            return _EXACT
        allowed = _FLOOR + 3 * self._most.get(figure, {}).get(_ALL_DAYS, 0) * max(1, step.advance)
        old = step.was.measurement
        if figure.measure == "sum" and (whole := sum(map(abs, filter(None, old.daily.get(figure, ()))))):
            allowed = max(allowed, self._by_updates(step, figure, 2 * YOUNG) * math.sqrt(len(old.days)) / whole)
        if step.knows_inputs:
            return allowed + (min(0.03, step.input_growth) if self._steps < _LEARNT_AFTER else 0)
        return allowed + 3 / max(1, sum(map(old.rows, old.days))) * (figure.measure != "sum")


def _of_ended_days(step: Step) -> dict[Figure, Changes]:
    """The changes, less those of figures that changed only as a day went on."""
    last_over = step.was.last_over
    return {
        figure: changes
        for figure, changes in step.changes.items()
        if next(iter(changes)) <= last_over or (figure == ROWS and any(new < old for old, new in changes.values()))
    }


def _comparable(step: Step, days: Changes) -> list[date]:
    """Without the oldest days of a table that keeps a fixed number, and without the future."""
    old, new = step.was, step.after
    passed = max(step.advance, (new.at.date() - old.at.date()).days)
    start = old.measurement.days[0] + timedelta(days=passed + 1 if passed and old.measurement.days[2:] else 0)
    return [day for day in days if start <= day <= old.at.date() or (not passed and day < start)]


def _unexplained(step: Step, figure: Figure) -> list[date]:
    """The changed days that should have been still: not young, and not changed in an input."""
    days = _comparable(step, step.changes.get(figure, {}))
    if step.should_be_same:
        return days
    young = min(YOUNG, len(step.was.measurement.days) // 3)
    old = [day for day in days if step.was.age(day) > young]
    return [day for day in old if _size(step, figure, day) > 3 * step.input_changes.get(day, 0)]


def _size(step: Step, figure: Figure, day: date) -> float:
    """How much a day changed, as a share of the figure, or of the rows for a figure that counts some of them."""
    old, new = step.changes[figure][day]
    if figure.measure in SHARES:
        return abs(new - old) / max(1, step.was.measurement.rows(day), step.after.measurement.rows(day))
    size = relative(old, new)
    if figure != ROWS and day in step.changes.get(ROWS, ()):  # Late rows move a sum, and leave the mean.
        means = [it.measurement.level(figure, day) for it in (step.was, step.after)]
        return min(size, relative(*(it or 0 for it in means)) if all(means) else size)
    return size


def _total_size(step: Step, figure: Figure, days: list[date]) -> float:
    if not days:
        return 0
    change = abs(sum(step.changes[figure][day][1] - step.changes[figure][day][0] for day in days))
    old = step.was.measurement
    start = bisect_left(old.days, min([days[0], *step.after.measurement.days[:1]]))
    whole = old.daily.get(ROWS if figure.measure in SHARES else figure, [])[start:]
    return change / (sum(map(abs, filter(None, whole))) or change or 1)


def _has_become_ordinary(step: Step, figure: Figure, day: date) -> bool:
    """A day that stood out and now does not: its rows have come at last, or have the status of the days before it."""
    old, new = step.was.measurement, step.after.measurement
    peers = [it for it in old.days if it != day and (figure != ROWS or (it - day).days % 7 == 0)]
    if figure.measure in SHARES:
        peers = [it for it in peers if it < day][-2 * YOUNG :] or peers
    elif len(step.changes[figure]) > len(old.days) / 2:
        return False
    levels = [level for it in peers if (level := old.level(figure, it)) is not None]
    then, now = old.level(figure, day), new.level(figure, day)
    if not levels or then is None or now is None:
        return then is None
    usual = median(levels)
    return relative(then, usual) > 0.2 and abs(now - usual) < abs(then - usual) / 2


def _older_rows(step: Step) -> Iterator[Cell]:
    """Those from before the days that are measured, and those with no time."""
    old, new = step.was.measurement, step.after.measurement
    if old is new or not (old.days and new.days) or old.time_column != new.time_column:
        return
    start = max(old.days[0], new.days[0])
    if old.covers(date.min):
        return
    for figure in (it for it in new.daily if it.measure != "share" and it in old.daily):
        before, after = (_before_day(it, figure, start) for it in (old, new))
        if before is None or after is None:
            continue
        # Filling nulls in is ordinary, and their number counts against the rows.
        is_nulls = figure.measure == "nulls"
        change = after - before if is_nulls else abs(after - before)
        allowed = 2 * _FLOOR + step.advance / len(old.days) + step.input_growth
        if change > allowed * abs(old.totals[ROWS if is_nulls else figure]) and change > _FLOOR * abs(before):
            yield Cell("restated", figure, None, old.totals[figure], old.totals[figure] + after - before)


def _before_day(seen: Measurement, figure: Figure, start: date) -> float | None:
    values = seen.daily[figure][bisect_left(seen.days, start) :]
    return None if None in values or figure not in seen.totals else seen.totals[figure] - sum(filter(None, values))
