"""Judges the rows that a source gained since the last build, where it has no days to judge them by.

A total hides a bad load. The difference between two totals is that load alone, as long as old rows stay as they are.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from statistics import median

from runlink.core.figures import MIN_SUM_ROWS
from runlink.core.wording import count, short
from runlink.quality.figures import sentences
from runlink.quality.figures.chance import LEAST_SHARE, surprise
from runlink.quality.figures.day import log_ratio
from runlink.quality.figures.measurement import ROWS, SHARES, Measurement
from runlink.quality.figures.model import Figure
from runlink.quality.figures.shares import LENGTH
from runlink.quality.figures.step import Cell, Step, relative

_LEAST_LOADS, _MOST_LOADS = 2, 8
_MANY_ROWS = 30
_MEAN = 0.08
MISDATED = Figure("rows on no day")

Load = dict[Figure, float]
"""What each figure of the whole table grew by."""


class Additions:
    def __init__(self) -> None:
        self._earlier: list[tuple[Step, Load]] = []

    def learn(self, step: Step) -> None:
        if (load := _load(step)).get(ROWS, 0) > 0:
            self._earlier = [*self._earlier[1 - _MOST_LOADS :], (step, load)]

    def start_again(self) -> None:
        self._earlier = []

    def excess(self, step: Step, figure: Figure) -> float | None:
        """How much more a figure grew by than was to be expected. None for a table that is not known to grow."""
        load, loads = _load(step), [it for _, it in self._earlier if figure in it]
        if figure not in load or len(loads) < _LEAST_LOADS:
            return None
        if partner := self._partner(step, figure):
            return load[figure] - partner[1]
        if figure == ROWS:
            days = [(it.after.at - it.before.at).total_seconds() for it in (step, self._earlier[-1][0]) if it.before]
            return load[ROWS] - self._earlier[-1][1][ROWS] * days[0] / max(1, days[1])
        return load[figure] - _rate(loads, figure) * load[ROWS]

    def unusual(self, step: Step) -> Iterator[Cell]:
        seen, load = step.after.measurement, _load(step)
        if not step.before or ROWS not in load:
            return
        for figure in (it for it in seen.undated if it.measure == "distinct" and it in load):
            yield from _repeated_keys(step, figure, load)
        if len(self._earlier) < _LEAST_LOADS:
            return
        yield from self._misdated(step, load)
        for figure in (it for it in load if it == ROWS or it.measure == "distinct"):
            yield from self._out_of_step(step, figure, load)
        usual = median(it[ROWS] for _, it in self._earlier)
        if not seen.days and -load[ROWS] > max(_MANY_ROWS, usual / 2, seen.totals[ROWS] / 100):
            yield _cell(step, ROWS, load, usual, "earlier loads")
        for figure in (it for it in seen.undated if it != ROWS and it in load) if load[ROWS] > 0 else ():
            loads = [it for then, it in self._earlier if then.after.measurement.has(figure)]
            is_off = _is_odd_mean if figure.measure == "sum" else _is_odd_share
            if len(loads) >= _LEAST_LOADS and is_off(step, figure, load, loads):
                expected = _rate(loads, figure) * load[ROWS]
                yield _cell(step, figure, load, expected, "earlier loads")

    def _misdated(self, step: Step, load: Load) -> Iterator[Cell]:
        """Rows with a default or a mistyped time are on no day that is measured."""
        most, gained = max(abs(it.get(MISDATED, 0)) for _, it in self._earlier), load.get(MISDATED, 0)
        if gained > max(5, 0.05 * load[ROWS]) + 3 * most:
            when = f"{step.after.measurement.time_column} is missing, long past or in the future"
            yield Cell("added", MISDATED, None, 0, gained, f"gained {sentences.number(gained)} rows whose {when}")

    def _out_of_step(self, step: Step, figure: Figure, load: Load) -> Iterator[Cell]:
        """Of two sources that have always gained as many, the one that is further from its usual is the wrong one."""
        usual = median(it.get(figure, 0) for _, it in self._earlier)
        if usual < _MANY_ROWS or not (partner := self._partner(step, figure)):
            return
        (name, theirs), ours = partner, load[figure]
        if abs(ours - theirs) > max(5, 0.05 * theirs) and abs(ours - usual) > abs(theirs - usual):
            yield _cell(step, figure, load, theirs, name)

    def _partner(self, step: Step, figure: Figure) -> tuple[str, float] | None:
        """Such as the orders, beside the distinct orders of their items. Gives its name and what it has gained now."""
        is_count = figure == ROWS or figure.measure == "distinct"
        for other in step.linked if is_count else ():
            if not (other.before and other.after) or _has_new_kind_of_row(other.before, other.after):
                continue
            then = [
                (ours.get(figure, 0), _difference(it.before, it.after))
                for earlier, ours in self._earlier[-3:]
                for it in earlier.linked
                if it.dataset == other.dataset and it.before and it.after
            ]
            is_telling = len({ours for ours, _ in then}) >= _LEAST_LOADS
            for theirs, gained in _difference(other.before, other.after).items() if is_telling else ():
                is_alike = theirs.measure in ("rows", "distinct") and gained >= 0
                if is_alike and all(relative(ours, it.get(theirs, 0)) < 0.01 for ours, it in then):
                    return f"the {sentences.figure_name(theirs, other.after)} in {short(other.dataset)}", gained
        return None


@lru_cache(maxsize=1)  # Each step is judged, and then learnt from.
def _load(step: Step) -> Load:
    seen = step.after.measurement
    if not (step.before and seen.is_source):
        return {}
    old = step.before.measurement
    load = _difference(old, seen)
    if old.days and seen.days and ROWS in load and old.time_column == seen.time_column:
        start = max(old.days[0], seen.days[0])
        then, now = (sum(it.rows(day) for day in it.days if day >= start) for it in (old, seen))
        load[MISDATED] = load[ROWS] - (now - then)
    return load


def _difference(old: Measurement, new: Measurement) -> Load:
    return {it: now - then for it, now in new.totals.items() if (then := old.total(it)) is not None}


def _has_new_kind_of_row(old: Measurement, new: Measurement) -> bool:
    """Such as draft orders, which have no items. That is judged in their own table, which is no yardstick meanwhile."""
    load = _difference(old, new)
    fresh = (n for it, n in load.items() if it.measure == "share" and not it.is_band and not old.total(it))
    return sum(fresh) > max(_MANY_ROWS, LEAST_SHARE * load.get(ROWS, 0))


def _rate(loads: list[Load], figure: Figure) -> float:
    return sum(it.get(figure, 0) for it in loads) / sum(it[ROWS] for it in loads)


def _repeated_keys(step: Step, figure: Figure, load: Load) -> Iterator[Cell]:
    """In a small table, only the first column is unique by more than chance."""
    old, repeats = step.was.measurement, load[ROWS] - load[figure]
    is_key = old.totals[figure] == old.totals[ROWS] and figure.column == next(iter(old.types))
    if is_key and repeats > 0 and repeats >= (0 if step.closely else LEAST_SHARE) * max(load[ROWS], _MANY_ROWS):
        text = f"has {count(int(repeats), 'row')} whose {figure.column} another row has too; it had none"
        yield _cell(step, figure, load, load[ROWS], "")._replace(sentence=text)


def _is_odd_share(step: Step, figure: Figure, load: Load, loads: list[Load]) -> bool:
    rows, gained, usual = load[ROWS], load[figure], _rate(loads, figure)
    if not all(0 <= it.get(figure, 0) <= it[ROWS] for it in loads):
        return False
    if figure.category.startswith(LENGTH):  # New keys may get longer with no harm, but old ones stay as they are.
        if max(-gained, gained - rows) > max(_MANY_ROWS, LEAST_SHARE * step.after.measurement.totals[ROWS]):
            return True
        if usual or not step.closely:
            return False
    if rows < _MANY_ROWS or not 0 <= gained <= rows:
        return False
    # A status that rows pass through gains as many more as the load is larger than the last.
    passing = abs(rows - loads[-1][ROWS]) if figure.measure in SHARES and not figure.is_band else 0
    passing = passing if usual else min(passing, _MANY_ROWS)
    if abs(gained - usual * rows) <= max(5, LEAST_SHARE * rows, passing) or (
        figure.measure == "nulls" and gained / rows < usual
    ):
        return False
    scatter = max(1, *(surprise(it.get(figure, 0) / it[ROWS], usual, it[ROWS]) / 1.5 for it in loads))
    rows /= 1 + rows / sum(it[ROWS] for it in loads)  # The usual share is itself known only so well.
    return scatter < 2 and surprise(gained / load[ROWS], usual, rows) > (3.5 if step.closely else 5) * scatter


def _is_odd_mean(step: Step, figure: Figure, load: Load, loads: list[Load]) -> bool:
    old = step.was.measurement
    means = [old.totals[figure] / max(1, old.totals[ROWS]), *(it.get(figure, 0) / it[ROWS] for it in loads)]
    if min(means) * max(means) <= 0:
        return False
    reach = abs(math.log(max(means) / min(means)))
    # Few rows, and amounts of many sizes, make a mean vary. A fixed list, such as of currencies, is no sample.
    sizes = sum(it.is_band and it.column == figure.column for it in old.totals)
    is_list = reach < LEAST_SHARE and len({it[ROWS] for it in (*loads, load)}) == 1
    margin = max(_MEAN, 3 * reach, 0 if is_list else 4 * max(1, sizes - 1) / math.sqrt(load[ROWS]))
    return abs(log_ratio(load[figure] / load[ROWS], median(means))) > margin * (0.6 if step.closely else 1)


def _cell(step: Step, figure: Figure, load: Load, expected: float, basis: str) -> Cell:
    seen, gained = step.after.measurement, load[figure]
    verb, size = ("lost", -gained) if gained < 0 and figure.measure != "sum" else ("gained", gained)
    text = f"{verb} {sentences.amount(figure, size, seen)}; going by {basis} it should have gained about "
    text += sentences.number(round(expected) if figure.measure != "sum" else expected)
    if figure.measure == "sum" and load[ROWS] < MIN_SUM_ROWS:  # So few rows must not show their values.
        text = f"gained rows whose {figure.column} is much {'higher' if gained > expected else 'lower'} than in {basis}"
    return Cell("added", figure, None, seen.totals[figure] - gained + expected, seen.totals[figure], text)
