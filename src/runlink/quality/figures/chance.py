"""Judges a share whose days differ by no more than chance, so that counting statistics give its margin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import date
from statistics import median

from runlink.quality.figures.day import Day
from runlink.quality.figures.measurement import YOUNG, Measurement
from runlink.quality.figures.model import Figure

LEAST_SHARE = 0.03
_LEAST_DAYS = 14
_ODDS, _ODDS_OF_A_BAND = 1.6, 3
"""The least factor by which the odds must move. With many rows, a holiday's small change of mix is beyond chance."""
# In standard deviations.
_ORDINARY, _IN_GROUPS, _HINT, ALARM = 3.7, 4, 3.5, 4.7
MOST_SCATTER = 2.5
_MANY_GROUPS = 200


def surprise(share: float, usual: float, rows: float) -> float:
    """In standard deviations of a binomial count, by its deviance, which holds for small counts too."""
    usual = min(max(usual, 0.5 / rows), 1 - 0.5 / rows)
    sides = ((share, usual), (1 - share, 1 - usual))
    return math.sqrt(max(0, 2 * rows * sum(it * math.log(it / expected) for it, expected in sides if it > 0)))


def has_other_odds(figure: Figure, share: float, usual: float) -> bool:
    odds = [(it + 0.002) / (1.002 - it) for it in (share, usual)]
    return max(odds) / min(odds) >= (_ODDS_OF_A_BAND if figure.is_band else _ODDS)


def settled_share(day: Day) -> tuple[float, float] | None:
    """The share on earlier days, and how much they scatter, where 1 is chance. None if by much more."""
    days = list(day.levels)
    if len(days) < _LEAST_DAYS:
        return None
    usual = _pooled(day.seen, day.figure, days)[0]
    surprises = [surprise(day.levels[it], usual, day.seen.rows(it)) for it in days]
    scatter = max(1, math.hypot(*surprises) / math.sqrt(len(days)))
    if len(days) < 2 * _LEAST_DAYS:  # A short history has not yet shown its odd days.
        return (usual, 1.3 * scatter) if max(surprises) < _ORDINARY else None
    # Rows that come in groups, as the events of a visit do, scatter more, but all days do so alike.
    is_even = scatter < min(MOST_SCATTER, 2 * median(surprises)) and max(surprises) < _IN_GROUPS * scatter
    is_even &= day.figure.measure == "share" and median(map(day.seen.rows, days)) >= _MANY_GROUPS
    is_even &= not day.figure.is_band or day.is_by_hour
    return (usual, scatter) if max(surprises) < _ORDINARY or is_even else None


def is_beyond_chance(day: Day, usual: float, scatter: float) -> bool:
    least, share = _HINT if day.step.closely else ALARM, day.value / day.rows
    if not has_other_odds(day.figure, share, usual):
        return False

    def is_off(seen: Measurement, days: Sequence[date], limit: float) -> bool:
        level, rows = _pooled(seen, day.figure, days)
        return surprise(level, usual, max(1, rows)) > limit * scatter

    builds = [it.after for it in day.step.earlier if it.after.measurement.has(day.figure)]
    is_hour = day.is_by_hour
    young = [it for it in builds[0].measurement.days[-YOUNG:] if not is_hour or builds[0].is_over(it)] if builds else []
    if young and not any(is_off(builds[0].measurement, young[-n:], 3) for n in (1, 2, YOUNG)):
        # With its neighbours, a day shows a slow drift, and a fault that began part way through it.
        runs = [[*day.baseline[-n:], day.date] for n in (2, YOUNG - 1)] if day.is_over else []
        runs += [[day.date, it] for it in day.seen.days[-1:] if day.is_over and it > day.date and not is_hour]
        return is_off(day.seen, [day.date], 2.5) and any(is_off(day.seen, it, least) for it in ([day.date], *runs))
    # A status that rows pass through has another share on young days, which earlier builds have shown.
    as_young = [(it.measurement, each) for it in builds for each in day.as_young_in(it) if it.measurement.rows(each)]
    apart = [_pooled(seen, day.figure, [each]) for seen, each in as_young if is_off(seen, [each], 2)]
    is_unlike_them = all(
        surprise(share, level, 1 / (1 / rows + 1 / day.rows)) > least * scatter for level, rows in apart
    )
    return is_off(day.seen, [day.date], least) and is_unlike_them


def _pooled(seen: Measurement, figure: Figure, days: Sequence[date]) -> tuple[float, float]:
    """The share and the rows of some days together."""
    rows = sum(map(seen.rows, days))
    return sum(seen.on(figure, it) or 0 for it in days) / max(1, rows), rows
