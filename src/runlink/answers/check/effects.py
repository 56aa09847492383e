"""How the figures of a table differ between a build of the base and one of the head."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Literal

import msgspec

from runlink.answers.check.changes.projects import ProjectPair
from runlink.core.figures import Figures
from runlink.dbt.artifacts import Node
from runlink.quality.figures.measurement import from_figures

Measure = Literal["rows", "sum", "nulls", "categories"]
_MEASURES: dict[str, Measure] = {"rows": "rows", "sum": "sum", "nulls": "nulls", "share": "categories"}
_TOLERANCE = 1e-9  # Sums of floats differ from build to build.


class Movement(msgspec.Struct):
    measure: Measure
    column: str
    before: float
    after: float
    """Totals over the days compared. For `categories`, `after` is the most rows that one of them gained or lost."""
    days: int
    """On how many of them it differs."""


class Effect(msgspec.Struct):
    namespace: str
    name: str
    days: int
    """How many were compared. 0 when the tables were compared whole."""
    moved: list[Movement]
    other_sources: list[str]
    """The sources upstream whose figures differed between the two builds."""
    sources_known: bool
    """Whether all of them were measured in both."""
    sums_withheld: bool
    """The table has too few rows for its sums to be recorded."""


def effects(pair: ProjectPair, tables: Sequence[Node], base: Mapping[str, Figures]) -> Iterator[Effect]:
    """For those of the head's tables that both builds measured. `base` is by the base's unique IDs."""

    def both(node: Node) -> tuple[Figures, Figures] | None:
        old = pair.before.get(node.unique_id)
        before, after = old and base.get(old.unique_id), pair.head.figures.get(node.unique_id)
        return (before, after) if before and after and not (before.not_measured or after.not_measured) else None

    for node in tables:
        if not (figures := both(node)):
            continue
        sources = {it.name: both(it) for it in sources_of(pair, [node]) if it is not node}
        measured = {name: it for name, it in sources.items() if it}
        days = _shared_days(*figures)
        moved = _movements(*figures, days)
        unequal = sorted(name for name, it in measured.items() if _movements(*it, None))
        if days and not moved and not unequal and len(measured) == len(sources):
            # From the same rows, the days that only one build has are an effect too.
            days, moved = (None, whole) if (whole := _movements(*figures, None)) else (days, moved)
        if days:
            unequal = [name for name in unequal if _movements(*measured[name], _shared_days(*measured[name]))]
        if days or None not in (it.rows for it in figures):
            known, withheld = len(measured) == len(sources), any(it.withholds_sums for it in figures)
            yield Effect(*pair.head.dataset(node), len(days or ()), moved, unequal, known, withheld)


def sources_of(pair: ProjectPair, nodes: Sequence[Node]) -> list[Node]:
    return [node for node in pair.head.parents_first(nodes) if node.kind == "source"]


def _shared_days(before: Figures, after: Figures) -> list[date] | None:
    """Those within both builds' range. One of them may have no rows for such a day."""
    old, new = before.days, after.days
    if not (old and new and old.day and new.day and before.time_column and after.time_column):
        return None
    first, last = max(old.day[0], new.day[0]), min(old.day[-1], new.day[-1])
    is_same_column = before.time_column.name.lower() == after.time_column.name.lower()
    return sorted(day for day in {*old.day, *new.day} if is_same_column and first <= day <= last) or None


def _movements(before: Figures, after: Figures, days: list[date] | None) -> list[Movement]:
    old, new = from_figures(before), from_figures(after)
    found: dict[tuple[str, str], Movement] = {}
    for figure in filter(new.has, filter(old.has, old.daily | new.daily if days else old.totals | new.totals)):
        by_day = [(old.on(figure, day), new.on(figure, day)) for day in days or ()]
        values = by_day or [(old.total(figure), new.total(figure))]
        pairs = [(a, b) for a, b in values if a is not None and b is not None]
        if differing := sum(not math.isclose(a, b, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE) for a, b in pairs):
            was, now = map(math.fsum, zip(*pairs, strict=True))
            totals = (0.0, abs(now - was)) if figure.measure == "share" else (was, now)
            if (key := (figure.measure, figure.column)) not in found or found[key].after < totals[1]:
                found[key] = Movement(_MEASURES[figure.measure], figure.column, *totals, differing if days else 0)
    return list(found.values())
