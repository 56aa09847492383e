"""The answer of `why`, and the findings that it is made from."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec

from runlink.core.names import Dataset
from runlink.lineage.audience import Affected, Contact
from runlink.quality.status import Status, Version
from runlink.store.reads.versions import Write

Kind = Literal["code", "inputs", "schema", "failed_run", "skipped_run", "missing_run", "stale_source", "check", "drift"]
"""Within one dataset, each of these can explain those after it."""

STALLS = ("failed_run", "skipped_run", "missing_run", "stale_source")

NOTHING_FOUND = "Nothing that was recorded upstream explains a wrong number."


class CodeChange(msgspec.Struct):
    good_sha: str | None
    bad_sha: str | None
    repository: str | None
    path: str | None
    commit_url: str | None
    compare_url: str | None
    diff: str | None
    """Of the SQL as it ran, in the unified format."""


class Suspect(msgspec.Struct):
    kind: Kind
    dataset: str
    """NAMESPACE#NAME."""
    run_id: str | None
    detail: str
    namespace: str
    name: str
    weight: Literal["likely", "possible", "effect", "weak"]
    """An `effect` is explained by a suspect above it."""
    at: datetime | None
    job: str | None
    git_sha: str | None
    path: list[str]
    """The names of the datasets from it to the one asked about."""
    columns: list[str]
    code: CodeChange | None


class Why(msgspec.Struct):
    dataset: str
    column: str | None
    summary: str
    last_good: Version | None
    """What the data was compared with. For a dashboard, a version of one of its tables."""
    suspects: list[Suspect]
    affected: list[Affected]
    """Everything else downstream of the first suspect, most urgent first."""
    tell: list[Contact]
    gaps: list[str]
    """What the answer could not see."""
    status: Status
    truncated: bool
    """Whether `suspects` or `affected` was cut short."""

    @property
    def cause(self) -> Suspect | None:
        """The first suspect, unless even that is weak."""
        return next((suspect for suspect in self.suspects[:1] if suspect.weight != "weak"), None)


@dataclass(eq=False)
class Finding:
    kind: Kind
    dataset: Dataset
    strength: float
    """How often such a difference, taken alone, is the cause: from 0 to 1."""
    detail: str
    write: Write | None = None
    columns: frozenset[str] | None = None
    """In lower case. None is the whole dataset."""
    run_id: str | None = None
    """When it is not that of the write."""
    at: datetime | None = None
    """When it began, if not at the write."""
    code: CodeChange | None = None
    shows_harm: bool = False
    """Whether it is a sign that the data is wrong, and not only a reason why it might be."""
    metrics: frozenset[str] = frozenset()
    """Those that drifted."""

    @property
    def began(self) -> datetime | None:
        return self.at or (self.write.at if self.write else None)
