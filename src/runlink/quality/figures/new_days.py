"""Judges a day that has just arrived: by its ratio to another table where one tracks it, or else by its history."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from runlink.core.names import Dataset
from runlink.core.wording import short
from runlink.quality.figures import sentences
from runlink.quality.figures.forecast import Forecast, Scale, forecast, scale_for
from runlink.quality.figures.measurement import ROWS, SHARES, Measurement
from runlink.quality.figures.model import Figure
from runlink.quality.figures.step import Cell, Other, Step, relative

_LEAST_DAYS = 5
_RATIO_DAYS = 21
_LEAST_ROWS = 5
# The least change that counts, as a logarithm. Holidays move the number of rows, so that needs the widest.
_ROWS_ALONE, _ROWS_BESIDE, _ROWS_TOGETHER = math.log(1.45), 0.1, math.log(3.3)
_MEAN, _RATIO, _SHARE = 0.04, 0.03, 0.03
_LOOSE = 0.12
"""Two series whose ratio usually varies by more than this do not track each other."""


class Ratio(NamedTuple):
    """How one day's figure stands to that of another table, as logarithms."""

    spread: float
    miss: float
    margin: float
    other: Dataset | None
    figure: Figure
    usual: float
    other_miss: float
    """How far the other table is from its own last few values of that weekday."""


@dataclass
class NewDays:
    """Remembers, from step to step, which series of an input each figure tracks."""

    accepted: dict[Figure, list[float]] = field(default_factory=dict)
    """By how much figures were off, as factors, when someone said that they were right."""

    def unusual(self, step: Step, days: Collection[date], held: Mapping[Figure, Collection[date]]) -> Iterator[Cell]:
        """Days that are `held` to be wrong are no part of any baseline."""
        seen = step.after.measurement
        copied = _copied(step, days)
        wrong = set[date]().union(*held.values())
        found: dict[Figure, set[date]] = {}
        figures = seen.daily | (step.before.measurement.daily if step.before else {})
        for figure in (it for it in figures if it not in copied and seen.has(it)):
            for day in sorted(days):
                off = found.setdefault(figure, set())
                judged = _Day(step, figure, day, wrong | off, held.get(figure, ()))
                if (cell := judged.verdict()) and not self._was_accepted(cell):
                    off.add(day)
                    yield cell

    def _was_accepted(self, cell: Cell) -> bool:
        factors = self.accepted.get(cell.figure, ())
        return any(not cell.expected or relative(cell.value / cell.expected, it) < 0.3 for it in factors)


def _copied(step: Step, days: Collection[date]) -> set[Figure]:
    """The figures that are the same as one of an input's, which is most. They are judged there."""
    seen = step.after.measurement
    length = min(len(seen.days), len(seen.days) - min(seen.places.get(day, 0) for day in days) + 4)
    theirs = {
        tuple(series[-length:])
        for _, _, other in step.inputs
        if other and other.days[-length:] == seen.days[-length:]
        for series in other.daily.values()
    }
    same = {it: tuple(series[-length:]) for it, series in seen.daily.items()} if theirs else {}
    return {figure for figure, values in same.items() if values in theirs}


@dataclass
class _Day:
    step: Step
    figure: Figure
    day: date
    wrong: Collection[date]
    held: Collection[date]

    def verdict(self) -> Cell | None:
        value = self.seen.on(self.figure, self.day)
        if value is None or len(self.baseline) < _LEAST_DAYS or (self.figure != ROWS and not self.rows):
            return None
        if self.figure.measure in SHARES:
            return self._by_share(value)
        dated = [it for it in self.step.inputs if it.after and it.after.days]
        return self._by_inputs(value, dated) if dated and self.step.knows_inputs else self._by_history(value)

    @property
    def seen(self) -> Measurement:
        return self.step.after.measurement

    @cached_property
    def rows(self) -> float:
        return self.seen.rows(self.day)

    @cached_property
    def baseline(self) -> list[date]:
        days, place = self.seen.days, self.seen.places.get(self.day)
        earlier = days[:place] if place is not None else [it for it in days if it < self.day]
        # A table's first day is often a part of one.
        return [it for it in earlier[len(earlier) > _LEAST_DAYS :][-49:] if it not in self.wrong]

    @cached_property
    def sampling(self) -> float:
        """Fewer rows than usual make a mean or a share vary more."""
        return math.sqrt(max(1, median(map(self.seen.rows, self.baseline[-7:])) / max(1, self.rows)))

    @cached_property
    def can_tell_settling(self) -> bool:
        """Whether a young day has been seen growing older."""
        newest = self.step.after.newest
        return any(it.newest and newest and it.newest < newest for it in self.step.earlier)

    def _levels(self) -> list[tuple[date, float]]:
        return [(it, level) for it in self.baseline if (level := self.seen.level(self.figure, it)) is not None]

    def _by_history(self, value: float) -> Cell | None:
        level = self.seen.level(self.figure, self.day)
        if level is None or self._is_near_recent(level) or len(levels := self._levels()) < _LEAST_DAYS:
            return None
        scale = scale_for([it for _, it in levels]) if self.figure != ROWS else Scale(1)
        own = forecast([(day.toordinal(), scale.of(it)) for day, it in levels], self.day.toordinal(), self._worst)
        miss = scale.of(level) - own.value
        if self.figure == ROWS and not self._rows_can_be_judged(miss):
            return None
        counted = self.figure == ROWS and own.spread > 0
        chance = 4 / math.sqrt(max(1, scale.back(own.value))) if counted else 0
        is_off = self._exceeds(miss, max(own.margin * self._widening, chance, self._floor), scale, by_level=True)
        is_off = is_off and not min(own.alike) - self._floor / 2 <= scale.of(level) <= max(own.alike) + self._floor / 2
        if abs(miss) > max(2 * own.spread, _ROWS_BESIDE if self.figure == ROWS else _MEAN):
            alike, apart = self._siblings(value, miss)
            if apart and len(apart) >= len(alike):
                return self._history_cell(value, level, own, scale) if is_off else self._ratio_cell(value, apart[0])
            is_off = is_off and not (alike and self.figure == ROWS and abs(miss) < _ROWS_TOGETHER)
        return self._history_cell(value, level, own, scale) if is_off else None

    def _is_near_recent(self, level: float) -> bool:
        """Most days are, and need no forecast."""
        weekly = (self.day - timedelta(days=7 * n) for n in (1, 2))
        days = [it for it in weekly if it not in self.wrong] if self.figure == ROWS else self.baseline[-7:]
        levels = [it for day in days if (it := self.seen.level(self.figure, day)) is not None]
        if self.figure == ROWS:
            return bool(levels) and relative(fmean(levels), level) < _ROWS_BESIDE * 0.8
        return bool(levels) and relative(median(levels), level) < _MEAN * 0.9

    def _rows_can_be_judged(self, miss: float) -> bool:
        if miss < 0 and not self.step.after.is_over(self.day):
            return False
        weekday = self.day.weekday()
        return self.seen.grain > 1 or any(
            it.weekday() == weekday or max(it.weekday(), weekday) < 5 for it in self.baseline
        )

    @property
    def _floor(self) -> float:
        return _ROWS_ALONE if self.figure == ROWS else _MEAN * (1 if self.step.after.is_over(self.day) else 5)

    @property
    def _worst(self) -> float:
        return 1.25 if self.figure == ROWS else 2

    @property
    def _widening(self) -> float:
        return 1 if self.figure == ROWS else self.sampling

    def _siblings(self, value: float, miss: float) -> tuple[list[Ratio], list[Ratio]]:
        """The other sources that track this one and moved with it, and those that did not."""
        ratios = [it for other in self.step.siblings for it in self._ratios(value, other, self.figure.measure)[:1]]
        alike = [it for it in ratios if it.other_miss / miss > 0.5]
        floor = _ROWS_BESIDE if self.figure == ROWS else _MEAN
        apart = [it for it in ratios if it not in alike and it.miss / miss > 0.5 and it.spread < _LOOSE]
        return alike, sorted(it for it in apart if self._exceeds(it.miss, max(floor, it.margin * self.sampling)))

    def _by_inputs(self, value: float, inputs: Sequence[Other]) -> Cell | None:
        if not self.rows and not any(it.after and it.after.rows(self.day) for it in inputs):
            return None
        ratios = [ratio for other in inputs for ratio in self._ratios(value, other)]
        if self.figure != ROWS:
            # A mean such as a price. It follows the business, so only a change of code makes it suspect.
            ratios += self._ratios(value, Other(inputs[0].dataset, None, self.seen), own=True)
        ratios.sort(key=lambda it: (round(it.spread, 6), it.other is None))
        close = [it for it in ratios if it.spread <= 1.3 * ratios[0].spread + 1e-4]
        if not close or not all(self._exceeds(it.miss, max(_RATIO, it.margin * self.sampling)) for it in close):
            return None
        best = close[0]
        if (best.other is None or best.spread > _LOOSE) and not self.step.code.changed and abs(best.miss) < 1:
            return None
        if not self.can_tell_settling and best.miss < 0 and self.step.after.age(self.day) == 0:
            return None if self.step.before is None or not self.step.code.changed else self._ratio_cell(value, best)
        return self._ratio_cell(value, best)

    def _ratios(self, value: float, other: Other, measure: str | None = None, *, own: bool = False) -> list[Ratio]:
        """To each series of another table, the steadiest first."""
        theirs, found = other.after, []
        if theirs is None or theirs.grain != self.seen.grain or not theirs.rows(self.day):
            return []
        days = [it for it in self.baseline[-_RATIO_DAYS:] if it in theirs.places]
        ours, places = self.seen.daily.get(self.figure), self.seen.places
        pairs = [(it, theirs.places[day]) for day in days if ours and (it := ours[places[day]])]
        for figure, series in theirs.daily.items() if len(pairs) >= max(_LEAST_DAYS, 0.8 * len(days)) else ():
            divisor = series[theirs.places[self.day]]
            if not divisor or (own and figure != ROWS) or figure.measure not in (measure or figure.measure,):
                continue
            quotients = [it / below for it, place in pairs if (below := series[place])]
            if len(quotients) < len(pairs) or min(quotients) * max(quotients) <= 0:
                continue
            usual = median(quotients)
            errors = sorted(abs(math.log(it / usual)) for it in quotients)
            errors = errors[: -1 if len(errors) >= 14 else None]
            spread = math.sqrt(sum(it * it for it in errors) / (len(errors) - 1))
            margin = max(spread * (5.5 + 15 / len(errors)), 2 * errors[-1])
            miss = math.log(max(1e-3, value / divisor / usual))
            moved = self._weekday_miss(theirs, figure) if measure else 0
            found.append(Ratio(spread, miss, margin, None if own else other.dataset, figure, usual * divisor, moved))
        return sorted(found, key=lambda it: it.spread)

    def _weekday_miss(self, other: Measurement, figure: Figure) -> float:
        same = [it for it in self.baseline if figure != ROWS or (self.day - it).days % 7 == 0] or self.baseline
        levels = [level for it in same[-3 if figure == ROWS else -7 :] if (level := other.level(figure, it))]
        level = other.level(figure, self.day)
        return math.log(level / median(levels)) if levels and level and level * median(levels) > 0 else 0

    def _by_share(self, count: float) -> Cell | None:
        share = count / self.rows
        recent = [self.seen.level(self.figure, it) or 0 for it in self.baseline[-7:]]
        if min(recent) - _SHARE <= share <= max(recent) + _SHARE or self._share_is_judged_elsewhere():
            return None
        levels = self._levels()
        shares, is_category = [it for _, it in levels], self.figure.measure == "share"
        usual = median(shares)
        if abs(share - usual) * self.rows < _LEAST_ROWS or (not is_category and share < usual):
            return None
        if is_category and not self.step.after.is_over(self.day) and max(shares):
            return None
        if not self.can_tell_settling and self._may_be_settling(shares):
            return None
        # A share that is usually small has a long tail upwards, and so has what it leaves when it is near one.
        side = (lambda it: 1 - it) if usual > 0.5 else (lambda it: it)
        scale = Scale(0.01)
        own = forecast([(day.toordinal(), scale.of(side(it))) for day, it in levels], self.day.toordinal(), 2)
        chance = 5 * math.sqrt(max(usual * (1 - usual), 1 / self.rows) / self.rows)
        vanished = not share and min(shares) * self.rows >= 2 * _LEAST_ROWS
        if not vanished and abs(scale.of(side(share)) - own.value) <= own.margin * self.sampling:
            return None
        if min(shares) - _SHARE <= share <= max(shares) + _SHARE:
            return None
        if not self._exceeds(share - usual, max(_SHARE, 0 if vanished or not max(shares) else chance), by_level=True):
            return None
        text = f"has {sentences.level_amount(self.figure, share, self.seen)} for {sentences.day_text(self.day)}"
        text += (
            f"; other days have {sentences.range_text(self.figure, shares)}"
            if max(shares)
            else "; other days have none"
        )
        rule = "category" if is_category and (vanished or not max(shares)) else "history"
        return Cell(
            "category" if rule == "category" else "history", self.figure, self.day, usual * self.rows, count, text
        )

    def _share_is_judged_elsewhere(self) -> bool:
        """An input has the same column; or the column follows the calendar, with one value on each day."""
        others = [it.after for it in self.step.inputs if it.after and it.after.days]
        if self.figure.measure == "nulls":
            return any(it.on(self.figure, self.day) for it in others if self.figure in it.daily)
        values = [it for it in self.seen.daily if it.measure == "share" and it.column == self.figure.column]
        levels = [[self.seen.level(it, day) for day in self.baseline] for it in values]
        by_calendar = all(set(it) <= {0, 1} for it in levels) and sum(1 in it for it in levels) > 1
        named_so = any(word in self.figure.column for word in ("month", "quarter", "year", "week", "season", "period"))
        return by_calendar or named_so or (any(it.has(self.figure) for it in others) and not self.step.code.changed)

    def _may_be_settling(self, shares: list[float]) -> bool:
        """The newest rows often have an early status, and lack what comes later."""
        kind = self.seen.types.get(self.figure.column, "").lower()
        return (
            self.figure.measure == "share" or "date" in kind or "time" in kind or shares[-1] > median(shares) + _SHARE
        )

    def _exceeds(self, miss: float, margin: float, scale: Scale | None = None, *, by_level: bool = False) -> bool:
        """Whether a miss is beyond the margin, and beyond what days of this age were off by before they settled."""
        if abs(miss) <= margin:
            return False
        age, shifts = self.step.after.age(self.day), [0.0]
        for then in self.step.earlier:
            day = then.newest and then.newest - timedelta(days=age * self.seen.grain)
            if day and day < self.day and day not in self.held and day not in self.step.repaired:
                young, settled = (
                    (it.level if by_level else it.on)(self.figure, day) for it in (then.measurement, self.seen)
                )
                if young is not None and settled is not None:
                    to = scale.of if scale else float if by_level else Scale(abs(settled) / 100 or 1).of
                    shifts.append(to(young) - to(settled))
        return not 1.5 * min(shifts) - margin <= miss <= 1.5 * max(shifts) + margin

    def _history_cell(self, value: float, level: float, own: Forecast, scale: Scale) -> Cell:
        days = f"{self.day:%A}s" if own.weekly else "other days"
        text = f"has {sentences.level_amount(self.figure, level, self.seen)} for {sentences.day_text(self.day)}; "
        text += f"{days} have {sentences.range_text(self.figure, [round(scale.back(it), 6) for it in own.alike])}"
        expected = scale.back(own.value) * (value / level if level else 1 if self.figure == ROWS else self.rows)
        return Cell("history", self.figure, self.day, expected, value, text)

    def _ratio_cell(self, value: float, ratio: Ratio) -> Cell:
        basis = (
            f"the {sentences.figure_name(ratio.figure, self.seen)} in {short(ratio.other)}"
            if ratio.other
            else "its rows"
        )
        text = f"has {sentences.amount(self.figure, value, self.seen)} for {sentences.day_text(self.day)}; "
        text += f"going by {basis} it should have about {sentences.number(ratio.usual)}"
        return Cell(
            "ratio", self.figure, self.day, ratio.usual, value, text + sentences.change_text(ratio.usual, value)
        )
