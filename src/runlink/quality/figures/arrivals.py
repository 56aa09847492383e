"""Notices a source that has stopped getting new days, and a model that lacks a day which its inputs have."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from statistics import median

from runlink.quality.figures.measurement import ROWS, Measurement
from runlink.quality.figures.sentences import day_text, number
from runlink.quality.figures.step import Cell, Step

_DAY = timedelta(days=1)
_LIVE = 3
"""A table whose newest day is older than this many days may be an archive, until it is seen to move."""


class Arrivals:
    def __init__(self) -> None:
        self._moved_at: datetime | None = None
        self._is_live = False
        self._is_awaited = True

    def accept(self) -> None:
        """A source that has rightly stopped is not waited for until it moves again."""
        self._is_awaited = False

    def missing(self, step: Step) -> Iterator[Cell]:
        seen, newest = step.after.measurement, step.after.newest
        if newest is None or step.inputs:
            yield from _left_behind(step) if self._is_awaited or step.advance > 0 else ()
            self._is_awaited |= step.advance > 0
            return
        if self._moved_at is None or step.advance > 0:
            self._is_live = step.advance > 0 or (step.after.at.date() - newest).days <= _LIVE
            self._moved_at, self._is_awaited = step.after.at, True
            return
        if (
            not self._is_awaited
            or len(seen.days) < 8
            or seen.grain > 1
            or (seen.figures and seen.figures.kind == "seed")
        ):
            return
        last = day_text(newest, step.after.at)
        for day in (newest + n * _DAY for n in range(1, self._days_due(step, newest) + 1)):
            if (usual := _usual_rows(seen, day)) and day <= step.after.at.date():
                yield Cell(
                    "stopped", ROWS, day, usual, 0, f"has no rows after {last}; {day:%A}s have about {number(usual)}"
                )

    def _days_due(self, step: Step, newest: date) -> int:
        assert self._moved_at is not None
        waited = (step.after.at - self._moved_at) / _DAY
        # Where builds are more frequent than loads, a load that is a little late is not yet missing.
        by_clock = int(waited + (0.1 if step.after.at - step.was.at > 0.9 * _DAY else -0.25)) * self._is_live
        if by_clock > 0 or not _usual_rows(step.after.measurement, newest):
            return min(by_clock, 35)
        # Loads of one day come at different hours, so another source's is proof only once that day is well past.
        limit = step.after.at.date() - (1 if waited < 0.25 else 2) * _DAY
        was_level = (it.after for it in step.siblings if it.before and it.after and it.before.days[-1:] == [newest])
        ahead = (min(limit, it.days[-1]) for it in was_level if it.days) if newest < limit else ()
        return min(35, max(((day - newest).days for day in ahead), default=0))


def _left_behind(step: Step) -> Iterator[Cell]:
    """Its newest day has moved on by less than that of every input, or has passed over a day."""
    seen, last = step.after.measurement, step.before and step.before.newest
    dated = [(it.before, it.after) for it in step.inputs if it.before and it.after and it.before.days and it.after.days]
    if not (last and dated and len(seen.days) >= 8 and seen.grain == 1):
        return
    advance = min((min(new.days[-1], step.after.at.date()) - old.days[-1]).days for old, new in dated)
    for day in (last + n * _DAY for n in range(1, min(advance, 35) + 1)):
        # The first rows of a day may all be filtered out.
        is_due = day not in seen.places and (step.after.is_over(day) or step.code.changed)
        if is_due and all(new.rows(day) for _, new in dated) and (usual := _usual_rows(seen, day)):
            text = f"has no rows for {day_text(day, step.after.at)}, though its inputs do"
            yield Cell("stopped", ROWS, day, usual, 0, text)


def _usual_rows(seen: Measurement, day: date) -> float | None:
    """None unless that weekday always has rows, and too many or too regularly for that to be chance."""
    first = seen.days[0]
    weeks = (day - 7 * n * _DAY for n in range(1, 13))
    rows = [seen.rows(it) for it in weeks if first <= it <= seen.days[-1]][:4]
    every_day = set(seen.daily[ROWS][-28:-1])
    is_steady = bool(rows) and min(rows) >= max(5, median(rows) / 3) and median(rows) >= 10
    is_regular = bool(rows) and min(rows) > 0 and len(every_day) == 1
    return median(rows) if (is_steady or is_regular) and not _has_gaps(seen) else None


def _has_gaps(seen: Measurement) -> bool:
    """Whether it has lately gone without rows, more than once, on a weekday that has had some."""
    last = seen.days[-1]
    recent = [day for n in range(42) if (day := last - n * _DAY) >= seen.days[0]]
    weekdays = {day.weekday() for day in recent if day in seen.places}
    return sum(day not in seen.places and day.weekday() in weekdays for day in recent) > 1
