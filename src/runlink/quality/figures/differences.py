"""How two measurements of a dataset differ, however little. It explains a fault, and never raises an alarm."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, timedelta
from itertools import pairwise
from statistics import median

from runlink.quality.figures import sentences
from runlink.quality.figures.measurement import ROWS, SHARES
from runlink.quality.figures.model import Anomaly, Figure
from runlink.quality.figures.step import Seen, Step, day_changes, relative
from runlink.quality.figures.whole_table import WholeTable, retyped

_LEAST = 0.005
_YOUNG = 7
_MANY_ROWS = 100


def moves(earlier: Sequence[Seen], before: Seen, after: Seen) -> list[Anomaly]:
    """The figures that moved from `before` to `after` by more than they do in the `earlier` builds, largest first."""
    if after.measurement.figures is None:
        table = WholeTable(hints=True)
        for seen in (*earlier, before):
            table.learn(Step(None, seen), ())
        cells = table.unusual(Step(before, after))
        return [Anomaly(it.rule, it.figure, it.sentence, (), it.expected, it.value) for it in cells]
    usual = {it.figure: size for size, it in _settled_changes(earlier[-1], before)} if earlier else {}
    found = [(size, it) for size, it in _settled_changes(before, after) if size > _LEAST + 3 * usual.get(it.figure, 0)]
    found += [] if found or after.measurement.days else _odd_additions([*earlier, before, after])
    found.sort(key=lambda pair: (pair[1].figure != ROWS, -pair[0], pair[1].figure))
    types = retyped(before.measurement, after.measurement).items()
    return [*(it for _, it in found), *(Anomaly("type", it, sentences.retyped_text(it, *pair)) for it, pair in types)]


def is_identical(before: Seen, after: Seen) -> bool:
    """On its settled days, or as a whole if it has no time column."""
    old, new = before.measurement, after.measurement
    if old.figures is None or new.figures is None or old.time_column != new.time_column or retyped(old, new):
        return False
    if old.figures.seed_hash != new.figures.seed_hash or not old.types.keys() <= new.types.keys():
        return False
    if old.days:
        return not _settled_changes(before, after)
    return all(relative(value, new.totals[it]) < 1e-6 for it, value in old.totals.items() if it in new.totals)


def before_and_after(before: Seen, after: Seen, figure: Figure, days: Sequence[date]) -> tuple[float, float] | None:
    """A figure over some days. A day that is new since `before` is set against the same weekday of earlier weeks."""
    old, new = before.measurement, after.measurement
    if not days or not old.days:
        then, now = old.total(figure), new.total(figure)
        return None if then is None or now is None else (then, now)
    pairs = []
    for day in days:
        # A day that is under way in both is set against itself, since it cannot match a whole one.
        is_new = day > old.days[-1] or (after.is_over(day) and not before.is_over(day))
        like = [it for n in range(1, 9) if (it := day - timedelta(weeks=n)) in old.places][:3] if is_new else [day]
        values = [value for it in like or old.days[-7:] if (value := old.on(figure, it)) is not None]
        if values and (now := new.on(figure, day)) is not None:
            pairs.append((median(values), now))
    return (sum(then for then, _ in pairs), sum(now for _, now in pairs)) if pairs else None


def _odd_additions(builds: Sequence[Seen]) -> list[tuple[float, Anomaly]]:
    """In a table that only grows, what one build added, against what earlier ones did. A total hides a bad load."""
    pairs = [(old.measurement, new.measurement) for old, new in pairwise(builds[-9:])]
    added = [{it: value - old.totals.get(it, 0) for it, value in new.totals.items()} for old, new in pairs]
    *usual, last = [it for it in added[:-1] if it.get(ROWS, 0) >= _MANY_ROWS] + added[-1:]
    found = []
    for figure in last if usual and ROWS in last else ():
        scales = [1 if figure == ROWS else last[ROWS] / it[ROWS] for it in usual]
        values = [it.get(figure, 0) * scale for it, scale in zip(usual, scales, strict=True)]
        nearest = min(values, key=lambda it: abs(it - last[figure]))
        size = (
            abs(last[figure] - nearest) / max(1, last[ROWS])
            if figure.measure in SHARES
            else relative(nearest, last[figure])
        )
        if size > (0.3 if figure == ROWS else 0.15) and (figure == ROWS or last[ROWS] >= _MANY_ROWS):
            text = f"gained {sentences.amount(figure, last[figure], builds[-1].measurement)}; "
            text += f"going by earlier builds it should have gained about {sentences.number(median(values))}"
            found.append((size, Anomaly("history", figure, text, (), median(values), last[figure])))
    return found


def _settled_changes(before: Seen, after: Seen) -> list[tuple[float, Anomaly]]:
    old, new = before.measurement, after.measurement
    if not old.days:
        return _whole_changes(before, after)
    young, found = min(_YOUNG, len(old.days) // 3), []
    for figure, changes in day_changes(old, new).items():
        if days := [day for day in changes if before.age(day) >= young]:
            then, now = (sum(changes[day][side] for day in days) for side in (0, 1))
            whole = sum(map(abs, filter(None, old.daily.get(ROWS if figure.measure in SHARES else figure, ()))))
            size = sum(abs(changes[day][1] - changes[day][0]) for day in days) / (whole or 1)
            text = sentences.restated_text(figure, days, then, now, new)
            found.append((size, Anomaly("restated", figure, text, tuple(days), then, now)))
    return found


def _whole_changes(before: Seen, after: Seen) -> list[tuple[float, Anomaly]]:
    """A table that gains a few rows has not moved, though its sums have."""
    old, new = before.measurement, after.measurement
    rows = old.total(ROWS) or 1
    growth, found = max(0, (new.total(ROWS) or 0) / rows - 1), []
    for figure in old.totals | new.totals:
        then, now = old.total(figure), new.total(figure)
        if then is not None and now is not None and relative(then, now) > 1e-6:
            size = abs(now - then) / rows if figure.measure in SHARES else relative(then, now)
            size -= min(0.03, growth) if figure == ROWS else 2 * growth
            text = sentences.restated_text(figure, (), then, now, new)
            found.append((max(0, size), Anomaly("restated", figure, text, (), then, now)))
    return found
