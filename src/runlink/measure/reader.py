"""What measuring needs of a warehouse."""

from typing import Any, NamedTuple, Protocol

from runlink.core.figures import Omission


class NotRead(Exception):
    def __init__(self, omission: Omission, detail: str = "", *, is_too_large: bool = False) -> None:
        super().__init__(detail)
        self.omission = omission
        self.is_too_large = is_too_large
        """The table itself takes too long or costs too much, so an earlier turn would not have helped."""


class Metadata(NamedTuple):
    """What a warehouse tells of a table without reading it."""

    types: dict[str, str]
    partition: str | None
    """The date or timestamp that it is partitioned by."""
    rows: int | None


class Reader(Protocol):
    """Several threads use it at once. Each method raises NotRead rather than take longer than `seconds`."""

    def types(self, sql: str, seconds: float) -> dict[str, str]:
        """The columns that a query returns."""

    def rows(self, sql: str, seconds: float) -> list[list[Any]]:
        """Dates and fractions come as text."""

    # The rest is asked only of a warehouse that bills by bytes.

    def metadata(self, relation: str, seconds: float) -> Metadata | None: ...

    def price(self, sql: str, seconds: float) -> int | None:
        """The bytes that a query is expected to read. None if the warehouse gives no estimates."""

    def capped_rows(self, sql: str, cap: int, seconds: float) -> tuple[list[list[Any]], int | None]:
        """The rows, and the bytes billed if the warehouse tells. It refuses a query that would cost more than `cap`."""
