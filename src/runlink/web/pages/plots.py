"""Places a trend's points, commits and labels. Across, in percent, so that a plot fills any width at one text size."""

from datetime import datetime, timedelta
from itertools import chain
from typing import NamedTuple

from runlink.answers.pages.trends import Trend
from runlink.quality.figures.sentences import number

TOP, BOTTOM = 22, 112
_LABEL_GAP = 18


class Dot(NamedTuple):
    x: float
    y: float
    at: datetime
    value: str
    is_unusual: bool
    usual: str


class Band(NamedTuple):
    x: float
    width: float
    y: float
    height: float


class Mark(NamedTuple):
    x: float
    sha: str
    at: datetime
    labelled: bool


class Plot(NamedTuple):
    dots: list[Dot]
    bands: list[Band]
    marks: list[Mark]
    ticks: list[tuple[int, str]]
    start: str
    end: str


def plot(trend: Trend) -> Plot:
    first, last = trend.points[0][0], trend.points[-1][0]
    is_rate = trend.measure == "null rate"
    values = [0, *(value for _, value in trend.points), *chain.from_iterable(trend.usual.values())]
    lowest = min(values)
    highest = max(values) if any(values) else 0.01 if is_rate else 1

    def across(at: datetime) -> float:
        return round(100 * ((at - first) / (last - first)), 2) if last > first else 50

    def down(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - lowest) / (highest - lowest), 1)

    def worded(value: float) -> str:
        return f"{value:.1%}" if is_rate else number(value)

    dots, bands, half = [], [], 50 / max(1, len(trend.points) - 1)
    for at, value in trend.points:
        usual = trend.usual.get(at, ())
        words = " to ".join(dict.fromkeys(map(worded, usual)))
        dots.append(Dot(across(at), down(value), at, worded(value), at in trend.unusual, words))
        if usual:
            left, right = max(0, across(at) - half), min(100, across(at) + half)
            bands.append(Band(left, right - left, down(max(usual)) - 1, down(min(usual)) - down(max(usual)) + 2))
    marks: list[Mark] = []
    labelled_at = float("inf")
    for at, sha in reversed(trend.commits):  # Where labels would collide, the newest commit keeps its own.
        if first <= at and (at <= last or trend.by_day):  # A day is built after it has begun.
            x = across(min(at, last))
            marks.append(Mark(x, sha, at, labelled_at - x >= _LABEL_GAP))
            labelled_at = marks[-1].x if marks[-1].labelled else labelled_at
    layout = "%b %d %H:%M" if last - first < timedelta(days=3) and not trend.by_day else "%b %d"
    ticks = [(TOP, worded(highest) if is_rate else _compact(highest)), (BOTTOM, _compact(lowest))]
    return Plot(dots, bands, marks, ticks, first.strftime(layout), last.strftime(layout) if last > first else "")


def _compact(value: float) -> str:
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 10 * size:
            return f"{value / size:.0f}{letter}"
        if abs(value) >= size >= 1e6:
            return f"{value / size:.1f}{letter}"
    return number(value)
