"""What the next value of a series should be, and how far off is ordinary.

Each of a few simple forecasts is tried on the history. The one that would have done best forecasts the new value, and
its past errors set the margin. So growth and weekends raise no alarm, and need no setting.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

_TRIALS = 28
_LEAST_ERRORS = 3
_DEVIATIONS = 5.5
_WEEK = 7.0

Point = tuple[float, float]
"""A time in days, and a value."""


class Forecast(NamedTuple):
    value: float
    spread: float
    """The usual error."""
    margin: float
    """The largest error that is ordinary."""
    alike: list[float]
    """Earlier values at the same time of the week, where those forecast best; otherwise the latest ones."""
    weekly: bool = False


def forecast(points: Sequence[Point], at: float) -> Forecast:
    """`points` are oldest first, and at least one."""
    times, values = [*(time for time, _ in points), at], [value for _, value in points]
    slack = min(0.4, max(later - earlier for earlier, later in pairwise(times[-4:])) / 2)

    def before(n: int, period: float, most: int) -> list[tuple[int, int]]:
        """The points that lie a whole number of periods before a point, each with that number."""
        if period == _WEEK and times[n] - times[0] == n and slack == 0.4:  # One point a day, as is usual.
            return [(n - 7 * k, k) for k in range(1, min(most, n // 7) + 1)]
        nearest = ((bisect_left(times, times[n] - k * period - slack), k) for k in range(1, most + 1))
        return [(m, k) for m, k in nearest if m < n and abs(times[n] - times[m] - k * period) <= slack]

    tried = range(max(1, len(values) - _TRIALS), len(times))
    weeks = {n: before(n, _WEEK, 4) for n in tried}
    growth = median([(values[n] - values[m]) / k for n in tried[:-1] for m, k in weeks[n][:1]] or [0])
    slope = median([(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(points[-_TRIALS:]) if b[0] > a[0]] or [0])
    step = median([b - a for a, b in pairwise(values[-_TRIALS:])] or [0])

    def weekly(n: int) -> float | None:
        return median(values[m] + k * growth for m, k in weeks[n]) if weeks[n] else None

    def daily(n: int) -> float | None:
        return median(values[m] for m, _ in found) if (found := before(n, 1, 3)) else None

    rules: list[Callable[[int], float | None]] = [
        lambda n: median(values[max(0, n - 7) : n]),
        lambda n: values[n - 1] + step,
        lambda n: values[n - 1] + slope * (times[n] - times[n - 1]),
        weekly,
        *([daily] if slack < 0.4 else []),
    ]
    trials = []
    for place, rule in enumerate(rules):
        *guesses, value = map(rule, tried)
        errors = sorted(abs(values[n] - it) for n, it in zip(tried, guesses, strict=False) if it is not None)
        if value is not None and len(errors) >= _LEAST_ERRORS:
            trials.append((_spread(errors), place, value, errors))
    same_time = [values[m] for m, _ in weeks[len(values)]]
    if not trials:
        reach = max(values) - min(values)
        return Forecast(median(values), reach, 2 * reach, values)
    spread, place, value, errors = min(trials)
    # One past incident or holiday must not hide the next fault.
    worst = errors[-2 if len(errors) >= 14 else -1]
    margin = max(spread * (_DEVIATIONS + 10 / len(errors)), 1.5 * worst)
    is_weekly = rules[place] is weekly
    return Forecast(value, spread, margin, same_time if is_weekly else [*values[-7:], *same_time], is_weekly)


def _spread(errors: list[float]) -> float:
    usual = errors[:-2] if len(errors) >= 14 else errors
    return math.sqrt(sum(error * error for error in usual) / (len(usual) - 1)) * (1 if usual is errors else 1.2)


class Scale(NamedTuple):
    """Most figures vary in proportion to their size, so they are compared as logarithms."""

    unit: float
    """Differences among values smaller than this count for less. Zero and negative values are allowed."""

    def of(self, value: float) -> float:
        return math.asinh(value / self.unit)

    def back(self, scaled: float) -> float:
        return math.sinh(max(-200, min(200, scaled))) * self.unit


def scale_for(values: Sequence[float]) -> Scale:
    size = median(map(abs, values)) or max(map(abs, values)) or 1
    return Scale(size / 100 if min(values) > 0 or max(values) < 0 else size)
