"""What measuring needs of a warehouse, and the limit on the bytes that it reads there."""

import threading
from typing import Any, Protocol

from runlink.core.figures import Omission

MIN_BILLED_BYTES = 10 * 2**20
"""BigQuery and Athena charge this for any query that reads data."""


class NotRead(Exception):
    def __init__(self, omission: Omission, detail: str = "") -> None:
        super().__init__(detail)
        self.omission = omission


class Reader(Protocol):
    """Several threads use it at once. Each method raises NotRead rather than take longer than `seconds`."""

    def types(self, sql: str, seconds: float) -> dict[str, str]:
        """The columns that a query returns."""

    def rows(self, sql: str, seconds: float) -> list[list[Any]]:
        """Dates and fractions come as text."""

    def price(self, sql: str, seconds: float) -> int | None:
        """The bytes that a query would read. None if the warehouse does not say."""


class ByteAllowance:
    def __init__(self, limit: int) -> None:
        self._left = limit
        self._lock = threading.Lock()

    def spend(self, price: int | None) -> None:
        """Raises NotRead unless that much is left. A query that is answered from metadata is free."""
        with self._lock:
            billed = price and max(price, MIN_BILLED_BYTES)
            if billed is None or billed > self._left:
                raise NotRead("bytes")
            self._left -= billed
