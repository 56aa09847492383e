"""Whether a dataset should have been written again by now, going by when it was written before."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

_WEEK = timedelta(days=7)


def usual_gap(times: Sequence[datetime]) -> timedelta | None:
    """`times` are oldest first."""
    gaps = _gaps(times)
    return gaps[len(gaps) // 2] if gaps else None


def is_overdue(times: Sequence[datetime], at: datetime, patience: timedelta = timedelta()) -> bool:
    gaps = _gaps(times)
    if not gaps:
        return False
    age = at - times[-1] - patience
    # One outage in a long history is no part of the cadence. A pause at every weekend is.
    if age > gaps[-2 if len(gaps) >= 12 else -1]:
        return True
    usual = gaps[len(gaps) // 2]
    weeks = [n * _WEEK for n in (1, 2, 3) if times[-1] - n * _WEEK >= times[0]]
    wrote_then = (any(times[-1] + usual / 2 - week < time <= at - week for time in times) for week in weeks)
    return age > usual and bool(weeks) and all(wrote_then)


def _gaps(times: Sequence[datetime]) -> list[timedelta]:
    return sorted(later - earlier for earlier, later in pairwise(times))
