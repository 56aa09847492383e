"""What is bad, failed, late or stale now, grouped by cause."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.times import as_asked, now
from runlink.core.wording import moment
from runlink.lineage.audience import Affected, described, tier_order
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.lineage.traversal import walk
from runlink.quality.deadlines.standings import Standing, promised, standings
from runlink.quality.status import Status, Viewer, awaited_checks, statuses
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.faults import Fault
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, Window

Symptom = Literal["bad", "tainted", "failed", "late", "stale"]
"""`failed`: its last run did. `late`: a `ready_by` deadline is missed. `stale`: it is older than its `max_age`."""


class UnhealthyDataset(Affected):
    symptoms: list[Symptom]


class Problem(msgspec.Struct):
    """One cause. It may be mended already, and leave only what was built from it."""

    kind: Literal["bad", "failed", "late"]
    namespace: str
    name: str
    since: datetime
    detail: str
    run_id: str | None
    tier: int | None
    """The most critical among the datasets."""
    datasets: list[UnhealthyDataset]
    """Most urgent first. The cause is among them while it ails."""
    count: int
    """Of the datasets, including those that `limit` left out."""


class Health(msgspec.Struct):
    at: datetime
    problems: list[Problem]
    """Tier 0 first."""
    count: int
    """Of the problems, including those that `limit` left out."""
    dataset: Status | None = None
    awaited_checks: list[str] = []
    """Those that saw the dataset's last version but one, and have not yet judged the last."""


@dataclass
class _Group:
    fault: Fault | None = None
    attempt: Write | None = None
    missed: Standing | None = None
    written_at: datetime | None = None
    """Of the dataset that held up the one that missed."""
    symptoms: dict[Dataset, list[Symptom]] = field(default_factory=dict)

    @property
    def since(self) -> datetime:
        if self.fault:
            return self.fault.since
        if self.attempt:
            return self.attempt.at
        assert self.missed is not None
        return self.missed.deadline or self.missed.needs_after


class Case(NamedTuple):
    """A problem before it is put into words, which differ by what the viewer may read."""

    cause: Dataset
    since: datetime
    tier: int | None
    ailing: list[UnhealthyDataset]
    group: _Group


def health(history: History, dataset: str | None = None, at: datetime | None = None, limit: int | None = 100) -> Health:
    """Every problem, or with `dataset` the status of that one alone. `limit` bounds each list."""
    when = as_asked(at) if at else now()
    if dataset is not None:
        name = history.resolve(dataset)
        return Health(when, [], 0, statuses(history, [name], at)[name], awaited_checks(history, name, when))
    if limit is not None and limit < 1:
        raise RunlinkError("The limit must be a positive number.")
    return worded(history, diagnose(history, when), when, limit)


def diagnose(history: History, at: datetime) -> list[Case]:
    """Tier 0 first."""
    damage = Damage(history, at, at)
    dropped = history.recorded_graph(at).dropped()
    groups = _wrong_data(damage, dropped, at)
    failed = {name: time for name, time in damage.failed_writes.items() if name not in dropped}
    _add_failures(history, groups, failed, at)
    _add_misses(history, groups, damage, standings(history, promised(history), at, damage=damage), at)
    known = profiles(history, {name for group in groups.values() for name in group.symptoms}, definitions=False)
    cases = []
    for cause, group in groups.items():
        ailing = [
            UnhealthyDataset(**msgspec.structs.asdict(described(name, known[name])), symptoms=symptoms)
            for name, symptoms in group.symptoms.items()
            if not known[name].retired
        ]
        if ailing:
            tier = min((it.tier for it in ailing if it.tier is not None), default=None)
            cases.append(Case(cause, group.since, tier, sorted(ailing, key=lambda it: (it.urgency, it.key)), group))
    return sorted(cases, key=lambda it: (tier_order(it.tier), -len(it.ailing), it.since, it.cause))


def worded(history: History, cases: list[Case], at: datetime, limit: int | None) -> Health:
    shown = cases[:limit]
    viewer = Viewer(history, (it.group.attempt for it in shown), (it.group.fault for it in shown))
    return Health(at, [_problem(case, viewer, limit) for case in shown], len(cases))


def _wrong_data(damage: Damage, dropped: set[Dataset], at: datetime) -> dict[Dataset, _Group]:
    groups: dict[Dataset, _Group] = {}
    firsts: dict[Fault, Fault] = {}
    for dataset in sorted(damage.stains.keys() - dropped):
        if stains := damage.covering(dataset, at):
            fault = min((_first_fault(damage, stain.fault, firsts) for stain in stains), key=lambda fault: fault.order)
            group = groups.setdefault(fault.dataset, _Group(fault))
            group.fault = max(fault, group.fault or fault, key=lambda fault: fault.order)
            group.symptoms[dataset] = ["bad" if any(stain.parent is None for stain in stains) else "tainted"]
    return groups


def _first_fault(damage: Damage, fault: Fault, known: dict[Fault, Fault]) -> Fault:
    """A bad version that was built from another has the same cause. Adds each fault on the way to `known`."""
    way = {fault.dataset: fault}
    while fault not in known:
        earlier = [it.fault for it in damage.covering(fault.dataset, fault.since) if it.fault.dataset not in way]
        if not earlier:
            break
        fault = min(earlier, key=lambda fault: fault.order)
        way[fault.dataset] = fault
    known |= dict.fromkeys(way.values(), known.get(fault, fault))
    return known[fault]


def _add_failures(
    history: History, groups: dict[Dataset, _Group], failed: Mapping[Dataset, datetime], at: datetime
) -> None:
    mended = history.versions.replaced(failed.items())
    windows = [Window(name, time, at) for (name, time), end in sorted(mended.items()) if end > at]
    homes = _homes(groups)
    for (dataset, *_), attempts in history.versions.writes(windows, which="attempts").items():
        # A run that succeeds with nothing to write ends a failure too.
        attempt = next(it for it in attempts if it.state in ("failed", "partial", "unchanged"))
        if attempt.state == "unchanged":
            continue
        group = homes.get(dataset) or groups.setdefault(dataset, _Group())
        group.attempt = group.attempt or attempt
        group.symptoms.setdefault(dataset, []).append("failed")


def _homes(groups: Mapping[Dataset, _Group]) -> dict[Dataset, _Group]:
    return {name: group for group in groups.values() for name in group.symptoms}


def _add_misses(
    history: History, groups: dict[Dataset, _Group], damage: Damage, found: list[Standing], at: datetime
) -> None:
    missed = [standing for standing in found if standing.status == "missed"]
    if not missed:
        return
    upstream = walk(damage.mirrors.graph, {standing.dataset: None for standing in missed}, "upstream")
    inputs: dict[Dataset | None, set[Dataset]] = {}
    for step in upstream.steps:
        inputs.setdefault(step.edge.target, set()).update(filter(None, [step.edge.source]))
    last = history.versions.last(Window(name, until=at) for name in upstream.reached)
    written = {window.dataset: version.at for window, version in last.items() if version}
    homes = _homes(groups)
    for standing in missed:
        waiting = _waiting(standing, inputs, written, homes)
        group = next((homes[name] for name in waiting if name in homes), None)
        if group is None:
            first = min(waiting, key=lambda name: (written.get(name, NEVER), name != standing.dataset, name))
            group = groups.setdefault(first, _Group(written_at=written.get(first, standing.written_at)))
        group.missed = group.missed or standing
        group.symptoms.setdefault(standing.dataset, []).append("late" if standing.rule == "ready_by" else "stale")


def _waiting(
    standing: Standing,
    inputs: Mapping[Dataset | None, set[Dataset]],
    written: Mapping[Dataset, datetime],
    ailing: Mapping[Dataset, _Group],
) -> list[Dataset]:
    """A late dataset and, nearest first, those upstream that ail, or were built with it last time and not this time."""
    cycle = (standing.written_at or standing.needs_after) - standing.period
    found, seen = [standing.dataset], {standing.dataset}
    for name in found:
        for source in sorted(inputs.get(name, set()) - seen):
            if source in ailing or cycle < written.get(source, standing.needs_after) <= standing.needs_after:
                seen.add(source)
                found.append(source)
    return found


def _problem(case: Case, viewer: Viewer, limit: int | None) -> Problem:
    cause, since, tier, ailing, group = case
    problem = partial(
        Problem,
        namespace=cause.namespace,
        name=cause.name,
        since=since,
        tier=tier,
        datasets=ailing[:limit],
        count=len(ailing),
    )
    if group.fault:
        fault = viewer.cause(group.fault)
        mended = "" if cause in group.symptoms else "; that data is gone, but what was built from it is still wrong"
        return problem(kind="bad", detail=fault.detail + mended, run_id=fault.version.run_id if fault.version else None)
    if attempt := viewer.version(group.attempt):
        return problem(kind="failed", detail="its last run failed", run_id=attempt.run_id)
    detail = f"no new version since {moment(group.written_at)}" if group.written_at else "no run has written it"
    return problem(kind="late", detail=detail, run_id=None)
