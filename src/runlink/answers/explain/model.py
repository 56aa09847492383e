"""The answer of `explain`."""

from datetime import date, datetime

import msgspec

from runlink.answers.why.model import Commit
from runlink.core.checks import Cover
from runlink.lineage.audience import Affected, Named
from runlink.sql.selects import Select


class Source(Named):
    """Some columns of one dataset."""

    columns: list[str]
    """Empty when column lineage does not say which."""


class Change(Named):
    at: datetime
    """When it was first built with the new SQL."""
    run_id: str
    git_sha: str | None
    url: str | None
    commits: list[Commit]
    """Those that made the change, where the build recorded them."""
    before: str
    after: str


class Step(Named):
    """What one model does to the columns that are being explained."""

    columns: list[str]
    job: str | None
    selects: list[Select]
    """Empty when its SQL is not recorded, may not be seen, or cannot be read. `note` then says which."""
    value_inputs: list[Source]
    row_inputs: list[Source]
    """Those that only join, filter or group."""
    passed_to: list[Source]
    """The steps after it that only pass these columns along, nearest to it first."""
    note: str | None = None


class Column(msgspec.Struct):
    name: str
    type: str | None
    description: str | None
    pii: bool


class LastFigures(msgspec.Struct):
    at: datetime
    rows: int | None
    nulls: int | None
    sum: float | None
    newest_day: date | None
    newest_rows: int | None
    newest_sum: float | None


class Explanation(msgspec.Struct):
    dataset: Affected
    description: str | None
    """Of the dataset. That of the column is in `columns`."""
    column: str | None
    at: datetime | None
    columns: list[Column]
    """The one that was asked for, or all."""
    last_change: Change | None
    figures: LastFigures | None
    steps: list[Step]
    """From the column back to its sources."""
    value_sources: list[Source]
    row_sources: list[Source]
    """The other sources, which only decide the rows. With `value_sources`, they are where `upstream` ends."""
    passed_to: list[Source]
    """The steps that only pass a source's columns along."""
    checks: list[Cover]
    notes: list[str]
