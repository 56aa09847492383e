"""Whether a measure has left its own history.

Each of a few simple forecasts is tried on the history. The one that would have done best forecasts the new value, and
its past errors say how large a miss is ordinary. So growth and weekends raise no alarm, and need no setting.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import NamedTuple

HISTORY = 28
"""Earlier values that a forecast learns from."""

_WEEK = 7 * 86_400
_LEAST_ERRORS = 4
_DEVIATIONS = 5.5
_NEAR = 0.07
# The least change that counts, as a factor: the shorter the history, the larger.
_LEAST_FACTOR = ((7, 1.05), (4, 1.3), (1, 1.5))
_HINT_FACTOR = 1.1

Point = tuple[datetime, float]


class Measure(NamedTuple):
    least_step: float = 0
    """A smaller change never counts."""
    least_factor: float = 1


class Drift(NamedTuple):
    position: int
    """Among the later points."""
    value: float
    expected: float
    lasts: bool
    """Whether the latest point is still off."""


def first_drift(
    history: Sequence[Point], later: Sequence[Point], measure: Measure, *, hints: bool = False
) -> Drift | None:
    """With `hints`, a short history does not raise the least change that counts so far."""
    points = [*history, *later]
    for n in range(max(1, len(history)), len(points)):
        expected = _missed_forecast(points[max(0, n - HISTORY) : n + 1], measure, hints)
        if expected is not None:
            value = points[n][1]
            return Drift(n - len(history), value, expected, (points[-1][1] - expected) / (value - expected) > 0.5)
    return None


def is_steady(history: Sequence[Point], later: Sequence[Point]) -> bool:
    """More than no drift, which a noisy history can hide: each point is near the one before it or a week before."""
    points = [*history, *later]

    def is_near(n: int) -> bool:
        time, value = points[n]
        week_ago = (it for then, it in points[:n] if abs((time - then).total_seconds() - _WEEK) < 7200)
        return any(math.isclose(value, other, rel_tol=_NEAR) for other in (points[n - 1][1], *week_ago))

    return all(map(is_near, range(len(history), len(points))))


def _missed_forecast(points: Sequence[Point], measure: Measure, hints: bool) -> float | None:
    """What the last point should have been, if it is far from that."""
    *past, value = (value for _, value in points)
    least = next(factor for length, factor in _LEAST_FACTOR if len(past) >= length)
    factor = max(measure.least_factor, min(least, _HINT_FACTOR) if hints else least)

    def differs(other: float) -> bool:
        small, large = sorted((abs(value), abs(other)))
        return abs(value - other) > measure.least_step and (value * other <= 0 or large >= small * factor)

    if not differs(past[-1]):
        return None
    # Most measures vary in proportion to their size.
    scaled = min(past) > 0
    series = [math.log(max(it, min(past) / 1e6)) for it in (*past, value)] if scaled else [*past, value]
    trials = [_trial(series, forecast) for forecast in _forecasts(series, [time.timestamp() for time, _ in points])]
    allowed, forecast = min((trial for trial in trials if trial), default=_untried(series))
    expected = math.exp(forecast) if scaled else forecast
    return expected if abs(series[-1] - forecast) > allowed and differs(expected) else None


def _forecasts(series: list[float], times: list[float]) -> list[Callable[[int], float | None]]:
    """Each gives a point from those before it, apart from a constant offset."""
    slack = median(later - earlier for earlier, later in pairwise(times)) / 2
    level = median(series[:-1])
    nearest = [bisect_left(times, time - _WEEK - slack) for time in times]
    week_ago = [m if m < n and abs(times[n] - times[m] - _WEEK) <= slack else None for n, m in enumerate(nearest)]

    def weekly(n: int) -> float | None:
        return None if (m := week_ago[n]) is None else series[m]

    def weekly_step(n: int) -> float | None:
        return series[n - 1] + series[m] - series[m - 1] if (m := week_ago[n]) else None

    return [lambda n: level, lambda n: series[n - 1] if n else None, weekly, weekly_step]


def _trial(series: list[float], forecast: Callable[[int], float | None]) -> tuple[float, float] | None:
    """The largest miss that is ordinary for this forecast, and what it says of the last point."""
    *earlier, last = map(forecast, range(len(series)))
    errors = [series[n] - guess for n, guess in enumerate(earlier) if guess is not None]
    if last is None or len(errors) < _LEAST_ERRORS:
        return None
    offset = median(errors)
    misses = sorted(abs(error - offset) for error in errors)
    # One past incident, which spoils two forecasts, must not hide the next.
    usual = misses[:-2] if len(misses) >= 14 else misses
    spread = math.sqrt(sum(miss * miss for miss in usual) / (len(usual) - 1)) * (1.2 if usual is not misses else 1)
    return spread * (_DEVIATIONS + 20 / len(errors)), last + offset


def _untried(series: list[float]) -> tuple[float, float]:
    past = series[:-1]
    return 2 * (max(past) - min(past)), median(past)
