"""Every incident, worked out once for the pages that list them and show one."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import msgspec

from runlink.answers.incidents import Case, diagnose
from runlink.answers.pages.failed_checks import with_runs_above
from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.lineage.history import History
from runlink.quality.decisions import decisions
from runlink.store.reads.windows import TICK, Window


class AllIncidents(NamedTuple):
    cases: list[Case]
    wrong_runs: dict[str, str]
    """`unusual data` or `tainted data`, for each run in or under which such data was written."""

    def faults(self, failed_checks: set[str]) -> dict[str, str]:
        """What was wrong with the data of runs, by their IDs, given those whose data failed a check."""
        return self.wrong_runs | dict.fromkeys(failed_checks, "check failed")

    def reaching(self, dataset: Dataset) -> list[str]:
        return [it.incident.id for it in self.cases if dataset in it.incident.symptoms]


def all_incidents(history: History) -> AllIncidents:
    cases = diagnose(history, now(), ended=True)
    taints = {taint for case in cases for taint in case.incident.taints}
    wrong: dict[str, str] = {}
    for word, is_unusual in (("unusual data", True), ("tainted data", False)):
        # A run whose own data failed a check is known without this, however long ago that was.
        spread = (it for it in taints if it.fault.unusual == is_unusual and (is_unusual or it.parent))
        writes = history.versions.writes(Window(it.dataset, it.since, it.until - TICK) for it in spread)
        wrong |= dict.fromkeys(with_runs_above(history, {it.run_id for found in writes.values() for it in found}), word)
    return AllIncidents(cases, wrong)


def with_new_decisions(history: History, cases: list[Case]) -> list[Case]:
    """In a large store `cases` may be minutes old, and someone who has just decided must see that it counted."""
    by_id = {case.incident.id: case for case in cases}
    for made in decisions(history, now()):
        case = by_id.get(made.incident)
        if not case or case.incident.state == "ended" or made in case.incident.decisions:
            continue
        it, reached = replace(case.incident, decisions=[*case.incident.decisions, made]), case.reached
        if made.action == "accept":
            it = replace(it, kind="accepted", ended=made.at, episodes=[], symptoms={})
            reached = [msgspec.structs.replace(one, symptoms=[]) for one in reached]
        by_id[made.incident] = Case(it, reached)
    return list(by_id.values())
