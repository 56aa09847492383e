"""Places a trend's points, commits and labels. Across, in percent, so that a plot fills any width at one text size."""

from datetime import datetime, timedelta
from typing import NamedTuple

from runlink.answers.trends import Trend

TOP, BOTTOM = 22, 112
_LABEL_GAP = 18


class Dot(NamedTuple):
    x: float
    y: float
    at: datetime
    value: str


class Mark(NamedTuple):
    x: float
    sha: str
    labelled: bool


class Plot(NamedTuple):
    dots: list[Dot]
    marks: list[Mark]
    ticks: list[tuple[int, str]]
    start: str
    end: str


def plot(trend: Trend) -> Plot:
    first, last = trend.points[0][0], trend.points[-1][0]
    is_rate = trend.measure == "null rate"
    highest = max(value for _, value in trend.points) or (0.01 if is_rate else 1)

    def across(at: datetime) -> float:
        return round(100 * ((at - first) / (last - first)), 2) if last > first else 50

    def worded(value: float) -> str:
        return f"{value:.1%}" if is_rate else f"{value:,.0f}"

    dots = [
        Dot(across(at), round(BOTTOM - (BOTTOM - TOP) * max(value, 0) / highest, 1), at, worded(value))
        for at, value in trend.points
    ]
    marks: list[Mark] = []
    labelled_at = float("inf")
    for at, sha in reversed(trend.commits):  # Where labels would collide, the newest commit keeps its own.
        if first <= at <= last:
            marks.append(Mark(across(at), sha, labelled_at - across(at) >= _LABEL_GAP))
            labelled_at = marks[-1].x if marks[-1].labelled else labelled_at
    layout = "%b %d %H:%M" if last - first < timedelta(days=3) else "%b %d"
    ticks = [(TOP, worded(highest) if is_rate else _compact(highest)), (BOTTOM, "0")]
    return Plot(dots, marks, ticks, first.strftime(layout), last.strftime(layout) if last > first else "")


def _compact(number: float) -> str:
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= 10 * size:
            return f"{number / size:.0f}{letter}"
        if number >= size >= 1e6:
            return f"{number / size:.1f}{letter}"
    return f"{number:,.0f}"
