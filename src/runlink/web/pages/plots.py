"""Places a trend's points, commits and labels. Across, in percent, so that a plot fills any width at one text size."""

from datetime import datetime, timedelta
from itertools import chain, groupby, starmap
from math import ceil, floor, log10
from operator import itemgetter
from typing import NamedTuple

from runlink.answers.pages.trends import Range, Trend
from runlink.core.times import now
from runlink.quality.figures.sentences import number
from runlink.store.reads.windows import NEVER

TOP, BOTTOM = 22, 112
_LABEL_WIDTH = 27
_WITHOUT_YEAR = timedelta(days=300)


class Dot(NamedTuple):
    x: float
    y: float
    at: datetime
    value: str
    is_unusual: bool
    usual: str


class Mark(NamedTuple):
    x: float
    shas: list[str]
    """Newest first."""
    labelled: bool


class Plot(NamedTuple):
    dots: list[Dot]
    band: list[tuple[float, float]]
    """The outline of the usual range."""
    marks: list[Mark]
    ticks: list[tuple[int, str]]
    start: str
    end: str


def plot(trend: Trend, commits: list[tuple[datetime, str]]) -> Plot:
    first, last = min(trend.points), max(trend.points)
    lowest, highest = _scale([*trend.points.values(), *chain.from_iterable(trend.usual.values())])
    if lowest == highest:
        highest = 0.01 if trend.is_rate else 1

    def across(at: datetime) -> float:
        return round(100 * ((at - first) / (last - first)), 2) if last > first else 50

    def down(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - lowest) / (highest - lowest), 1)

    def worded(value: float) -> str:
        return f"{value:.1%}" if trend.is_rate else number(value)

    def dot(at: datetime, value: float) -> Dot:
        usual = " to ".join(dict.fromkeys(map(worded, trend.usual.get(at, ()))))
        return Dot(across(at), down(value), at, worded(value), at in trend.unusual, usual)

    ranges = sorted(trend.usual.items())
    band = [(across(at), down(high) - 2) for at, (_, high) in ranges]
    band += [(across(at), down(low) + 2) for at, (low, _) in reversed(ranges)]
    marks: list[Mark] = []
    end = NEVER if trend.by_day else last  # A day is built after it has begun.
    built = ((across(min(at, last)), sha) for at, sha in reversed(commits) if first <= at <= end)
    for x, same_place in groupby(built, itemgetter(0)):  # Where labels would collide, the newest commit keeps its own.
        has_room = all(it.x - x >= _LABEL_WIDTH * len(it.shas[:2]) for it in marks if it.labelled)
        marks.append(Mark(x, [sha[:7] for _, sha in same_place], has_room))
    layout = "%b %d %H:%M" if last - first < timedelta(days=3) and not trend.by_day else "%b %d"
    layout = layout if now() - last < _WITHOUT_YEAR else "%b %d, %Y"
    ticks = [(y, f"{it:.1%}" if trend.is_rate else _compact(it)) for y, it in ((TOP, highest), (BOTTOM, lowest))]
    ends = first.strftime(layout), last.strftime(layout) if last > first else ""
    return Plot(list(starmap(dot, trend.points.items())), band, marks, ticks, *ends)


def _scale(values: list[float]) -> Range:
    """Round ends, far enough from the values that a change of 1% looks small and one of 10% does not."""
    low, high = min(values), max(values)
    if low == high:
        return min(low, 0), max(high, 0)
    margin = max(high - low, abs(high) / 2, abs(low) / 2) / 10
    step = 10 ** floor(log10(margin * 2))
    bottom, top = floor((low - margin) / step) * step, ceil((high + margin) / step) * step
    return bottom if low < 0 or bottom > top / 4 else 0, top


def _compact(value: float) -> str:
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.3g}{letter}"
    return f"{value:.3g}"
