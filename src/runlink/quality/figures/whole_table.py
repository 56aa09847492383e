"""Judges the figures of a table with no time column, and those of other producers, from one build to the next."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from runlink.measure.columns import family_of
from runlink.quality.figures import sentences
from runlink.quality.figures.forecast import Point, Scale, forecast, scale_for
from runlink.quality.figures.measurement import ROWS, SHARES, WRITTEN, Measurement
from runlink.quality.figures.model import Figure
from runlink.quality.figures.step import NOISE, Cell, Step, relative
from runlink.quality.figures.whole_ratios import WholeRatio, steadiest

LEAST_CHANGE = 0.25
"""In the rows of a load, which weekends and holidays move."""

_EXACT = 0.01
_STEADY = 0.08
_SHARE = 0.03
_MOST_BUILDS = 5
_EXTREMES = ("min", "max", "bytes", "file count")


@dataclass
class WholeTable:
    """Remembers the values of each figure that were ordinary."""

    _trusted: dict[Figure, list[Point]] = field(default_factory=dict)
    _strays: dict[Figure, list[float]] = field(default_factory=dict)
    _ordinary: dict[Figure, list[Step]] = field(default_factory=dict)
    """The last few builds that gave each figure a new value that was right."""

    def ratio(self, step: Step, figure: Figure) -> WholeRatio | None:
        return steadiest(self._ordinary.get(figure, ()), step, figure)

    def unusual(self, step: Step, were_off: Collection[Figure] = ()) -> Iterator[Cell]:
        """Figures that `were_off` are back only when they are well within the margin."""
        seen, before = step.after.measurement, step.before and step.before.measurement
        if seen is before or (seen.days and seen.is_source):
            return
        for figure in dict.fromkeys([*seen.undated, *(before.undated if before and not seen.days else ())]):
            if figure.is_band or figure.measure == "distinct":  # These are judged in the rows that are added.
                continue
            if (level := seen.level(figure)) is not None and (
                cell := self._judge(step, figure, level, closely=step.closely or figure in were_off)
            ):
                yield cell

    def learn(self, step: Step, off: Collection[Figure]) -> None:
        seen, time = step.after.measurement, _in_days(step.after.at)
        for figure in seen.undated:
            if figure not in off and (level := seen.level(figure)) is not None:
                self._trusted.setdefault(figure, []).append((time, level))
                builds = self._ordinary.get(figure, [])
                is_same = builds and builds[-1].after.measurement.total(figure) == seen.total(figure)
                self._ordinary[figure] = [*(builds[:-1] if is_same else builds[-_MOST_BUILDS:]), step]
                if step.before and step.knows_inputs and step.input_growth and not off:
                    self._strays.setdefault(figure, []).append(_stray(step, figure) / max(1, _days_taken(step)))

    def start_again(self, step: Step, figure: Figure, was: float, now: float) -> None:
        """After a change that is right. The past is scaled to the new level, so its pattern is kept."""
        self._ordinary[figure] = [step]
        points = self._trusted.pop(figure, [])
        if was and now and figure.measure not in SHARES:
            self._trusted[figure] = [(time, level * now / was) for time, level in points]

    def _judge(self, step: Step, figure: Figure, level: float, *, closely: bool) -> Cell | None:
        seen = step.after.measurement
        old, new = step.before.measurement.total(figure) if step.before else None, seen.total(figure)
        if new is None:
            return None
        if step.before and old is not None:
            rows = max(1, step.before.measurement.total(ROWS) or 1)
            size = abs(new - old) / rows if figure.measure in SHARES else relative(old, new)
            is_restated = size > _EXACT and self._was_restated(step, figure)
            may_be_hidden = step.knows_inputs and size + step.input_growth > _EXACT and step.code.changed
            if (is_restated or may_be_hidden) and (cell := self._out_of_ratio(step, figure, new)):
                return cell
            if is_restated:
                return Cell("restated", figure, None, old, new)
            if step.knows_inputs and size <= 2 * step.input_growth:
                return None
            if seen.figures and seen.figures.kind == "seed":
                return None
            if _only_kept_history(step):
                return None
        points = self._trusted.get(figure)
        if points is None and step.before and old == 0:  # A category that is new.
            points = [(time, 0) for time, _ in self._trusted.get(ROWS, ())]
        cell = _left_its_history(step, figure, points, level, closely=closely) if points else None
        return cell and (self._out_of_ratio(step, figure, new) or cell)

    def _out_of_ratio(self, step: Step, figure: Figure, value: float) -> Cell | None:
        if (ratio := self.ratio(step, figure)) is None:
            return None
        seen, size = step.after.measurement, max(abs(value), abs(ratio.expected))
        least = _EXACT * ((seen.total(ROWS) or 0) if figure.measure in SHARES else size)
        least *= 2 if figure.is_masked or ratio.figure.is_masked else 1  # Those are rounded.
        few_rows = 3 * (value == round(value))
        if abs(value - ratio.expected) <= max(few_rows, least + ratio.slack * ratio.growth * size):
            return None
        text = ratio.sentence(figure, value, seen) if ratio.growth > NOISE and not figure.is_masked else ""
        return Cell("restated", figure, None, ratio.expected, value, text)

    def _was_restated(self, step: Step, figure: Figure) -> bool:
        old, new = step.was.measurement, step.after.measurement
        if new.figures and new.figures.kind == "seed":
            return figure.measure == "sum" and old.total(ROWS) == new.total(ROWS)
        if not step.knows_inputs or (new.figures and new.figures.full_refresh and not step.code.changed):
            return False
        if new.count != old.count and _only_kept_history(step, 0.2):
            return False
        if step.should_be_same:
            return True
        rows, counts = max(1, old.total(ROWS) or 1), [it for _, it in self._trusted.get(ROWS, [])[-8:]]
        few_rows = 0 if figure.measure == "sum" else 1.5 / rows
        if counts != sorted(counts) and not step.code.changed:  # Rows come and go, as in a list of low stock.
            few_rows += 2 / math.sqrt(rows)
        allowed = (
            (1.5 if step.code.changed and len(self._strays.get(figure, ())) >= 3 else 3) * _EXACT
            + 2 * max(self._strays.get(figure, [step.input_growth / 2])[-4:]) * max(1, _days_taken(step))
            + few_rows
        )
        if (stray := _stray(step, figure)) <= allowed:
            return False
        is_learnt = len(self._strays.get(figure, ())) >= 3 and stray > 2 * allowed
        return step.code.changed or (is_learnt and not step.code.reads_clock)


def _only_kept_history(step: Step, share: float = 0.5) -> bool:
    """A snapshot's mix follows the rows that were updated. Its source is judged, unless this `share` were."""
    figures = step.after.measurement.figures
    if figures is None or figures.kind != "snapshot":
        return False
    gained = (step.after.measurement.total(ROWS) or 0) - (step.was.measurement.total(ROWS) or 0)
    rows_in = max((it.after.total(ROWS) or 0 for it in step.inputs if it.after), default=0)
    return step.knows_inputs and not step.code.changed and 0 <= gained < share * rows_in


def _stray(step: Step, figure: Figure) -> float:
    """How much more a figure has changed by than its inputs have."""
    old, new = step.was.measurement, step.after.measurement
    if figure.measure in SHARES:
        return abs((new.level(figure) or 0) - (old.level(figure) or 0))
    then, now = old.total(figure) or 0, new.total(figure) or 0
    trend, (low, high) = math.copysign(relative(then, now), abs(now) - abs(then)), step.input_trends
    # A sum that cancels out, as a ledger's does, changes its sign with that of its input.
    return max(0, 1 - step.input_growth) if then * now < 0 else max(0, low - trend, trend - high)


def _left_its_history(step: Step, figure: Figure, points: list[Point], level: float, *, closely: bool) -> Cell | None:
    seen, time = step.after.measurement, _in_days(step.after.at)
    levels, rows = [it for _, it in points[-28:]], seen.total(ROWS)
    is_share = figure.measure in SHARES
    floor = _floor(figure, points, time, is_own=seen.figures is not None)
    if seen.figures and len(levels) >= 3 and _is_out_of_character(figure, levels, level):
        floor = min(floor, 2 * _EXACT + _SHARE)
    floor = min(floor, _STEADY) if closely and figure.measure not in _EXTREMES else floor
    distance = (lambda it: abs(level - it)) if is_share else (lambda it: relative(it, level))
    added = abs((rows or 0) - ((step.before.measurement.total(ROWS) if step.before else 0) or 0))
    few_rows = min(5, 1 + 2 * added) / max(1, rows) if rows is not None and (is_share or figure.measure == "sum") else 0
    is_whole = figure.measure == "sum" and family_of(seen.types.get(figure.column, "")) in ("boolean", "integer")
    if is_whole and rows and not figure.is_masked and 0 < (most := max(level, levels[-1])) < 1:
        few_rows = max(few_rows, 3 * math.sqrt((1 - most) / (most * rows)))  # A flag's count varies by chance.
    if distance(levels[-1]) <= max(floor, few_rows) or (
        not is_share and figure.measure != "sum" and _is_few(level, levels)
    ):
        return None
    week_ago = points[min(bisect_left(points, (time - 7.02, -math.inf)), len(points) - 1)]
    if (figure.measure == "nulls" and level < levels[-1]) or (
        week_ago[0] < time - 6.9 and distance(week_ago[1]) < floor / 2
    ):
        return None
    scale = Scale(0.01) if is_share else scale_for(levels)
    expected = forecast([(at, scale.of(it)) for at, it in points[-700:]], time)
    usual = scale.back(expected.value)
    alike = [scale.back(it) for it in expected.alike]
    if abs(scale.of(level) - expected.value) <= expected.margin or distance(usual) <= floor:
        return None
    if min(alike) <= level <= max(alike) or min(map(distance, alike)) <= floor / 2:
        return None
    if step.inputs and step.code.reads_clock and not step.code.changed:  # Such as a total for the month so far.
        return None
    text = f"has {sentences.level_amount(figure, level, seen)}; it usually has {sentences.level_text(figure, usual)}"
    per_level = (seen.total(figure) or 0) / level if level else rows or 1 if figure.measure in (*SHARES, "sum") else 1
    text += "" if is_share else sentences.change_text(usual, level)
    text = sentences.restated_text(figure, (), usual, level, step.after) if figure.is_masked else text
    return Cell("history", figure, None, usual * per_level, level * per_level, text)


def _is_out_of_character(figure: Figure, levels: list[float], level: float) -> bool:
    """A table that has never lost a row has lost some, or a mean that has never moved has."""
    if figure == ROWS:
        return levels == sorted(levels) and level < levels[-1]
    return figure.measure == "sum" and relative(min(levels), max(levels)) < _EXACT


def _is_few(count: float, earlier: list[float]) -> bool:
    return count == round(count) and abs(count - earlier[-1]) <= 3 and all(it == round(it) for it in earlier)


def _floor(figure: Figure, points: list[Point], time: float, *, is_own: bool) -> float:
    """The least change that counts, as a share of the larger value. The shorter the history, the larger."""
    if figure.measure in SHARES:
        return _SHARE if len(points) >= 3 else 0.2
    if figure.measure in _EXTREMES:
        return 2 / 3 if len(points) >= 7 else math.inf
    if figure.measure == "sum" or figure.measure.startswith(("mean", "quantile")):
        return _STEADY if len(points) >= 7 else 0.25 if len(points) >= 3 else 0.75
    levels = [level for _, level in points[-28:]]
    if figure != WRITTEN and len(points) >= (3 if is_own else 7) and levels == sorted(levels):
        return _STEADY if len(points) >= 7 else 0.2  # A table that only grows.
    if is_own:
        return 0.4
    # It may be one day's load, of which nothing is known until the same part of the week has been seen.
    is_weekend = _is_weekend(time)
    return LEAST_CHANGE if sum(_is_weekend(at) == is_weekend for at, _ in points[-700:]) >= 3 else math.inf


def _days_taken(step: Step) -> float:
    return _in_days(step.after.at) - _in_days(step.before.at) if step.before else 0


def _in_days(time: datetime) -> float:
    return time.timestamp() / 86_400


def _is_weekend(time: float) -> bool:
    return int(time) % 7 in (2, 3)  # Day 0 was a Thursday.


def retyped(before: Measurement, after: Measurement) -> dict[Figure, tuple[str, str]]:
    """The columns that hold another kind of value than they did, with both types."""
    pairs = ((name, old, after.types.get(name, old)) for name, old in before.types.items())
    return {Figure("type", name): (old, new) for name, old, new in pairs if is_other_kind(old, new)}


def is_other_kind(old: str, new: str) -> bool:
    """A wider type is the same kind, and so is one that is not known."""
    if old == new:
        return False
    was, now = family_of(old), family_of(new)
    is_wider = was in ("integer", "decimal", "float") and now in ("decimal", "float")
    return was != now and not is_wider and "other" not in (was, now)
