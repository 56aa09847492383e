"""Follows one dataset through its measurements, holding each wrong figure until it is back or accepted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from datetime import date, timedelta
from statistics import median
from typing import get_args

from runlink.quality.figures import sentences
from runlink.quality.figures.additions import Additions
from runlink.quality.figures.arrivals import Arrivals
from runlink.quality.figures.measurement import ROWS, YOUNG
from runlink.quality.figures.model import Anomaly, Figure, Rule
from runlink.quality.figures.new_days import NewDays
from runlink.quality.figures.settled_days import Settling
from runlink.quality.figures.step import Cell, Seen, Step, relative
from runlink.quality.figures.whole_ratios import scaled
from runlink.quality.figures.whole_table import WholeTable, is_other_kind, retyped

_BACK = 0.3
"""A figure is back when this much of its error is left."""
_MOST_BUILDS = 40


class Monitor:
    def __init__(self) -> None:
        self._settling, self._new_days, self._whole = Settling(), NewDays(), WholeTable()
        self._arrivals, self._additions = Arrivals(), Additions()
        self._held: dict[Figure, dict[date | None, Cell]] = {}
        self._types: dict[Figure, tuple[str, str]] = {}
        self._repaired: set[date] = set()
        self._ordinary: list[Step] = []
        """The builds that a revert may return to."""

    @property
    def is_unusual(self) -> bool:
        return bool(self._held or self._types)

    def take(self, step: Step, is_effect: Callable[[list[Cell]], bool]) -> bool:
        """Returns whether more is wrong than was. `is_effect` says whether something upstream accounts for that."""
        seen = step.after.measurement
        step.repaired = self._repaired
        released = self._release(step)
        new = self._judge(step, released)
        types = retyped(step.before.measurement, seen) if step.before else {}
        types = {figure: pair for figure, pair in types.items() if figure not in self._types}
        held = self._types.items()
        self._types = {it: (old, was) for it, (old, was) in held if is_other_kind(old, seen.types.get(it.column, old))}
        moved = bool(new or types)
        is_own = moved and not is_effect(new) and not self._is_revert(step, new, types)
        if is_own:
            self._types |= types
            for cell in new:
                self._held.setdefault(cell.figure, {})[cell.day] = cell
        elif moved:
            self._take_as_right(step, new)
        if step.before and not moved and not released:
            self._settling.learn(step)
            self._additions.learn(step)
        self._whole.learn(step, self._held)
        self._repaired |= {cell.day for cell in released if cell.day}
        if not self.is_unusual:
            self._ordinary = [*self._ordinary[-_MOST_BUILDS:], step]
        return is_own

    def accept(self, step: Step) -> None:
        if any(cell.rule == "stopped" for cell in self._held.get(ROWS, {}).values()):
            self._arrivals.accept()
        self._take_as_right(step, (cell for cells in self._held.values() for cell in cells.values()))
        self._held, self._types, self._ordinary = {}, {}, []

    def anomalies(self, seen: Seen) -> list[Anomaly]:
        found = sorted((anomaly_of(list(cells.values()), seen) for cells in self._held.values()), key=rank)
        retypings = (Anomaly("type", it, sentences.retyped_text(it, *pair)) for it, pair in self._types.items())
        return [*found, *retypings]

    def _judge(self, step: Step, released: list[Cell]) -> list[Cell]:
        seen = step.after.measurement
        self._new_days.note_columns(step)
        found = list(self._arrivals.missing(step))
        if step.before and step.before.measurement.days and not any(it.rule == "restated" for it in released):
            back = {cell.day for cell in released}
            found += (
                it for it in self._settling.restated(step) if it.day not in back and it.day not in self._wrong_days()
            )
        if not (released and seen.figures):
            found += self._whole.unusual(step, {cell.figure for cell in released})
        if not released:
            found = [*self._additions.unusual(step), *found]
        if seen.days and (days := self._days_to_judge(step, released)):
            restated = {cell.day for cell in found if cell.rule == "restated" and cell.day}
            wrong = restated.union(filter(None, self._wrong_days()))
            found += self._new_days.unusual(step, days - restated, wrong) if days - restated else ()
        found = [cell for cell in found if cell.day not in self._held.get(cell.figure, ())]
        found = [cell for cell in found if cell.day not in self._new_days.before_column(cell.figure.column, seen)]
        return [cell for cell in found if not (cell.day and _is_being_closed(step, cell.day))]

    def _is_revert(self, step: Step, cells: list[Cell], types: Collection[Figure]) -> bool:
        """Whether the code and the figures are as they were before a change that was too small to notice."""
        earlier = reversed(self._ordinary) if step.code.changed else ()
        then = next((it for it in earlier if step.has_code_of(it.after)), None)
        if then is None or then.after is step.before:
            return False
        if retyped(then.after.measurement, step.after.measurement).keys() & types:
            return False
        votes = [vote for cell in cells if (vote := _is_as_it_was(then, step, cell)) is not None]
        if cells and sum(votes) <= len(votes) / 2:
            return False
        del self._ordinary[self._ordinary.index(then) + 1 :]
        return True

    def _wrong_days(self) -> set[date | None]:
        return {day for cells in self._held.values() for day in cells}

    def _days_to_judge(self, step: Step, released: list[Cell]) -> set[date]:
        """Those that are new, have just ended, or are young and have changed."""
        newest, before, seen = step.after.newest, step.before, step.after.measurement
        if newest is None:
            return set()
        if before is None or before.newest is None or before.measurement.time_column != seen.time_column:
            over = [day for day in seen.days[-2:] if day <= newest and step.after.is_over(day)]
            return {newest, *over[-1:]} if before is None else set()
        judged = min(before.newest, before.last_over)
        days = {day for day in seen.days[-45:] if judged < day <= newest}
        if seen.grain == 1:  # A day that was passed over has no rows.
            days.update(newest - timedelta(days=n) for n in range(min(step.advance, 35)))
        if seen is before.measurement:
            return {day for day in days if step.after.is_over(day)}
        changed = set[date]().union(*step.changes.values())
        days.update(day for day in changed if 0 <= step.after.age(day) <= YOUNG)
        return days.union(cell.day for cell in released if cell.day and cell.rule != "restated" and cell.day <= newest)

    def _release(self, step: Step) -> list[Cell]:
        """Lets go of what is back. What was judged by a forecast and has changed is let go too, to be judged again."""
        released, is_own = [], step.after.measurement.figures is not None
        for figure, cells in list(self._held.items()):
            back = [cell for cell in cells.values() if self._is_back(step, cell)]
            restated = [it for it in cells.values() if it.rule == "restated" or (it.day is None and is_own)]
            if restated and self._has_swung_back(step, restated):
                back = list(cells.values())
            elif any(cell.rule == "restated" for cell in back):  # Days that are no longer measured went with the rest.
                back += (it for it in restated if it.day and not step.after.measurement.covers(it.day))
            for cell in back:
                cells.pop(cell.day, None)
            released += back
            if not cells:
                del self._held[figure]
        return released

    def _is_back(self, step: Step, cell: Cell) -> bool:
        seen = step.after.measurement
        if not seen.has(cell.figure):
            return seen.figures is not None and cell.figure.column not in seen.types and bool(cell.figure.column)
        value = seen.on(cell.figure, cell.day) if cell.day else seen.total(cell.figure)
        if value is None:
            return False
        if cell.rule == "restated" and cell.day is None and (ratio := self._whole.ratio(step, cell.figure)):
            return relative(value, ratio.expected) <= _BACK * relative(cell.value, cell.expected)
        if cell.day is None and (cell.rule == "added" or self._additions.excess(step, cell.figure) is not None):
            return False  # A table that grows passes through the right figure by and by.
        if cell.rule != "restated" and relative(value, cell.value) > 0.01 and (cell.day or not seen.figures):
            return True
        return abs(value - cell.expected) <= _BACK * abs(cell.value - cell.expected)

    def _has_swung_back(self, step: Step, cells: list[Cell]) -> bool:
        """A figure that moves with every build never returns to its old value. It takes the opposite step."""
        figure, error = cells[0].figure, sum(cell.value - cell.expected for cell in cells)
        if step.before is None or not error:
            return False
        if cells[0].day is None:
            old, new = step.before.measurement.total(figure), step.after.measurement.total(figure)
            if cells[0].rule == "restated" and (ratio := self._whole.ratio(step, figure)):
                was = ratio.other.before and ratio.other.before.total(ratio.figure)
                now = ratio.other.after and ratio.other.after.total(ratio.figure)
                old = old * now / was if old is not None and was and now and not ratio.is_exact else None
            change = self._additions.excess(step, figure)
            change = new - old if change is None and old is not None and new is not None else change
            return change is not None and -change / error > 1 - _BACK - 0.1
        changes = step.changes.get(figure, {})
        swing = sum(changes[it.day][0] - changes[it.day][1] for it in cells if it.day in changes)
        return self._settling.never_settles(figure) and swing / error > 0.5

    def _take_as_right(self, step: Step, cells: Iterable[Cell]) -> None:
        for cell in cells:
            if cell.rule == "added":
                self._additions.start_again()
            elif cell.day is None:
                self._whole.start_again(step, cell.figure, cell.expected, cell.value)
            elif cell.rule != "restated":
                self._new_days.accepted.setdefault(cell.figure, []).append(cell.value / (cell.expected or 1))


def _is_as_it_was(then: Step, step: Step, cell: Cell) -> bool | None:
    """None if that build did not have the figure, or the whole of the day."""
    if cell.day is None:
        values = scaled(then, step, cell.figure)
    else:
        value = then.after.measurement.on(cell.figure, cell.day)
        values = [value] if value is not None and then.after.is_over(cell.day) else []
    return min(abs(cell.value - it) for it in values) <= _BACK * abs(cell.value - cell.expected) if values else None


def _is_being_closed(step: Step, day: date) -> bool:
    """Whether it is a month's last day that is filling up as earlier ones did, with entries that are dated back."""
    seen, is_last = step.after.measurement, (day + timedelta(days=1)).day == 1
    if not is_last or step.after.age(day) > 2 * YOUNG or not seen.days:
        return False
    ends = [seen.rows(it) for it in seen.days if it < day and (it + timedelta(days=1)).day == 1][-2:]
    had = step.before.measurement.rows(day) if step.before else 0
    stand_out = bool(ends) and min(ends) > 1.5 * median(map(seen.rows, seen.days))
    return stand_out and max(1, had) <= seen.rows(day) < 1.75 * max(ends)


def anomaly_of(cells: list[Cell], seen: Seen) -> Anomaly:
    cells.sort(key=lambda cell: cell.day or date.min)
    restated = [cell for cell in cells if cell.rule == "restated"]
    worst = max(cells, key=lambda cell: abs(cell.value - cell.expected) * (cell.rule != "stopped"))
    first, days = restated[0] if restated else worst, tuple(cell.day for cell in cells if cell.day)
    if restated and first.sentence:  # The whole table has grown, so its old figure is no yardstick.
        return Anomaly("ratio", first.figure, first.sentence, (), first.expected, first.value)
    if restated:
        then, now = sum(it.expected for it in restated), sum(it.value for it in restated)
        compared = tuple(it.day for it in restated if it.day)
        text = sentences.restated_text(first.figure, compared, then, now, seen)
        if compared and restated[-1].runs_on:
            days = tuple(sorted({*days, *(day for day in seen.measurement.days if day > compared[-1])}))
        most = max(restated, key=lambda cell: abs(cell.value - cell.expected))
        if most.day and abs(now - then) < sum(abs(it.value - it.expected) for it in restated) / 2:
            # The total would hide what has moved from one day to another.
            spread = f"{sentences.days_text(compared, seen.at)} changed, some up and some down"
            then, now, compared = most.expected, most.value, (most.day,)
            text = f"{sentences.restated_text(first.figure, compared, then, now, seen)}; {spread}"
        return Anomaly(
            "restated", first.figure, text, days, *first.figure.shown(then, now), compared if compared != days else ()
        )
    others = len(days) - 1 if first.rule != "stopped" else 0
    text = first.sentence + (f", and likewise for {others} more day{'s' * (others > 1)}" if others > 0 else "")
    shown = first.figure.shown(sum(it.expected for it in cells), sum(it.value for it in cells))
    return Anomaly(first.rule, first.figure, text, days, *shown)


def rank(anomaly: Anomaly) -> tuple[object, ...]:
    """When the rows change, every sum and count does. When a column turns null, its sum does."""
    figure, before, after = anomaly.figure, anomaly.before or 0, anomaly.after or 0
    is_new_value = figure.measure == "share" and not before
    return (
        anomaly.rule != "restated" and (anomaly.rule != "ratio" or bool(anomaly.days)),
        anomaly.rule == "added",
        figure != ROWS,
        not (figure.measure == "nulls" or (is_new_value and not figure.is_band)),
        figure.measure != "sum",
        figure.is_band,
        get_args(Rule).index(anomaly.rule),
        -round(relative(before, after), 2),
        -abs(after),
        figure,
    )
