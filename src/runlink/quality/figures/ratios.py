"""Sets a day against the same day of another table. A holiday moves both sides, and a fault moves one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from runlink.core.names import Dataset
from runlink.core.wording import short
from runlink.quality.figures import sentences
from runlink.quality.figures.day import LEAST_DAYS, Day, log_ratio
from runlink.quality.figures.measurement import NOT, ROWS, SHARES, Measurement
from runlink.quality.figures.model import Figure
from runlink.quality.figures.step import Cell, Other

FLOOR = 0.03
LOOSE = 0.12
"""Two series whose ratio usually varies by more than this do not track each other."""
_DAYS = 28
_EXACT = 1e-4


class Ratio(NamedTuple):
    """Of a figure to one of another table. The spread, the miss and the margin are logarithms."""

    other: Dataset | None
    """None for another figure of the same table."""
    figure: Figure
    usual: float
    spread: float
    margin: float
    miss: float
    expected: float


def ratios(day: Day, other: Dataset | None, theirs: Measurement, figures: Sequence[Figure]) -> Iterator[Ratio]:
    if theirs.grain != day.seen.grain or day.date not in theirs.places:
        return
    days = [it for it in day.baseline[-_DAYS:] if it in theirs.places]
    ours, places = day.seen.daily.get(day.figure), day.seen.places
    pairs = [(it, theirs.places[each]) for each in days if ours and (it := ours[places[each]])]
    # A day's total is one row, and varies more when fewer rows than usual are behind it.
    fewer = median(map(theirs.rows, days[-7:] or [day.date])) / theirs.rows(day.date)
    for figure in figures if len(pairs) >= max(LEAST_DAYS, 0.8 * len(days)) else ():
        series = theirs.series(figure)
        divisor = series[theirs.places[day.date]]
        quotients = [it / below for it, place in pairs if (below := series[place])]
        if divisor and len(quotients) == len(pairs) and min(quotients) * max(quotients) > 0:
            usual = median(quotients)
            errors = sorted(abs(math.log(it / usual)) for it in quotients)[: -1 if len(pairs) >= 14 else None]
            spread = math.sqrt(sum(it * it for it in errors) / (len(errors) - 1))
            # So it does when the rows that it follows are few, as those of a late stage are on a young day.
            rarer = median(series[place] or 0 for _, place in pairs) / divisor if figure.measure != "sum" else 1
            sampling = max(1, math.sqrt(max(fewer, rarer)) / day.sampling)
            margin = max(spread * (5.5 + 15 / len(errors)), 2 * errors[-1]) * sampling
            yield Ratio(other, figure, usual, spread, margin, log_ratio(day.value, usual * divisor), usual * divisor)


def by_inputs(day: Day, inputs: Sequence[Other]) -> tuple[Cell | None, Ratio | None]:
    """The verdict, and the steadiest ratio."""
    found = []
    for ratio in (it for name, _, after in inputs if after for it in ratios(day, name, after, _partners(day, after))):
        if ratio.spread < _EXACT and abs(ratio.miss) < FLOOR:
            return None, ratio
        found.append(ratio)
    if day.figure != ROWS:
        found += ratios(day, None, day.seen, [ROWS])
    if not found:
        return None, None
    best = min(found, key=lambda it: (round(it.spread, 6), it.other is None))
    close = [it for it in found if it.spread <= 1.3 * best.spread + _EXACT]
    if not all(has_moved(day, it, FLOOR) for it in close):
        return None, best
    if not day.step.has_new_code:
        # A mean such as a price follows the business. So does what a filter lets through, as the input's mix changes.
        follows = best.other is None or best.spread > (LOOSE if len(day.baseline) >= 14 else _EXACT)
        allowed = math.log(8) if follows else best.margin + 1.5 * _change_of_mix(day, inputs) * (best.spread > _EXACT)
        is_young = not day.can_tell_settling and (best.miss < 0 or best.figure.measure not in ("rows", "sum"))
        namesakes = (it.after for it in inputs if it.after and day.figure != ROWS and day.figure in it.after.daily)
        if any(miss_of(it, day.figure, day) / best.miss > 0.5 for it in namesakes) and best.spread > _EXACT:
            return None, best
        if is_young or abs(best.miss) <= allowed or (follows and best.spread > 0.5):
            return None, best
    return ratio_cell(day, best), best


def has_moved(day: Day, ratio: Ratio, floor: float) -> bool:
    """By more than the ratio was off when earlier days were as young, since rows come late and statuses change."""
    if day.value == round(day.value) and abs(day.value - ratio.expected) <= 3:
        return False
    margin, misses = ratio.margin * day.sampling, [0.0]
    # Few builds change a model's code, so in those a smaller miss can count without making many false alarms.
    margin = max(floor, margin * (0.65 if 0.65 * margin < abs(ratio.miss) and day.step.has_new_code else 1))
    for then in day.step.earlier if abs(ratio.miss) > margin else ():
        ours = then.after.measurement
        others = (it.after for it in then.inputs or then.siblings if it.dataset == ratio.other)
        theirs = next(others, None) if ratio.other else ours
        for young in day.as_young_in(then.after) if theirs else ():
            value, divisor = ours.on(day.figure, young), theirs and theirs.on(ratio.figure, young)
            if value and divisor == 0:
                return False
            misses += [log_ratio(value, ratio.usual * divisor)] if value is not None and divisor else []
    return not 1.5 * min(misses) - margin <= ratio.miss <= 1.5 * max(misses) + margin


def _partners(day: Day, theirs: Measurement) -> list[Figure]:
    """A filter often drops the rows of one category, or those with a null."""
    figures = [it for it in theirs.daily if not it.is_band or "zero" in it.category]
    dropped = (it for it in figures if it.measure in SHARES and not day.seen.daily.get(it))
    namesake = [it for it in (day.figure,) if it in theirs.daily]  # Often the one, which ends the search.
    return [*dict.fromkeys([*namesake, *figures]), *(it._replace(measure=NOT + it.measure) for it in dropped)]


def ratio_cell(day: Day, ratio: Ratio) -> Cell:
    name = sentences.figure_name(ratio.figure, day.seen)
    basis = f"the {name} in {short(ratio.other)}" if ratio.other else f"its {name}"
    text = f"has {sentences.amount(day.figure, day.value, day.seen)} for {day.name}; "
    text += f"going by {basis} it should have about {sentences.number(ratio.expected)}"
    return day.cell("ratio", ratio.expected, text + sentences.change_text(ratio.expected, day.value))


def _change_of_mix(day: Day, inputs: Sequence[Other]) -> float:
    """The most that a share of an input's rows is beyond its usual, as a logarithm of the rows that remain."""
    most = 0.0
    for name, theirs in ((it.dataset, it.after) for it in inputs if it.after and day.date in it.after.places):
        place = theirs.places[day.date]
        then = [(it.after, step.after) for step in day.step.earlier for it in step.inputs if it.dataset == name]
        for figure in (it for it in theirs.daily if it.measure in SHARES and place and not it.is_band):
            *earlier, share = (it or 0 for it in theirs.levels(figure)[max(0, place - _DAYS) : place + 1])
            young = [seen.level(figure, it) or 0 for seen, ours in then if seen for it in day.as_young_in(ours)]
            if max(earlier) > min(earlier):  # A value that has never varied is no part of the business.
                most = max(most, min(abs(share - usual) for usual in (median(earlier), *young)))
    return -math.log(1 - min(0.9, most))


def miss_of(theirs: Measurement, figure: Figure, day: Day) -> float:
    """How far another table is from its own recent days, as a logarithm."""
    same = [it for it in day.baseline if (day.date - it).days % 7 == 0][-3:] if figure == ROWS else []
    levels = [level for it in same or day.baseline[-7:] if (level := theirs.level(figure, it))]
    return log_ratio(theirs.level(figure, day.date) or 0, median(levels)) if levels else 0
