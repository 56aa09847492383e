"""Measures the tables of one build, the most important first, until the time or the bytes run out."""

import logging
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from runlink.core.figures import Figures
from runlink.core.redaction import redact
from runlink.core.times import now
from runlink.measure.budget import Budget, ByteBudget
from runlink.measure.queries import Queries
from runlink.measure.reader import NotRead, Reader
from runlink.measure.table_figures import TableFigures
from runlink.measure.tables import Remembered, Table

log = logging.getLogger(__name__)

_SLOW_BUILDS = 20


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
        self._budget = Budget(reader, deadline) if most_bytes is None else ByteBudget(reader, deadline, most_bytes)
        self._dialect = dialect
        self._remembered = remembered
        self._spelled_out = spelled_out
        self._turn = 1 + max((known.turn for known in remembered.values()), default=0)

    def run(self, tables: Sequence[Table], threads: int) -> dict[str, Figures]:
        """`tables` are in build order. Every one gets figures, if only the reason why it was not measured.

        Totals cost a third as much as the details, so all tables of one urgency get them before any gets details.
        """
        known = {table.key: self._remembered.setdefault(table.key, Remembered()) for table in tables}
        last_day = now().date() + timedelta(1)  # It is tomorrow somewhere.
        order: dict[str, TableFigures] = {}
        for table in sorted(tables, key=lambda table: (not table.urgent, known[table.key].turn)):
            ahead = {key: order[key] for key in table.parents if key in order and not order[key].table.omitted}
            queries = Queries(table.relation, self._dialect, last_day)
            order[table.key] = TableFigures(table, queries, self._budget, known[table.key], ahead)
        self._budget.waiting = {table.key for table in tables if not table.omitted}
        pool = ThreadPoolExecutor(threads, "runlink-measure")
        try:
            for is_urgent in (True, False):
                group = [it for it in order.values() if it.table.urgent == is_urgent and not it.table.omitted]
                list(pool.map(self._take_totals, group))
                group.sort(key=lambda it: (it.known.details_turn, it.table.kind != "source"))
                kept_back = self._budget.left() / 2 if self._budget.waiting else 0
                list(pool.map(partial(self._take_details, kept_back=kept_back), group))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return {key: it.figures for key, it in order.items()}

    def _take_totals(self, one: TableFigures) -> None:
        self._budget.waiting.discard(one.table.key)
        try:
            one.take_totals(self._remembered, is_slow=one.known.slow_until > self._turn)
        except Exception as error:  # noqa: BLE001  Whatever one table holds, the others are still measured.
            why = error.omission if isinstance(error, NotRead) else "unreadable"
            one.figures = replace(one.figures, not_measured=why)
            if _lost_to_others(error):
                return
            if why == "time":
                one.known.slow_until = self._turn + _SLOW_BUILDS
            elif why == "unreadable":
                reason = redact(" ".join(str(error).split()))[:300]
                log.warning("Runlink could not measure %s: %s", one.table.relation, reason)
        finally:
            one.has_time_column.set()
            one.has_rows.set()
        one.known.turn = self._turn

    def _take_details(self, one: TableFigures, kept_back: float) -> None:
        if one.figures.not_measured or self._budget.left() <= kept_back:
            return
        try:
            one.take_details(self._spelled_out)
        except Exception as error:  # noqa: BLE001  What has been measured must not be lost.
            if _lost_to_others(error):
                return
            log.info("Runlink has only the main figures of %s: %s", one.table.relation, type(error).__name__)
        one.known.details_turn = self._turn


def _lost_to_others(error: Exception) -> bool:
    """Then a table keeps its place. One that is itself the trouble goes to the back, or it would hold up the rest."""
    return isinstance(error, NotRead) and error.omission != "unreadable" and not error.is_too_large
