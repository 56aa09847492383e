"""Judges a new day's nulls, and the rows of each of its categories, as shares of its rows."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from statistics import correlation, median

from runlink.quality.figures import sentences
from runlink.quality.figures.chance import LEAST_SHARE, is_beyond_chance, settled_share
from runlink.quality.figures.day import Day
from runlink.quality.figures.forecast import Scale, forecast
from runlink.quality.figures.measurement import SHARES, YOUNG
from runlink.quality.figures.model import Figure
from runlink.quality.figures.step import Cell

LENGTH = "of length "
_LEAST_ROWS, _MANY_ROWS = 5, 50
_LEAST_IN_A_MODEL = 0.05
"""A join misses a few rows now and then."""
_WANDERS = 0.45
"""The correlation of each day's mean with that of the day before."""
_CALENDAR = re.compile("month|quarter|year|week|season|period")


def by_share(day: Day) -> Cell | None:
    share, shares = day.value / day.rows, list(day.levels.values())
    if not shares:
        return None
    usual, is_category = median(shares), day.figure.measure == "share"
    is_new = not any(shares[:-3]) and max(shares) < LEAST_SHARE / 2  # Late rows bring a little of it to young days.
    is_new = is_new and not (is_category and _was_on_young_days(day))
    is_gone = not share and min(shares) * day.rows >= 2 * _LEAST_ROWS
    is_common = min(shares) * day.rows >= 3 * _LEAST_ROWS
    if abs(share - usual) * day.rows < _LEAST_ROWS:
        return None
    # Fewer nulls are no harm, and the mix of a day's first hours is not that of the whole.
    if (not day.is_over and not is_new and not (is_gone and is_common)) if is_category else share < usual:
        return None
    if _is_judged_elsewhere(day) or (not day.can_tell_settling and _may_be_settling(day, shares)):
        return None
    if day.step.inputs and abs(share - usual) < _LEAST_IN_A_MODEL and not day.step.code.changed:
        return None
    if is_new and is_category and _may_have_been_too_rare(day):
        return None
    is_sure = (is_new or (is_gone and not day.figure.is_band)) and not _is_within(share, shares)
    if not day.exceeds(share - usual, LEAST_SHARE, float) or not (is_sure or _is_far(day, share, shares)):
        return None
    if day.figure.is_band and not _band_counts(day, is_new=is_new):
        return None
    before_drift = shares[:-YOUNG] if _is_within(share, shares) else shares
    others = "none" if is_new else sentences.range_text(day.figure, before_drift)
    text = f"has {sentences.level_amount(day.figure, share, day.seen)} for {day.name}"
    rule = is_category and is_sure
    return day.cell("category" if rule else "history", usual * day.rows, f"{text}; other days have {others}")


def _band_counts(day: Day, *, is_new: bool) -> bool:
    """Keys may get longer with no harm, and amounts that wander, as the weather does, enter new bands."""
    column = day.figure.column
    bands = (it for it in day.seen.daily if it.is_band and it.column == column)
    known = [it for it in bands if any(day.seen.on(it, each) for each in day.baseline[:-3])]
    if day.figure.category.startswith(LENGTH):
        return is_new and day.step.closely
    if day.is_by_hour:
        return day.is_over
    amount = Figure("sum", column)
    means = list(replace(day, figure=amount).levels.values()) if amount in day.seen.daily else []
    if len(set(means[1:-1])) > 2 and correlation(means[1:], means[:-1]) > _WANDERS:
        return False
    is_new_sign = is_new and day.figure.category == "below zero"
    return is_new_sign or all(settled_share(replace(day, figure=it)) for it in known)


def _is_within(share: float, shares: list[float]) -> bool:
    return min(shares) - LEAST_SHARE <= share <= max(shares) + LEAST_SHARE


def _is_far(day: Day, share: float, shares: list[float]) -> bool:
    is_within = _is_within(share, shares)
    if is_within and median(map(day.seen.rows, day.baseline)) < _MANY_ROWS:
        return False
    # Where days differ by no more than chance, chance is all that need be allowed for.
    if settled := settled_share(day):
        return is_beyond_chance(day, *settled)
    if day.figure.is_band or day.rows < _MANY_ROWS or is_within:
        return False
    usual, scale = median(shares), Scale(0.01)

    def scaled(level: float) -> float:
        """A share that is usually small has a long tail upwards, and so has what a share near one leaves."""
        return scale.of(1 - level if usual > 0.5 else level)

    own = forecast([(each.toordinal(), scaled(it)) for each, it in day.levels.items()], day.date.toordinal())
    reach = max(map(scaled, shares)) - min(map(scaled, shares))
    chance = math.sqrt(max(usual * (1 - usual), 1 / day.rows) / day.rows)
    is_far = abs(scaled(share) - own.value) > max(own.margin * day.sampling, 1.5 * reach)
    return is_far and day.exceeds(share - usual, 6.5 * chance, float)


def _is_judged_elsewhere(day: Day) -> bool:
    """An input has the same column; or the column follows the calendar, with one value on each day."""
    figure, seen = day.figure, day.seen
    others = [it.after for it in day.step.inputs if it.after and it.after.days]
    if figure.measure == "nulls":
        theirs = max((it.level(figure, day.date) or 0 for it in others if figure in it.daily), default=0)
        return theirs > day.value / day.rows / 2
    values = [it for it in seen.daily if it.measure == "share" and it.column == figure.column]
    levels = [{seen.level(it, each) for each in day.baseline} for it in values if {*day.levels.values()} <= {0, 1}]
    by_calendar = all(it <= {0, 1} for it in levels) and sum(1 in it for it in levels) > 1
    theirs_too = [it.level(figure, day.date) or 0 for it in others if it.has(figure)]
    is_copied = any(abs(it - day.value / day.rows) < 3 * LEAST_SHARE or not day.step.code.changed for it in theirs_too)
    return by_calendar or is_copied or _CALENDAR.search(figure.column) is not None


def _was_on_young_days(day: Day) -> bool:
    """In an earlier build. Older days lack a status that rows pass through, and that does not make it new."""
    builds = (it.after.measurement for it in day.step.earlier[:1] if day.figure in it.after.measurement.daily)
    return any((it or 0) > 3 * LEAST_SHARE for seen in builds for it in seen.levels(day.figure)[-YOUNG:])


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
