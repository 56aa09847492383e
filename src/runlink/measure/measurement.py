"""Measures the tables of one build, the most important first, until the time or the bytes run out."""

import logging
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace as changed
from datetime import timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace

from runlink.core.figures import ColumnFigures, Figures, Omission
from runlink.core.redaction import redact
from runlink.core.times import now
from runlink.measure.allowance import TooDearError
from runlink.measure.budget import Budget, SlowError
from runlink.measure.columns import Column, describe_columns
from runlink.measure.details import rows_read, with_details
from runlink.measure.queries import Queries
from runlink.measure.reader import NotRead, Reader
from runlink.measure.results import with_totals
from runlink.measure.tables import Remembered, Table
from runlink.measure.time_columns import choose_time_column, daily_totals

log = logging.getLogger(__name__)

_SLOW_BUILDS = 20


def unmeasured(table: Table, why: Omission | None) -> Figures:
    return Figures(table.kind, seed_hash=table.seed_hash, full_refresh=table.full_refresh, not_measured=why)


class Measurement:
    def __init__(
        self,
        reader: Reader,
        dialect: str | None,
        remembered: dict[str, Remembered],
        deadline: float,
        most_bytes: int | None = None,
        spelled_out: Collection[str] = (),
    ) -> None:
        """`remembered` is by table, and is brought up to date. `deadline` is a value of `time.monotonic`."""
        self._budget = Budget(reader, deadline, most_bytes)
        self._dialect = dialect
        self._remembered = remembered
        self._spelled_out = spelled_out
        self._last_day = now().date() + timedelta(1)  # It is tomorrow somewhere.
        self._turn = 1 + max((known.turn for known in remembered.values()), default=0)
        self._figures: dict[str, Figures] = {}
        self._totalled: dict[str, tuple[list[Column], Queries]] = {}
        self._position: dict[str, int] = {}
        self._placed: dict[str, threading.Event] = {}
        self._done: dict[str, threading.Event] = {}

    def run(self, tables: Sequence[Table], threads: int) -> dict[str, Figures]:
        """`tables` are in build order. Every one gets figures, if only the reason why it was not measured.

        Totals cost a third as much as the details, so all tables of one urgency get them before any gets details.
        """
        order = sorted(tables, key=lambda table: (not table.urgent, self._known(table.key).turn))
        self._figures = {table.key: unmeasured(table, table.omitted or "time") for table in order}
        order = [table for table in order if not table.omitted]
        self._budget.waiting = {table.key for table in order}
        self._position = {table.key: at for at, table in enumerate(order)}
        self._placed = {table.key: threading.Event() for table in order}
        self._done = {table.key: threading.Event() for table in order}
        pool = ThreadPoolExecutor(threads, "runlink-measure")
        try:
            for is_urgent in (True, False):
                group = [table for table in order if table.urgent == is_urgent]
                list(pool.map(self._measure, group))
                group.sort(key=lambda table: (self._known(table.key).details_turn, table.kind != "source"))
                kept_back = self._budget.left() / 2 if self._budget.waiting else 0
                list(pool.map(partial(self._add_details, kept_back=kept_back), group))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return self._figures

    def _known(self, key: str) -> Remembered:
        return self._remembered.setdefault(key, Remembered())

    def _measure(self, table: Table) -> None:
        self._budget.waiting.discard(table.key)
        known = self._known(table.key)
        try:
            if self._budget.left() > 0:
                self._read(table, known)
                known.turn = self._turn
        except Exception as error:  # noqa: BLE001  Whatever one table holds, the others are still measured.
            why = error.omission if isinstance(error, NotRead) else "unreadable"
            self._figures[table.key] = replace(self._figures[table.key], not_measured=why)
            known.turn = known.turn if _lost_to_others(error) else self._turn
            if isinstance(error, SlowError):
                known.slow_until = self._turn + _SLOW_BUILDS
            elif why == "unreadable":
                reason = redact(" ".join(str(error).split()))[:300]
                log.warning("Runlink could not measure %s: %s", table.relation, reason)
        finally:
            self._placed[table.key].set()
            self._done[table.key].set()

    def _read(self, table: Table, known: Remembered) -> None:
        def placed(key: str) -> Remembered:
            return self._after(self._placed, key, table)

        def spans(names: list[str]) -> Sequence[Any] | None:
            try:
                return self._budget.rows(queries.time_spans(names))[0]
            except NotRead as error:
                if error.omission == "time":
                    raise
                return None

        queries = Queries(table.relation, self._dialect, self._last_day)
        types, partition, rows = self._budget.describe(queries)
        figures = replace(unmeasured(table, None), columns={name: ColumnFigures(kind) for name, kind in types.items()})
        self._figures[table.key] = replace(figures, rows=rows)  # All that is known, should the rest fail.
        if partition:
            table = changed(table, declared_times=[*table.declared_times, (partition.lower(), "partition")])
        columns = describe_columns(table, types)
        known.time_column = chosen = choose_time_column(
            table, columns, placed, lambda key: self._after(self._done, key, table).rows, spans
        )
        self._placed[table.key].set()
        totals = daily_totals(table, chosen, placed)
        columns = [column._replace(is_total=column.name.lower() in totals) for column in columns]
        if chosen:
            daily = changed(queries, time_column=chosen.name)
            queries = self._budget.narrowed(daily, columns, is_slow=known.slow_until > self._turn)
        self._figures[table.key] = self._totals(table, replace(figures, time_column=chosen), columns, queries)
        known.rows = rows_read(self._figures[table.key])

    def _totals(self, table: Table, figures: Figures, columns: list[Column], queries: Queries) -> Figures:
        secret = self._known(table.key).made_secret
        try:
            figures = with_totals(figures, columns, queries, self._budget.rows(queries.totals(columns)), secret)
        except NotRead as error:
            is_text = any(it.name == queries.time_column and it.family == "text" for it in columns)
            if error.omission != "unreadable" or not is_text:
                raise
            log.info("%s of %s is no time column: not all of it is dates.", queries.time_column, table.relation)
            whole = changed(queries, time_column=None, since=None)
            return self._totals(table, replace(figures, time_column=None), columns, whole)
        self._totalled[table.key] = columns, queries
        return figures

    def _add_details(self, table: Table, kept_back: float) -> None:
        key = table.key
        if key not in self._totalled or self._budget.left() <= kept_back:
            return
        try:
            found, secret = self._figures[key], self._known(key).made_secret
            for figures in with_details(found, *self._totalled[key], self._budget, self._spelled_out, secret):
                self._figures[key] = figures
        except Exception as error:  # noqa: BLE001  What has been measured must not be lost.
            if _lost_to_others(error):
                return
            log.info("Runlink has only the main figures of %s: %s", table.relation, type(error).__name__)
        self._known(key).details_turn = self._turn

    def _after(self, steps: dict[str, threading.Event], key: str, waiting: Table) -> Remembered:
        """What is known of a table, once this build has taken that step with it, if it does so before `waiting`."""
        if key in steps and self._position[key] < self._position[waiting.key]:
            steps[key].wait()
        return self._known(key)


def _lost_to_others(error: Exception) -> bool:
    """Then a table keeps its place. One that is itself the trouble goes to the back, or it would hold up the rest."""
    is_spent = isinstance(error, NotRead) and error.omission != "unreadable"
    return is_spent and not isinstance(error, SlowError | TooDearError)
