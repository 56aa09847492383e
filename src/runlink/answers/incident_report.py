"""All that is known of one incident."""

from __future__ import annotations

from datetime import datetime

import msgspec

from runlink.answers.backfill.model import Backfill
from runlink.answers.backfill.plan import incident_plan
from runlink.answers.incidents import Case, Incident, find_case, worded
from runlink.answers.why import why
from runlink.answers.why.model import Why
from runlink.core.times import as_asked, now
from runlink.lineage.history import History
from runlink.store.reads.names import UnknownDataset
from runlink.store.reads.windows import NEVER, TICK


class IncidentReport(msgspec.Struct):
    incident: Incident
    why: Why | None
    """As of the last time that the cause was wrong. None if no event has named it, or it was accepted."""
    plan: Backfill
    why_at: datetime | None = None
    """The time that `why` was asked about, once the cause has been fixed."""


def incident(history: History, incident: str, at: datetime | None = None) -> IncidentReport:
    """One incident, with its suspects and its repair."""
    when = as_asked(at) if at else now()
    return case_report(history, find_case(history, incident, when), when)


def case_report(history: History, case: Case, when: datetime) -> IncidentReport:
    found = case.incident
    fixed = found.fault.until if found.fault else NEVER
    try:
        cause = None if found.kind == "accepted" else why(history, str(found.cause), at=min(when, fixed - TICK))
    except UnknownDataset:
        cause = None
    plan = incident_plan(history, found, when)
    return IncidentReport(worded(history, [case], 1000)[0], cause, plan, fixed - TICK if fixed <= when else None)
