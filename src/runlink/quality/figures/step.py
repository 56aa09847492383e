"""Two measurements of a dataset in a row, with what is known of its inputs and its code in between."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property
from typing import NamedTuple

from runlink.core.figures import MIN_CATEGORY_ROWS
from runlink.core.names import Dataset
from runlink.quality.figures.measurement import ROWS, Measurement
from runlink.quality.figures.model import Figure, Rule

NOISE = 1e-6
"""Sums of floats differ by less than this from run to run."""


Changes = dict[date, tuple[float, float]]
"""The old and the new value of a figure, by day, in order."""


@dataclass(slots=True)
class Seen:
    """A measurement, and when it was made."""

    at: datetime
    run_id: str
    measurement: Measurement
    newest: date | None = field(init=False, default=None)
    """Rows dated in the future do not count."""
    last_over: date = field(init=False)
    """The last day, or start of a week or month, that had ended."""

    def __post_init__(self) -> None:
        days, grain, today = self.measurement.days, self.measurement.grain, self.at.date()
        self.newest = days[place - 1] if (place := bisect_right(days, today)) else None
        self.last_over = date.fromordinal(max(1, today.toordinal() - (31 if grain >= 28 else grain)))

    def age(self, day: date) -> int:
        """In days, or in months for a table of months. The newest is 0."""
        return ((self.newest or day) - day).days // self.measurement.grain

    def is_over(self, day: date) -> bool:
        return day <= self.last_over


class Other(NamedTuple):
    """An input, or a source that is loaded beside this one. None where it was not measured at that time."""

    dataset: Dataset
    before: Measurement | None
    after: Measurement | None


class Code(NamedTuple):
    changed: bool
    reads_clock: bool = False


class Cell(NamedTuple):
    """A figure that is off, for one day or for the whole table."""

    rule: Rule
    figure: Figure
    day: date | None
    expected: float
    value: float
    sentence: str = ""
    """Left empty where the numbers say it all."""
    runs_on: bool = False
    """Every later day is taken to be wrong too, since this is the last of many that could be compared."""


@dataclass(eq=False)
class Step:
    before: Seen | None
    after: Seen
    inputs: Sequence[Other] = ()
    find_code: Callable[[], Code] = lambda: Code(changed=False)
    find_siblings: Callable[[], Sequence[Other]] = tuple
    find_linked: Callable[[], Sequence[Other]] = tuple
    has_code_of: Callable[[Seen], bool] = lambda _: False
    earlier: Sequence[Step] = ()
    """The last few steps that each brought a new day."""
    repaired: Collection[date] = ()
    """Days that were once wrong, and so say nothing of how days settle."""
    closely: bool = False
    """Once data is known to be wrong, a change that is too small to raise an alarm is still worth a look."""
    changes: dict[Figure, Changes] = field(init=False)
    """Of the days that both measurements have."""

    def __post_init__(self) -> None:
        self.changes = day_changes(self.before.measurement, self.after.measurement) if self.before else {}

    @property
    def was(self) -> Seen:
        """`before`, for the rules that run only where there is one."""
        assert self.before is not None
        return self.before

    @cached_property
    def code(self) -> Code:
        return self.find_code()

    @property
    def has_new_code(self) -> bool:
        """An incremental model's first whole day with new code comes a build or two after the change."""
        figures = self.after.measurement.figures
        earlier = self.earlier[-2:] if figures and figures.keeps_old_rows else ()
        return any(it.code.changed for it in (self, *earlier))

    @cached_property
    def siblings(self) -> Sequence[Other]:
        return self.find_siblings()

    @cached_property
    def linked(self) -> Sequence[Other]:
        """The siblings that share a key with it, where one of the two has no days."""
        return self.find_linked()

    @cached_property
    def knows_inputs(self) -> bool:
        """Otherwise it is judged as a source is."""
        return bool(self.inputs) and all(it.before and it.after for it in self.inputs)

    @cached_property
    def should_be_same(self) -> bool:
        """It was built again from the same data, and does not depend on the time."""
        same = self.knows_inputs and all(_is_same(it.before, it.after) for it in self.inputs)
        return same and not self.code.reads_clock

    @property
    def input_growth(self) -> float:
        return max(map(abs, self.input_trends))

    @cached_property
    def input_trends(self) -> tuple[float, float]:
        """The most that the rows or a sum of an input has fallen by, and risen by, as signed shares."""
        pairs = [(it.before.totals, it.after.totals) for it in self.inputs if it.before and it.after]
        sizes = ((old[it], new[it]) for old, new in pairs for it in new if it.measure in ("rows", "sum") and it in old)
        trends = [0, *(math.copysign(relative(old, new), abs(new) - abs(old)) for old, new in sizes)]
        return min(trends), max(trends)

    @cached_property
    def input_changes(self) -> dict[date, float]:
        """The most that any figure of an input has changed by on each day, as a share."""
        most: dict[date, float] = {}
        for _, before, after in self.inputs:
            for figure, changes in day_changes(before, after).items() if before and after else ():
                for day, (old, new) in () if figure.is_band else changes.items():
                    most[day] = max(most.get(day, 0), relative(old, new))
        return most

    @cached_property
    def advance(self) -> int:
        """By how many days its newest day has moved on."""
        old, new = self.before and self.before.newest, self.after.newest
        return (new - old).days if old and new else 0


def relative(old: float, new: float) -> float:
    return abs(new - old) / max(abs(old), abs(new)) if old != new else 0


def day_changes(before: Measurement, after: Measurement) -> dict[Figure, Changes]:
    """The old and the new value of each figure that differs, on the days up to the newest that `before` has."""
    if before is after or not before.days or before.time_column != after.time_column:
        return {}
    first = before.places.get(after.days[0], 0) if after.days else 0
    length = len(before.days) - first
    # Nearly always the days line up, and nearly all values are the same.
    aligned = before.days[first:] == after.days[:length] and (not first or not after.covers(before.days[first - 1]))
    days = (
        before.days[first:] if aligned else sorted({*before.days, *(it for it in after.days if it < before.days[-1])})
    )
    found = {}
    for figure in after.daily | before.daily:
        if aligned and figure in before.daily and figure in after.daily:
            old, new = before.daily[figure][first:], after.daily[figure][:length]
        elif before.has(figure) and after.has(figure) and not _is_rare(figure, before, after):
            old, new = ([it.on(figure, day) for day in days] for it in (before, after))
        else:
            continue
        if old != new:
            start = -3 if old[:-3] == new[:-3] else 0
            pairs = zip(days[start:], old[start:], new[start:], strict=True)
            differing = {day: (a, b) for day, a, b in pairs if a != b and a is not None and b is not None}
            if changed := {day: pair for day, pair in differing.items() if relative(*pair) > NOISE}:
                found[figure] = changed
    return found


def _is_rare(figure: Figure, before: Measurement, after: Measurement) -> bool:
    """A category is counted only while enough rows share it, so a rare one may appear on days that always had it."""
    is_in_both = figure in before.daily and figure in after.daily
    rows = sum(filter(None, before.daily.get(figure) or after.daily[figure]))
    return figure.measure == "share" and not is_in_both and rows < 2 * MIN_CATEGORY_ROWS


def _is_same(before: Measurement | None, after: Measurement | None) -> bool:
    if before is after:
        return True
    if not (before and after and before.figures and after.figures) or before.days != after.days:
        return False
    if before.figures.seed_hash != after.figures.seed_hash or before.total(ROWS) != after.total(ROWS):
        return False
    shared = before.totals.keys() & after.totals.keys()
    return all(relative(before.totals[it], after.totals[it]) <= NOISE for it in shared) and not day_changes(
        before, after
    )
