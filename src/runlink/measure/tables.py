"""A table to measure, and what one build remembers of it for the next."""

import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from runlink.core.figures import ChosenBy, Kind, Omission, TimeColumn


class Input(NamedTuple):
    """A column of another table whose values flow into one of this table's."""

    table: str
    column: str
    use: str | None = None
    """IDENTITY, TRANSFORMATION or AGGREGATION."""


@dataclass
class Table:
    """Column names are in lower case."""

    key: str
    relation: str
    """Its name in SQL, quoted as the warehouse needs."""
    kind: Kind
    urgent: bool = False
    """Tier 0, or an ancestor of it."""
    omitted: Omission | None = None
    """Known beforehand."""
    declared_times: list[tuple[str, ChosenBy]] = field(default_factory=list)
    """Best first."""
    inputs: dict[str, list[Input]] = field(default_factory=dict)
    grouped_by: set[tuple[str, str]] = field(default_factory=set)
    """Columns of other tables, each with its table's key."""
    reach: dict[str, int] = field(default_factory=dict)
    """How much use the models downstream make of each column."""
    keys: set[str] = field(default_factory=set)
    private: dict[str, bool] = field(default_factory=dict)
    """Whether each column may hold personal data. `*` answers for those that are not listed."""
    seed_hash: str | None = None
    full_refresh: bool = False

    @property
    def parents(self) -> set[str]:
        """The keys of the tables whose columns it takes or groups by."""
        return {it.table for inputs in self.inputs.values() for it in inputs} | {key for key, _ in self.grouped_by}

    def is_private(self, column: str) -> bool:
        return is_marked(self.private, column)


class Remembered(msgspec.Struct, omit_defaults=True):
    time_column: TimeColumn | None = None
    rows: int = 0
    turn: int = 0
    """The last build that read it. Those that have waited longest go first."""
    details_turn: int = 0
    """The same for its categories and other details."""
    slow_until: int = 0
    """Reading it whole took too long, and is not tried again before this build."""
    secret: str | None = None
    """Masks its checksum, and sums of too few rows to be shown. It is never put in an event."""

    def made_secret(self) -> str:
        self.secret = self.secret or secrets.token_hex(16)
        return self.secret


def is_marked(marks: dict[str, bool], column: str) -> bool:
    """A struct counts as one column with its fields, which have dotted names."""
    root = column.lower().partition(".")[0]
    related = [marked for other, marked in marks.items() if other.partition(".")[0] == root]
    return any(related) if related else marks.get("*", False)
