"""Takes the figures of one table: first its totals, and then the details that it can do without."""

import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace as changed
from typing import Any

from msgspec.structs import replace

from runlink.core.figures import MIN_CATEGORY_ROWS, ColumnFigures, Figures, Omission
from runlink.measure import results
from runlink.measure.budget import Budget
from runlink.measure.columns import Column, describe_columns, has_bands
from runlink.measure.queries import Queries
from runlink.measure.reader import NotRead
from runlink.measure.tables import Remembered, Table
from runlink.measure.time_columns import choose_time_column, daily_totals

log = logging.getLogger(__name__)

MAX_CATEGORY_COLUMNS = 12
MAX_KEY_COLUMNS = 4
MAX_LOOKUP_ROWS = 10_000


def unmeasured(table: Table, why: Omission | None) -> Figures:
    return Figures(table.kind, seed_hash=table.seed_hash, full_refresh=table.full_refresh, not_measured=why)


class TableFigures:
    def __init__(
        self, table: Table, queries: Queries, budget: Budget, known: Remembered, ahead: Mapping[str, "TableFigures"]
    ) -> None:
        """`ahead` are those of its parents that this build measures before it, maybe in other threads."""
        self.table = table
        self.known = known
        self.figures = unmeasured(table, table.omitted or "time")
        """All that is known so far, so that a query that fails loses nothing."""
        self.has_time_column = threading.Event()
        self.has_rows = threading.Event()
        self._queries = queries
        self._budget = budget
        self._ahead = ahead
        self._columns: list[Column] = []

    def take_totals(self, remembered: Mapping[str, Remembered], *, is_slow: bool) -> None:
        def rows_of(key: str) -> int:
            if key in self._ahead:
                self._ahead[key].has_rows.wait()
            return remembered[key].rows

        table, known = self.table, self.known
        types, partition, rows = self._budget.describe(self._queries)
        figures = replace(unmeasured(table, None), columns={name: ColumnFigures(kind) for name, kind in types.items()})
        self.figures = replace(figures, rows=rows)
        if partition:
            table.declared_times = [*table.declared_times, (partition.lower(), "partition")]
        for parent in self._ahead.values():
            parent.has_time_column.wait()
        of_parents = {key: time for key in table.parents if key in remembered and (time := remembered[key].time_column)}
        columns, kept = describe_columns(table, types), known.time_column.name if known.time_column else None
        known.time_column = chosen = choose_time_column(table, columns, kept, of_parents, rows_of, self._time_spans)
        self.has_time_column.set()
        totals = daily_totals(table, chosen, of_parents)
        self._columns = [column._replace(is_total=column.name.lower() in totals) for column in columns]
        if chosen:
            daily = changed(self._queries, time_column=chosen.name)
            self._queries = self._budget.narrowed(daily, self._columns, is_slow=is_slow)
        self.figures = figures = self._with_totals(replace(figures, time_column=chosen))
        known.rows = figures.rows or sum(figures.days.rows if figures.days else ())

    def take_details(self, spelled_out: Collection[str]) -> None:
        days = self.figures.days
        first_day = days.day[0] if days and days.day else None
        if self.known.rows >= MIN_CATEGORY_ROWS and (few := self._with_few_values()):
            rows = self._budget.rows(self._queries.categories(few, first_day))
            self.figures = results.with_categories(self.figures, few, rows, spelled_out)
        # A source has no input to be set against, so it gets more.
        if self.table.kind == "source" and self.known.rows and (first_day or not days):
            self._take_source_details(changed(self._queries, since=first_day))

    def _take_source_details(self, queries: Queries) -> None:
        days, columns, ask = self.figures.days, self._columns, self._budget.rows
        counted = days.categories if days else [name for name, it in self.figures.columns.items() if it.categories]
        rest = [it for it in columns if not it.is_private and it.name not in counted]
        # The first column of a lookup table is its key, whatever its name.
        keys = [it for it in rest if it.may_be_category and (it.is_key or it is columns[0])][:MAX_KEY_COLUMNS]
        banded = [it for it in rest if it in keys or has_bands(it, queries.time_column)][:MAX_CATEGORY_COLUMNS]
        if names := [it.name for it in keys]:
            self.figures = results.with_distinct(self.figures, names, ask(queries.distinct_keys(names)))
        if banded and self.known.rows >= MIN_CATEGORY_ROWS:
            self.figures = results.with_bands(self.figures, banded, ask(queries.bands(banded)))
        labels = [it.name for it in columns if it.may_be_category]
        if labels and 0 < (self.figures.rows or 0) <= MAX_LOOKUP_ROWS:
            self.figures = results.with_checksum(self.figures, ask(queries.checksum(labels)), self.known.made_secret())

    def _time_spans(self, names: list[str]) -> Sequence[Any] | None:
        try:
            return self._budget.rows(self._queries.time_spans(names))[0]
        except NotRead as error:
            if error.omission == "time":
                raise
            return None

    def _with_totals(self, figures: Figures) -> Figures:
        columns, queries = self._columns, self._queries
        try:
            rows = self._budget.rows(queries.totals(columns))
        except NotRead as error:
            is_text = any(it.name == queries.time_column and it.family == "text" for it in columns)
            if error.omission != "unreadable" or not is_text:
                raise
            log.info("%s of %s is no time column: not all of it is dates.", queries.time_column, queries.relation)
            self._queries = changed(queries, time_column=None, since=None)
            return self._with_totals(replace(figures, time_column=None))
        return results.with_totals(figures, columns, queries, rows, self.known.made_secret)

    def _with_few_values(self) -> list[str]:
        names = [it.name for it in self._columns if it.may_be_category and it.name != self._queries.time_column]
        counts = self._budget.rows(self._queries.distinct_values(names))[0] if names else []
        # Looser than the limit, since the sample differs from run to run and the figures must not.
        few = [name for name, count in zip(names, counts, strict=True) if int(count) <= 2 * results.MAX_CATEGORIES]
        return few[:MAX_CATEGORY_COLUMNS]
