"""Runs measuring's queries within its time, and within its bytes where the warehouse bills for them."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from runlink.measure.columns import Column
from runlink.measure.queries import Queries
from runlink.measure.reader import Metadata, NotRead, Reader

RECENT_DAYS = 35
"""What is read of a table that is too slow or too dear to read whole."""
FEWEST_DAYS = 8
"""What is read where even those cost too much. The newest whole day still has its weekday to be compared with."""
MIN_BILLED_BYTES = 10 * 2**20
"""BigQuery charges at least this for each table that a query reads."""

_HEADROOM = 10 * MIN_BILLED_BYTES
"""An estimate leaves out those least charges, and a view may read several tables."""
# In BigQuery's errors for a query that is over its cap, and for one that lacks a required partition filter.
_OVER_THE_CAP = "limit for bytes billed"
_UNFILTERED = "partition elimination"
_SLOW_SECONDS = 2


class Budget:
    def __init__(self, reader: Reader, deadline: float) -> None:
        """`deadline` is a value of `time.monotonic`."""
        self.waiting: set[str] = set()
        """The tables that have not been begun. While there are any, a query may use only half of the time left."""
        self._reader = reader
        self._deadline = deadline

    def describe(self, queries: Queries) -> Metadata:
        return Metadata(self._reader.types(queries.columns(), self._seconds()), None, None)

    def narrowed(self, whole: Queries, columns: Sequence[Column], *, is_slow: bool) -> Queries:
        """To the days that are worth reading."""
        return whole.last(RECENT_DAYS) if is_slow else whole

    def rows(self, sql: str) -> list[list[Any]]:
        began = time.monotonic()
        try:
            return self._run(sql)
        except NotRead as error:
            # A query that began just before the deadline had no fair chance.
            error.is_too_large |= error.omission == "time" and time.monotonic() - began > _SLOW_SECONDS
            raise

    def left(self) -> float:
        return self._deadline - time.monotonic()

    def _run(self, sql: str) -> list[list[Any]]:
        return self._reader.rows(sql, self._seconds())

    def _seconds(self) -> float:
        if (left := self.left()) <= 0:
            raise NotRead("time")
        return left / 2 if self.waiting else left


class ByteBudget(Budget):
    """The warehouse itself holds each query to a cap, since an estimate is 0 for external or row-secured tables."""

    def __init__(self, reader: Reader, deadline: float, most_bytes: int) -> None:
        super().__init__(reader, deadline)
        self._limit = self._unspent = most_bytes
        self._running = 0
        self._settled = threading.Condition()
        self._estimates: dict[str, int | None] = {}

    def describe(self, queries: Queries) -> Metadata:
        return self._reader.metadata(queries.relation, self._seconds()) or super().describe(queries)

    def narrowed(self, whole: Queries, columns: Sequence[Column], *, is_slow: bool) -> Queries:
        """Only a table partitioned by its time column costs less for fewer days."""
        recent = whole.last(RECENT_DAYS)
        if (price := self._price(recent.totals(columns))) is None:
            return whole.last(FEWEST_DAYS)
        return whole if not is_slow and self._price(whole.totals(columns)) == price else recent

    def _price(self, sql: str) -> int | None:
        """None if even the whole limit would not pay for it."""
        if sql not in self._estimates and self._limit >= MIN_BILLED_BYTES:
            try:
                self._estimates[sql] = self._reader.price(sql, self._seconds())
            except NotRead as error:
                if _UNFILTERED not in str(error):
                    raise
        estimate = self._estimates.get(sql)
        return None if estimate is None or estimate > self._limit else max(estimate, MIN_BILLED_BYTES)

    def _run(self, sql: str) -> list[list[Any]]:
        if (price := self._price(sql)) is None:
            raise NotRead("bytes", is_too_large=True)
        cap, billed = self._reserve(price), None
        try:
            rows, billed = self._reader.capped_rows(sql, cap, self._seconds())
        except NotRead as error:
            billed = 0 if error.omission == "unreadable" else None  # An error is free, and a cancelled query is not.
            if _OVER_THE_CAP in str(error):
                raise NotRead("bytes", is_too_large=True) from None
            raise
        finally:
            with self._settled:
                self._unspent += 0 if billed is None else cap - billed
                self._running -= 1
                self._settled.notify_all()
        return rows

    def _reserve(self, price: int) -> int:
        with self._settled:
            # Running queries give back what they were not billed.
            self._settled.wait_for(lambda: price + _HEADROOM <= self._unspent or not self._running)
            if price > self._unspent:
                raise NotRead("bytes")
            cap = min(self._unspent, price + _HEADROOM)
            self._unspent -= cap
            self._running += 1
            return cap
