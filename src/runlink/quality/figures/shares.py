"""Judges a new day's nulls, and the rows of each of its categories, as shares of its rows."""

from __future__ import annotations

import math
import re
from statistics import median

from runlink.quality.figures import sentences
from runlink.quality.figures.day import Day
from runlink.quality.figures.forecast import Scale, forecast
from runlink.quality.figures.measurement import SHARES
from runlink.quality.figures.step import Cell

LEAST_SHARE = 0.03
_LEAST_ROWS, _MANY_ROWS = 5, 50
_LEAST_IN_A_MODEL = 0.05
"""A join misses a few rows now and then."""
_CALENDAR = re.compile("month|quarter|year|week|season|period")


def by_share(day: Day) -> Cell | None:
    share, shares = day.value / day.rows, list(day.levels.values())
    if not shares:
        return None
    usual, is_category = median(shares), day.figure.measure == "share"
    is_new, is_gone = not max(shares), not share and min(shares) * day.rows >= 2 * _LEAST_ROWS
    if abs(share - usual) * day.rows < _LEAST_ROWS or min(shares) - LEAST_SHARE <= share <= max(shares) + LEAST_SHARE:
        return None
    # Fewer nulls are no harm, and the mix of a day's first hours is not that of the whole.
    if (not day.is_over and not is_new and not (is_gone and usual * day.rows >= 15)) if is_category else share < usual:
        return None
    if _is_judged_elsewhere(day) or (not day.can_tell_settling and _may_be_settling(day, shares)):
        return None
    if day.step.inputs and abs(share - usual) < _LEAST_IN_A_MODEL and not day.step.code.changed:
        return None
    if is_new and is_category and _may_have_been_too_rare(day):
        return None
    if not (is_new or is_gone or _is_far(day, share, shares)) or not day.exceeds(share - usual, LEAST_SHARE, float):
        return None
    others = "none" if is_new else sentences.range_text(day.figure, shares)
    text = f"has {sentences.level_amount(day.figure, share, day.seen)} for {sentences.day_text(day.date)}"
    rule = is_category and (is_new or is_gone)
    return day.cell("category" if rule else "history", usual * day.rows, f"{text}; other days have {others}")


def _is_far(day: Day, share: float, shares: list[float]) -> bool:
    """A share that is usually small has a long tail upwards, and so has what a share near one leaves."""
    usual, scale = median(shares), Scale(0.01)

    def scaled(level: float) -> float:
        return scale.of(1 - level if usual > 0.5 else level)

    chance = math.sqrt(max(usual * (1 - usual), 1 / day.rows) / day.rows)
    # Where days differ by no more than chance, chance is all that need be allowed for.
    surprises = [_surprise(it, usual, day.seen.rows(each)) for each, it in day.levels.items()]
    if len(shares) >= 14 and max(surprises) < 3.7:
        least = 5 * max(1, math.hypot(*surprises) / math.sqrt(len(surprises)))
        return _surprise(share, usual, day.rows) > least and day.exceeds(share - usual, 4 * chance, float)
    own = forecast([(each.toordinal(), scaled(it)) for each, it in day.levels.items()], day.date.toordinal())
    miss = abs(scaled(share) - own.value)
    reach = max(map(scaled, shares)) - min(map(scaled, shares))
    return (
        day.rows >= _MANY_ROWS
        and miss > max(own.margin * day.sampling, 1.5 * reach)
        and day.exceeds(share - usual, 6.5 * chance, float)
    )


def _surprise(share: float, usual: float, rows: float) -> float:
    """In standard deviations of a binomial count, by its deviance, which holds for small counts too."""
    usual = min(max(usual, 0.5 / rows), 1 - 0.5 / rows)
    sides = ((share, usual), (1 - share, 1 - usual))
    return math.sqrt(max(0, 2 * rows * sum(it * math.log(it / expected) for it, expected in sides if it > 0)))


def _is_judged_elsewhere(day: Day) -> bool:
    """An input has the same column; or the column follows the calendar, with one value on each day."""
    figure, seen = day.figure, day.seen
    others = [it.after for it in day.step.inputs if it.after and it.after.days]
    if figure.measure == "nulls":
        theirs = max((it.level(figure, day.date) or 0 for it in others if figure in it.daily), default=0)
        return theirs > day.value / day.rows / 2
    values = [it for it in seen.daily if it.measure == "share" and it.column == figure.column]
    levels = [{seen.level(it, each) for each in day.baseline} for it in values]
    by_calendar = all(it <= {0, 1} for it in levels) and sum(1 in it for it in levels) > 1
    theirs_too = [it.level(figure, day.date) or 0 for it in others if it.has(figure)]
    is_copied = any(abs(it - day.value / day.rows) < 3 * LEAST_SHARE or not day.step.code.changed for it in theirs_too)
    return by_calendar or is_copied or _CALENDAR.search(figure.column) is not None


def _may_have_been_too_rare(day: Day) -> bool:
    """A category is counted only once enough rows share it, so one that only young days have may come and go."""
    for then in (it.after.measurement for it in day.step.earlier):
        counted = [it for it in then.daily if it.measure in SHARES and it.column == day.figure.column]
        if any(
            then.rows(each) - sum(then.on(it, each) or 0 for it in counted) > day.value / 4 for each in then.days[-4:]
        ):
            return True
    return False


def _may_be_settling(day: Day, shares: list[float]) -> bool:
    """The newest rows often have an early status, and lack what comes later."""
    kind = day.seen.types.get(day.figure.column, "").lower()
    return (
        day.figure.measure == "share" or "date" in kind or "time" in kind or shares[-1] > median(shares) + LEAST_SHARE
    )
