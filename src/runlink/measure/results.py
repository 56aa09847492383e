"""Turns the rows that the warehouse returned into figures, and withholds those that could show one row's value."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from runlink.core.figures import MIN_SUM_ROWS, ColumnFigures, Days, Figures, category_key
from runlink.measure.columns import Column
from runlink.measure.queries import DAYS, MAX_CATEGORY_ROWS, Queries

MAX_CATEGORIES = 25

Rows = Sequence[Sequence[Any]]


class _Group(NamedTuple):
    day: date | None
    rows: int
    values: dict[str, int]
    sums: dict[str, float]


def with_totals(figures: Figures, columns: Sequence[Column], queries: Queries, rows: Rows) -> Figures:
    """`rows` are those of `Queries.totals`."""
    groups = [_group(columns, row) for row in rows]
    dated = sorted((group for group in groups if group.day), key=lambda group: group.day or date.min)
    listed = dated[-DAYS:]
    total = sum(group.rows for group in groups)
    whole, nulls, sums = {}, {}, {}
    for column in columns:
        name, values = column.name, sum(group.values[column.name] for group in groups)
        whole[name] = ColumnFigures(column.type, total - values)
        if any(missing := [group.rows - group.values[name] for group in listed]):
            nulls[name] = missing
        if not column.is_summed:
            continue
        shown = [column.is_total or _are_enough(group.values[name]) for group in listed]
        sums[name] = [_stable([it.sums[name]], column) if ok else None for it, ok in zip(listed, shown, strict=True)]
        # The whole less the days that are shown must not give away the rest.
        rest = values - sum(group.values[name] for group, ok in zip(listed, shown, strict=True) if ok)
        if column.is_total or _are_enough(rest):
            whole[name] = replace(whole[name], sum=_stable([group.sums[name] for group in groups], column))
    if queries.time_column:
        dropped = dated[0].day if len(dated) > DAYS else None
        days = Days(
            [group.day for group in listed if group.day],
            [group.rows for group in listed],
            nulls,
            sums,
            since=dropped + timedelta(1) if dropped else queries.since,
            until=queries.last_day if any(int(row[1]) for row in rows) else None,
        )
        figures = replace(figures, days=days)
    return figures if queries.since else replace(figures, rows=total, columns=figures.columns | whole)


def with_categories(figures: Figures, names: Sequence[str], rows: Rows, spelled_out: Collection[str]) -> Figures:
    """`rows` are those of `Queries.categories`. A column is kept if most of its rows share a few values."""
    if len(rows) >= MAX_CATEGORY_ROWS:
        return figures
    counts: list[dict[str, Counter[date | None]]] = [defaultdict(Counter) for _ in names]
    for position, day, value, count in rows:
        counts[int(position)][value][_date(day)] += int(count)
    columns, days, by_day = dict(figures.columns), figures.days, {}
    labels: dict[str, str] = {}
    for name, found in zip(names, counts, strict=True):
        keyed = dict(sorted((category_key(value), by) for value, by in found.items()))
        if (
            not keyed
            or len(keyed) > MAX_CATEGORIES
            or 2 * sum(by.total() for by in keyed.values()) < _values(figures, name)
        ):
            continue
        labels |= {category_key(value): value for value in found if value in spelled_out}
        if figures.rows is not None:
            columns[name] = replace(columns[name], categories={key: by.total() for key, by in keyed.items()})
        by_day[name] = {key: [by[day] for day in days.day] for key, by in keyed.items()} if days else {}
    days = days and replace(days, categories=by_day)
    return replace(figures, columns=columns, days=days, labels=dict(sorted(labels.items())))


def _values(figures: Figures, name: str) -> int:
    if figures.rows is None and figures.days:
        return sum(figures.days.rows) - sum(figures.days.nulls.get(name, ()))
    return (figures.rows or 0) - (figures.columns[name].nulls or 0)


def _group(columns: Sequence[Column], row: Sequence[Any]) -> _Group:
    day, _, rows, *rest = row
    values = {column.name: int(count) for column, count in zip(columns, rest, strict=False)}
    summed = (column.name for column in columns if column.is_summed)
    sums = {name: float(total or 0) for name, total in zip(summed, rest[len(columns) :], strict=True)}
    return _Group(_date(day), int(rows), values, sums)


def _are_enough(values: int) -> bool:
    return values == 0 or values >= MIN_SUM_ROWS


def _stable(addends: list[float], column: Column) -> float | None:
    """Floats add up differently in each run. The first rounding keeps a sum of cents from a tie in the second."""
    if not math.isfinite(sum(addends)):
        return None
    total = math.fsum(addends)
    if column.family != "float":
        return float(f"{total:.15g}")
    return float(f"{float(f'{round(total, 9):.12g}'):.9g}") + 0.0  # Adding zero takes the sign from -0.0.


def _date(text: str | None) -> date | None:
    return date.fromisoformat(text[:10]) if text else None
