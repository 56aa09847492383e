"""Chooses the column whose day a table's figures are grouped by."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from runlink.core.figures import ChosenBy, TimeColumn
from runlink.measure.columns import Column, words
from runlink.measure.tables import Input, Table

log = logging.getLogger(__name__)

_ARRIVAL = {"created", "create", "creation", "event", "occurred", "ordered", "order", "placed", "started", "start"}
_ARRIVAL |= {"transaction", "invoice", "sale", "purchase", "purchased", "day"}
_LOADING = {"loaded", "load", "inserted", "ingested", "synced", "extracted", "etl", "batch"}
_COARSE = {"week", "month", "quarter", "year"}
# Rows would move from day to day, or the days say nothing of when they came.
_UNFIT = {"updated", "update", "modified", "changed", "last", "latest", "recent", "first", "deleted", "valid", "dbt"}
_UNFIT |= {"birth", "birthday", "birthdate", "dob", "born", "due", "expires", "expiry", "expiration", "expected"}


def choose_time_column(
    table: Table,
    columns: Sequence[Column],
    kept: str | None,
    of_parents: Mapping[str, TimeColumn],
    rows_of: Callable[[str], int],
    spans: Callable[[list[str]], Sequence[Any] | None],
) -> TimeColumn | None:
    """`kept` is the last build's choice. `spans` gives the row of `Queries.time_spans`, or None."""
    by_name = {column.name.lower(): column for column in columns}
    times = {(key, time.name.lower()): time for key, time in of_parents.items()}

    def chosen(name: str, how: ChosenBy) -> TimeColumn:
        sources = {source[:2] for source in table.inputs.get(name.lower(), ())}
        # A model that only selects from a table of daily totals is one too.
        is_copy = bool(sources) and all(source in times and times[source].grouped for source in sources)
        # Totals that are grouped by no table's column are grouped by a calendar that the model makes itself.
        has_totals = any(source.use == "AGGREGATION" for inputs in table.inputs.values() for source in inputs)
        is_calendar = has_totals and not sources and not table.grouped_by
        return TimeColumn(name, how, is_copy or is_calendar or not table.grouped_by.isdisjoint([*sources, *times]))

    for name, how in table.declared_times:
        column = by_name.get(name)
        if column and column.family in ("time", "text") and (how == "time_column" or not table.is_private(name)):
            return chosen(column.name, how)
        if how == "time_column":
            log.warning("%s has no date or timestamp column %r, so its time_column is ignored.", table.relation, name)
    candidates = [it.name for it in columns if _may_hold_times(it) and not table.is_private(it.name)]
    traced = {
        name: sources
        for name in candidates
        if (sources := [source for source in table.inputs.get(name.lower(), ()) if source[:2] in times])
        and (_is_fit(table, name) or all(source.use == "IDENTITY" for source in sources))
    }
    if kept in traced:
        return chosen(kept, "lineage")
    if traced:
        # Orders joined to customers arrive as orders do.
        is_tied = len({source.table for sources in traced.values() for source in sources}) > 1
        size = {name: max(rows_of(it.table) for it in sources) if is_tied else 0 for name, sources in traced.items()}
        return chosen(min(traced, key=lambda name: (-size[name], _rank(table, name))), "lineage")
    if kept in candidates:
        return chosen(kept, "values")
    for family in ("time", "text"):  # Apart, since text that is no date fails the whole query.
        fit = [name for name in candidates if by_name[name.lower()].family == family and _is_fit(table, name)]
        if best := _by_values(table, fit, spans):
            return chosen(best, "values")
    return None


def daily_totals(table: Table, time: TimeColumn | None, of_parents: Mapping[str, TimeColumn]) -> set[str]:
    """The columns that are totals of a day already, so that a sum over few rows shows no single row of the data."""
    daily = {key for key, it in of_parents.items() if it.grouped}

    def is_total(sources: list[Input]) -> bool:
        if time and time.grouped:  # `count(*)` has no sources.
            return not sources or any(source.use == "AGGREGATION" or source.table in daily for source in sources)
        return bool(sources) and all(source.table in daily for source in sources)

    return {name for name, sources in table.inputs.items() if is_total(sources)}


def _by_values(table: Table, names: list[str], spans: Callable[[list[str]], Sequence[Any] | None]) -> str | None:
    """Nearly every row has one, few lie in the future, and they are not all the moment of the build."""
    row = spans(names) if names else None
    if row is None:
        return None
    rows, scores = int(row[0]), {}
    for at, name in enumerate(names):
        values, future, spans_days = map(int, row[1 + 3 * at : 4 + 3 * at])
        if spans_days and values - future >= 0.8 * rows:
            scores[name] = (values - future < 0.98 * rows, _rank(table, name), future - values)
    return min(scores, key=scores.__getitem__, default=None)


def _may_hold_times(column: Column) -> bool:
    """Loaders often leave dates as text, for a staging model to cast."""
    is_named_so = not {"at", "on", "date", "datetime", "timestamp", "ts"}.isdisjoint(words(column.name)[-1:])
    return column.family == "time" or (column.family == "text" and is_named_so)


def _rank(table: Table, name: str) -> tuple[bool, int, bool, bool]:
    """Lower is better. The column that children keep lets them be compared with this table day by day."""
    parts = set(words(name))
    return bool(parts & _COARSE), -table.reach.get(name.lower(), 0), bool(parts & _LOADING), not parts & _ARRIVAL


def _is_fit(table: Table, name: str) -> bool:
    parts = set(words(name))
    is_aggregate = any(source.use == "AGGREGATION" for source in table.inputs.get(name.lower(), ()))
    return not parts & _UNFIT and (not is_aggregate or bool(parts & _ARRIVAL))
