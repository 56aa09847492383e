"""Sets a figure of a whole table against one of an input, so that growth neither hides a fault nor ends it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from runlink.core.wording import short
from runlink.quality.figures import sentences
from runlink.quality.figures.measurement import ROWS, Measurement
from runlink.quality.figures.model import Figure
from runlink.quality.figures.step import NOISE, Other, Step, relative

_EXACT, _LOOSE = 1e-3, 0.25


class WholeRatio(NamedTuple):
    slack: float
    """The share of the input's change that the figure may fail to follow."""
    expected: float
    growth: float
    """Of the input's figure since the last ordinary build, as a share."""
    other: Other
    figure: Figure

    @property
    def is_exact(self) -> bool:
        return not self.slack

    def sentence(self, figure: Figure, value: float, seen: Measurement) -> str:
        basis = f"the {sentences.figure_name(self.figure, self.other.after or seen)} in {short(self.other.dataset)}"
        text = f"has {sentences.amount(figure, value, seen)}; going by {basis} it should have about "
        expected = self.expected if figure.measure == "sum" else round(self.expected)
        return text + sentences.number(expected) + sentences.change_text(self.expected, value)


def steadiest(ordinary: Sequence[Step], step: Step, figure: Figure) -> WholeRatio | None:
    """The ratio that held best in the `ordinary` builds, if any did. A snapshot adds up its input's past."""
    figures = step.after.measurement.figures
    if figures is None or figures.kind == "snapshot":
        return None
    return min(_ratios(ordinary, step, figure), key=lambda it: (it.slack, it.figure != figure), default=None)


def scaled(then: Step, step: Step, figure: Figure) -> list[float]:
    """What a figure of an earlier build would be now, had it stayed still or followed any one figure of an input."""
    factors = [now / was for other, theirs, now in _of_inputs(step) if (was := _as_read(then, other, theirs))]
    value = then.after.measurement.total(figure)
    return [] if value is None else [value * it for it in (1, *factors)]


def _ratios(ordinary: Sequence[Step], step: Step, figure: Figure) -> Iterator[WholeRatio]:
    values = [it.after.measurement.total(figure) for it in ordinary]
    for other, theirs, now in _of_inputs(step) if values and values[-1] else ():
        divisors = [_as_read(it, other, theirs) for it in ordinary]
        if not divisors[-1]:
            continue
        known = [(value / it, it) for value, it in zip(values, divisors, strict=True) if value and it]
        ratio, was = known[-1]
        slacks = [relative(a, b) / max(NOISE, relative(x, y)) for (a, x), (b, y) in pairwise(known)]
        # Until the input has been seen to move, only a copy, a change of unit or a column's name tells of a ratio.
        power = math.log10(abs(ratio))
        is_copy = figure.measure == theirs.measure and abs(power - round(power) * (figure.measure == "sum")) < NOISE
        is_namesake = figure.measure == "sum" and figure[:2] == theirs[:2]
        is_namesake &= ordinary[-1].after.measurement.total(ROWS) == _as_read(ordinary[-1], other, ROWS)
        slack = median(slacks) if slacks else 0 if is_copy else _LOOSE / 2 if is_namesake else math.inf
        if slack < (_LOOSE if figure.measure == theirs.measure or figure.measure != "sum" else _EXACT):
            yield WholeRatio(
                0 if slack < _EXACT else _LOOSE + 3 * slack, ratio * now, relative(was, now), other, theirs
            )


def _of_inputs(step: Step) -> Iterator[tuple[Other, Figure, float]]:
    for other in step.inputs:
        totals = other.after.totals if other.after else {}
        yield from ((other, figure, value) for figure, value in totals.items() if value and not figure.is_band)


def _as_read(step: Step, other: Other, figure: Figure) -> float | None:
    return next((it.after.totals.get(figure) for it in step.inputs if it.dataset == other.dataset and it.after), None)
