"""The answer of `why`, and the findings that it is made from."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

import msgspec

from runlink.core.names import Dataset
from runlink.lineage.audience import Affected, Contact
from runlink.quality.figures.model import Anomaly
from runlink.quality.figures.sentences import change_text, days_text, number
from runlink.quality.status import Status, Version
from runlink.store.reads.versions import Write

Kind = Literal[
    "code",
    "inputs",
    "schema",
    "failed_run",
    "skipped_run",
    "missing_run",
    "stale_source",
    "check_change",
    "check",
    "drift",
]
"""Within one dataset, each of these can explain those after it."""

STALLS = ("failed_run", "skipped_run", "missing_run", "stale_source")

LIKELY = 0.5
"""The least strength, or score, of a likely cause."""

NOTHING_FOUND = "Nothing that was recorded upstream explains a wrong number."


Nature = Literal["code", "data", "business"]
"""`data`: a source or a run broke. `business`: the sources moved, and every step kept its ratio."""


class Commit(msgspec.Struct):
    sha: str
    author: str
    subject: str
    changed: list[str] = []
    """The files, macros and variables of this dataset's code that it touched."""


class Evidence(msgspec.Struct):
    """One figure at one step of a suspect's path."""

    name: str
    figure: str
    before: float
    """For a day that is new, what such a day usually has."""
    after: float
    days: list[date]
    """Empty for a figure of the whole table."""
    dataset: str
    """NAMESPACE#NAME."""
    measured_at: datetime | None = None
    is_estimate: bool = False
    """Whether `before` is what was to be expected, and not a value that it had."""

    @property
    def text(self) -> str:
        before = "expected " * self.is_estimate + number(self.before)
        change = f"{before} → {number(self.after)}{change_text(self.before, self.after)}"
        return f"{self.figure} {change}" + (f" for {days_text(self.days, self.measured_at)}" if self.days else "")


class CodeChange(msgspec.Struct):
    good_sha: str | None
    bad_sha: str | None
    repository: str | None
    path: str | None
    commit_url: str | None
    compare_url: str | None
    diff: str | None
    """Of the SQL as it ran, in the unified format."""
    commits: list[Commit] = []
    """Only those that made the change, newest first. Empty where the build's checkout lacked them: see the two SHAs."""

    @property
    def link(self) -> str | None:
        """To the one commit that is named, or else to all since the good one."""
        return self.commit_url if len(self.commits) == 1 else self.compare_url or self.commit_url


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
    nature: Nature | None = None
    """None for an effect or a weak suspect."""
    evidence: list[Evidence] = []
    query: str | None = None
    """For a source, SQL that shows the rows."""
    path_datasets: list[str] = []
    """`path`, as NAMESPACE#NAME."""
    anomalies: list[Anomaly] = []
    """Each figure that moved, where `detail` names only the first."""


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
    anomalies: list[Anomaly] = field(default_factory=list)
    is_business: bool = False
    may_be_unseen: bool = False
    """It changed a column of which no figure is taken, such as a key, so unmoved figures do not clear it."""

    @property
    def nature(self) -> Nature:
        if self.kind in ("code", "inputs", "check_change"):
            return "code"
        return "business" if self.is_business else "data"

    @property
    def began(self) -> datetime | None:
        return self.at or (self.write.at if self.write else None)
