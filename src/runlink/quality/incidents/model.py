"""One cause, with all that it reached."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from runlink.core.names import Dataset
from runlink.quality.decisions import Decision
from runlink.quality.status import HealthState
from runlink.quality.taint.episodes import Episode
from runlink.quality.taint.faults import Fault, Taint
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, TICK

Kind = Literal["bad", "unusual", "failed", "late", "accepted"]
State = Literal["open", "acknowledged", "ended"]


class Lack(NamedTuple):
    """A time in which a dataset had no new data, since its runs failed or its deadline had passed."""

    dataset: Dataset
    symptom: HealthState
    since: datetime
    until: datetime

    def covers(self, time: datetime) -> bool:
        return self.since <= time < self.until


@dataclass(eq=False)
class Incident:
    id: str
    kind: Kind
    cause: Dataset
    began: datetime
    ended: datetime = NEVER
    episodes: list[Episode] = field(default_factory=list)
    """The cause's own, then those that follow from it."""
    taints: list[Taint] = field(default_factory=list)
    """All the wrong data, repaired or not."""
    lacks: list[Lack] = field(default_factory=list)
    attempt: Write | None = None
    """Its last failed run."""
    written_at: datetime | None = None
    """Of a cause that is late."""
    symptoms: dict[Dataset, list[HealthState]] = field(default_factory=dict)
    """What is still wrong."""
    decisions: list[Decision] = field(default_factory=list)

    @property
    def state(self) -> State:
        return "ended" if self.ended != NEVER else "acknowledged" if self.decisions else "open"

    @property
    def fault(self) -> Fault | None:
        """The latest of the cause's own."""
        return self.episodes[0].faults[-1] if self.episodes else None

    @property
    def fixed(self) -> datetime:
        """When its cause stopped being wrong, or was accepted. `NEVER` while it still is."""
        return (
            self.fault.until
            if self.fault
            else min([self.ended, *(it.until + TICK for it in self.decisions if it.until and it.action == "accept")])
        )

    @property
    def origins(self) -> list[Dataset]:
        """The cause, and the others whose own checks or figures were wrong."""
        return list(dict.fromkeys([self.cause, *(episode.dataset for episode in self.episodes)]))

    @property
    def reached(self) -> list[Dataset]:
        """Whether it is still wrong or not."""
        reached = (it.dataset for found in (self.taints, self.lacks) for it in found)
        return list(dict.fromkeys([self.cause, *reached, *self.symptoms]))

    @property
    def last_repair(self) -> datetime:
        """Leaving out what was dropped or retired while it was wrong."""
        ends = (it.until for found in (self.episodes, self.taints, self.lacks) for it in found)
        return max((time for time in ends if time != NEVER), default=self.began)

    def add(self, lack: Lack) -> None:
        self.lacks.append(lack)
        if lack.until == NEVER:
            self.symptoms.setdefault(lack.dataset, []).append(lack.symptom)


def incident_id(cause: Dataset, anchor: datetime | None, kind: str = "") -> str:
    """Made from what no later build changes, so every process, and a copy of the store, gives the same.

    The `kind` tells a version that is overdue from the same version's being wrong.
    """
    return hashlib.sha256(f"{cause}\0{anchor and anchor.isoformat()}{kind}".encode(errors="replace")).hexdigest()[:8]
