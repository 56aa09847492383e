"""Judges a day that has just arrived: by its ratio to another table where one tracks it, or else by its history."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date
from statistics import linear_regression, median

from runlink.quality.figures import sentences
from runlink.quality.figures.chance import ALARM, surprise
from runlink.quality.figures.day import LEAST_DAYS, Day, log_ratio
from runlink.quality.figures.forecast import Forecast, Scale, forecast, scale_for
from runlink.quality.figures.measurement import ROWS, SHARES, YOUNG, Measurement
from runlink.quality.figures.model import Figure
from runlink.quality.figures.ratios import FLOOR, LOOSE, Ratio, by_inputs, has_moved, miss_of, ratio_cell, ratios
from runlink.quality.figures.screening import LEAST_MEAN, LEAST_ROWS, copied, is_in_range, outliers
from runlink.quality.figures.shares import by_share
from runlink.quality.figures.step import Cell, Step

# The least change that counts, as a logarithm. Holidays move the number of rows, so that needs the widest.
_ROWS_ALONE, _ROWS_TOGETHER = math.log(1.45), math.log(3.3)
_ANOTHER_UNIT = 8
"""A mean that wanders, as the weather does, counts only when it is this many times too large."""


@dataclass
class NewDays:
    accepted: dict[Figure, list[float]] = field(default_factory=dict)
    """By what factors figures were off, when they were found to be right. Each holds until an ordinary day comes."""
    _tracked: dict[Figure, Ratio] = field(default_factory=dict)
    """The series that each figure was last found to follow."""
    _added: dict[str, date] = field(default_factory=dict)
    """When each column came that old rows have no value for."""

    def note_columns(self, step: Step) -> None:
        seen = step.after.measurement
        for column in seen.types.keys() - step.before.measurement.types.keys() if step.before and seen.days else ():
            if seen.level(Figure("nulls", column), seen.days[0]) == 1:
                self._added[column] = step.after.at.date()

    def before_column(self, column: str, seen: Measurement) -> set[date]:
        """The days that say nothing of a column, since some of their rows are older than it."""
        return {day for day in seen.days if day <= added} if (added := self._added.get(column)) else set()

    def unusual(self, step: Step, days: Collection[date], wrong: set[date]) -> Iterator[Cell]:
        """Days that are `wrong` are no part of any baseline."""
        seen, same = step.after.measurement, copied(step, days)
        dated = [it for it in step.inputs if it.after and it.after.days]
        in_order, still_off = sorted(days), set[Figure]()
        for figure in seen.daily | (step.before.measurement.daily if step.before else {}):
            if figure in same or not seen.has(figure):
                continue
            by_ratio = bool(dated) and figure.measure not in SHARES
            left_out = wrong | self.before_column(figure.column, seen)
            for each in in_order if by_ratio or len(days) <= 2 * YOUNG else outliers(seen, figure, in_order):
                value = seen.on(figure, each)
                if value is None or ((figure != ROWS or dated) and each not in seen.places):
                    continue
                if (
                    self._keeps_ratio(step, figure, each, value)
                    if by_ratio
                    else is_in_range(seen, figure, each, left_out)
                ):
                    continue
                day, cell = Day(step, figure, each, value, left_out), None
                if len(day.baseline) >= LEAST_DAYS and by_ratio:
                    cell, best = by_inputs(day, dated)
                    self._tracked |= {figure: best} if best else {}
                elif len(day.baseline) >= LEAST_DAYS:
                    cell = _JUDGES.get(figure.measure, _by_history)(day)
                if cell and self._was_accepted(cell):
                    still_off.add(figure)
                elif cell:
                    left_out = left_out | {each}
                    yield cell
        if any(step.before and step.before.last_over < it <= step.after.last_over for it in days):
            self.accepted = {figure: factors for figure, factors in self.accepted.items() if figure in still_off}

    def _keeps_ratio(self, step: Step, figure: Figure, day: date, value: float) -> bool:
        if (ratio := self._tracked.get(figure)) is None:
            return False
        theirs = next((it.after for it in step.inputs if it.dataset == ratio.other), step.after.measurement)
        divisor = theirs and theirs.on(ratio.figure, day)
        return bool(divisor) and abs(log_ratio(value, ratio.usual * (divisor or 1))) < max(FLOOR, 0.7 * ratio.margin)

    def _was_accepted(self, cell: Cell) -> bool:
        factors = self.accepted.get(cell.figure, ())
        return any(not cell.expected or _is_alike(cell.value / cell.expected, it) for it in factors)


def _is_alike(factor: float, accepted: float) -> bool:
    """Nearer to the accepted change than half of its size."""
    return abs(log_ratio(factor, 1) - log_ratio(accepted, 1)) <= abs(log_ratio(accepted, 1)) / 2


def _by_rows_of_the_day(day: Day) -> Cell | None:
    """More rows have more distinct keys: as many more for a unique key, and none for the key of a few shops."""
    nulls, days = Figure("nulls", day.figure.column), [*day.baseline[-28:], day.date]
    counts = [(day.seen.rows(it) - (day.seen.on(nulls, it) or 0), day.seen.on(day.figure, it) or 0) for it in days]
    if len(days) <= 14 or not all(map(all, counts)):
        return None
    (*rows, size), (*keys, value) = ([math.log(it[side]) for it in counts] for side in (0, 1))
    slope = min(1, max(0, linear_regression(rows, keys).slope)) if len(set(rows)) > 1 else 1
    base = median(key - slope * n for n, key in zip(rows, keys, strict=True))
    worst = max(abs(key - base - slope * n) for n, key in zip(rows, keys, strict=True))
    beyond = max(0, min(rows) - size, size - max(rows))  # The slope holds only for days like those that were seen.
    margin = max(LEAST_MEAN, (1.5 if day.step.closely else 2.5 if worst < FLOOR else 4) * worst) + (
        0.6 * beyond if worst or slope < 1 else 0
    )
    expected = math.exp(base + slope * size)
    if abs(value - math.log(expected)) <= margin or abs(day.value - expected) < 5 or (worst and not day.is_over):
        return None
    text = f"has {sentences.amount(day.figure, day.value, day.seen)} for {day.name}; "
    return day.cell("ratio", expected, text + f"going by its rows it should have about {sentences.number(expected)}")


def _by_history(day: Day) -> Cell | None:
    if day.figure == ROWS and not day.is_over and day.rows <= max(map(day.seen.rows, day.baseline[-7:])):
        return None
    if day.figure != ROWS and not day.is_over and day.rows < 30:
        return None
    level, levels, is_rows = day.seen.level(day.figure, day.date), day.levels, day.figure == ROWS
    if level is None or len(levels) < LEAST_DAYS:
        return None
    scale = Scale(1) if is_rows else scale_for(list(levels.values()))
    own = forecast([(each.toordinal(), scale.of(it)) for each, it in levels.items()], day.date.toordinal())
    miss = scale.of(level) - own.value
    if is_rows and not ((miss > 0 or day.is_over) and _is_known_weekday(day)):
        return None
    if is_rows:
        floor = LEAST_ROWS if _breaks_a_fixed_count(day) else _ROWS_ALONE
        margin = max(own.margin, floor, 4 / math.sqrt(max(1, scale.back(own.value))) * (own.spread > 0))
    else:
        # The one row of a table of daily totals moves as the rows behind it do.
        floor = _ROWS_ALONE if day.rows < 5 else LEAST_MEAN * (1 if day.is_over else 5)
        margin = max(_margin_of_mean(day, level, own), floor)
    is_off = day.exceeds(miss, margin, scale.of)
    if is_off and day.seen.is_flag(day.figure) and day.rows >= 5:  # A count of a few rows varies by chance.
        is_off = surprise(level, scale.back(own.value), day.rows) > ALARM
    is_off = is_off and not min(own.alike) - floor / 2 <= scale.of(level) <= max(own.alike) + floor / 2
    if abs(miss) > max(2 * own.spread, LEAST_ROWS if is_rows else LEAST_MEAN):
        alike, apart = _siblings(day, miss)
        if apart and len(apart) >= len(alike) and not is_off:
            return ratio_cell(day, apart[0])
        if is_rows and len(alike) > len(apart) and abs(miss) < _ROWS_TOGETHER:
            return None
    if not is_off:
        return None
    days = f"{day.date:%A}s" if own.weekly else "other days"
    text = f"has {sentences.level_amount(day.figure, level, day.seen)} for {day.name}; "
    text += f"{days} have {sentences.range_text(day.figure, [round(scale.back(it), 6) for it in own.alike])}"
    return day.cell(
        "history", scale.back(own.value) * (day.value / level if level else 1 if is_rows else day.rows), text
    )


def _breaks_a_fixed_count(day: Day) -> bool:
    """As a table with a row a day for each shop has. One shop may close, and new ones may open."""
    usual, *others = set(day.levels.values())
    if others or len(day.levels) < 14:
        return False
    known = [it for it in day.seen.daily if it.measure == "share" and not it.is_band]
    is_doubled = any(0 < (day.seen.on(it, day.baseline[-1]) or 0) < (day.seen.on(it, day.date) or 0) for it in known)
    has_new_rows = any(
        sum(day.seen.on(it, day.date) or 0 for it in known if it.column == column) < day.rows
        for column in {it.column for it in known}
    )
    return day.rows <= usual - 2 or (day.rows > usual and is_doubled and not has_new_rows)


def _margin_of_mean(day: Day, level: float, own: Forecast) -> float:
    """Real means have long tails, and a short history has not shown them."""
    levels = day.levels.values()
    low, high = sorted((abs(min(levels)), abs(max(levels))))
    if min(levels) * max(levels) > 0 and high < 4 * low:
        middle = median(levels)
        is_skewed = high - low > 12 * median(abs(it - middle) for it in levels)
        reach = (3 if is_skewed else 1.5) * math.log(high / low)
        usual = max(1.25 * own.margin * day.sampling, reach, math.log(4) * (len(levels) < 14))
        if day.step.closely and len(levels) >= 14:
            return 3 * own.spread * day.sampling
        if len(levels) >= 42 and _is_even(day, own):
            usual = 4.5 * own.spread * day.sampling
        # Rows that are missing or extra, as on a holiday, are seldom like the others.
        usual += abs(miss_of(day.seen, ROWS, day)) * day.is_over
        return min(usual, math.log(_ANOTHER_UNIT * high / low))
    is_mostly_zero = median(map(abs, levels)) < high / 20
    return 0 if not is_mostly_zero and abs(level) > _ANOTHER_UNIT * high else math.inf


def _is_even(day: Day, own: Forecast) -> bool:
    """Whether every day has been about as near to the usual mean of its weekday, with no trend and no odd day."""
    weekdays: dict[int, list[float]] = {}
    for each, level in day.levels.items():
        weekdays.setdefault(each.weekday() * own.weekly, []).append(math.log(abs(level)))
    return all(abs(it - middle) < 3 * own.spread for its in weekdays.values() for middle in [median(its)] for it in its)


def _is_known_weekday(day: Day) -> bool:
    """A weekend says nothing of weekdays."""
    weekday = day.date.weekday()
    return day.seen.grain > 1 or any(it.weekday() == weekday or max(it.weekday(), weekday) < 5 for it in day.baseline)


def _is_beside(figure: Figure, day: Day) -> bool:
    """Whether it is another sum over the same rows."""
    nulls = {day.seen.on(Figure("nulls", it.column), day.date) for it in (figure, day.figure)}
    return figure != day.figure and len(nulls) == 1


def _siblings(day: Day, miss: float) -> tuple[list[Ratio], list[Ratio]]:
    """The other sources that moved with this one, and those that track it and did not."""
    alike, apart = [], []
    # Its own other sums count too, as the tax does beside the price.
    for name, theirs in [*((it.dataset, it.after) for it in day.step.siblings), (None, day.seen)]:
        figures = [it for it in theirs.daily if it.measure == day.figure.measure] if theirs else []
        figures = [it for it in figures if name or _is_beside(it, day)]
        best = theirs and min(ratios(day, name, theirs, figures), key=lambda it: it.spread, default=None)
        if not theirs or not best:
            continue
        floor = LEAST_ROWS if day.figure == ROWS else LEAST_MEAN
        if miss_of(theirs, best.figure, day) / miss > 0.5:
            alike.append(best)
        elif (
            best.spread < (LOOSE if day.figure == ROWS else FLOOR)
            and best.miss / miss > 0.5
            and len(day.baseline) >= 14
        ):
            apart += [best] if has_moved(day, best, floor) else []
    return alike, sorted(apart, key=lambda it: it.spread)


_JUDGES = {"nulls": by_share, "share": by_share, "distinct": _by_rows_of_the_day}
