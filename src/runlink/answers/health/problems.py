"""What is bad, failed, late or stale now, grouped by cause."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Literal

import msgspec

from runlink.answers.audience import Affected, described, tier_order
from runlink.answers.health.status import Status, Viewer, awaited_checks, statuses
from runlink.answers.history import History
from runlink.answers.profiles import critical, profiles
from runlink.answers.sla.standings import Standing, standings
from runlink.answers.taint.damage import Damage
from runlink.answers.taint.faults import Fault
from runlink.answers.taint.spread import Stain
from runlink.answers.walk import walk
from runlink.answers.wording import moment
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.times import as_utc, now
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, Window

Symptom = Literal["bad", "tainted", "failed", "late", "stale"]
"""`failed`: its last run did. `late`: a `ready_by` deadline is missed. `stale`: it is older than its `max_age`."""


class Ailing(Affected):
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
    datasets: list[Ailing]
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
    symptoms: dict[Dataset, list[Symptom]] = field(default_factory=dict)


def health(history: History, dataset: str | None = None, at: datetime | None = None, limit: int | None = 100) -> Health:
    """Every problem, or with `dataset` the status of that one alone. `limit` bounds each list."""
    when = as_utc(at) if at else now()
    if dataset is not None:
        name = history.resolve(dataset)
        return Health(when, [], 0, statuses(history, [name], at)[name], awaited_checks(history, name, when))
    if limit is not None and limit < 1:
        raise RunlinkError("The limit must be a positive number.")
    slas = {name: profile.sla for name, profile in critical(history).items() if profile.sla}
    damage = Damage(history, when, when)
    groups = _wrong_data(damage, when)
    _add_failures(history, groups, damage, when)
    _add_misses(history, groups, damage, standings(history, slas, when, damage=damage), when)

    known = profiles(history, {name for group in groups.values() for name in group.symptoms})
    viewer = Viewer(history, (g.attempt for g in groups.values()), (g.fault for g in groups.values()))
    problems = []
    for cause, group in groups.items():
        ailing = [
            Ailing(**msgspec.structs.asdict(described(name, known[name])), symptoms=symptoms)
            for name, symptoms in group.symptoms.items()
            if not known[name].retired
        ]
        if ailing:
            problems.append(_problem(cause, group, sorted(ailing, key=lambda it: (it.urgency, it.key)), viewer, limit))
    problems.sort(key=lambda it: (tier_order(it.tier), -it.count, it.since, it.namespace, it.name))
    return Health(when, problems[:limit], len(problems))


def _wrong_data(damage: Damage, at: datetime) -> dict[Dataset, _Group]:
    groups: dict[Dataset, _Group] = {}
    for dataset in sorted(damage.stains):
        if stains := damage.covering(dataset, at):
            fault = min((_first_fault(damage, stain) for stain in stains), key=lambda fault: fault.order)
            group = groups.setdefault(fault.dataset, _Group(fault))
            group.fault = max(fault, group.fault or fault, key=lambda fault: fault.order)
            group.symptoms[dataset] = ["bad" if any(stain.parent is None for stain in stains) else "tainted"]
    return groups


def _first_fault(damage: Damage, stain: Stain) -> Fault:
    """A bad version that was built from another has the same cause."""
    fault, seen = stain.fault, {stain.fault.dataset}
    while earlier := [s.fault for s in damage.covering(fault.dataset, fault.since) if s.fault.dataset not in seen]:
        fault = min(earlier, key=lambda fault: fault.order)
        seen.add(fault.dataset)
    return fault


def _add_failures(history: History, groups: dict[Dataset, _Group], damage: Damage, at: datetime) -> None:
    mended = history.versions.replaced(damage.failed_writes.items())
    windows = [Window(name, time, time) for (name, time), end in sorted(mended.items()) if end > at]
    homes = _homes(groups)
    for (dataset, *_), attempt in history.versions.last(windows, "attempts").items():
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
            group = groups.setdefault(first, _Group())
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


def _problem(cause: Dataset, group: _Group, ailing: list[Ailing], viewer: Viewer, limit: int | None) -> Problem:
    tier = min((it.tier for it in ailing if it.tier is not None), default=None)
    problem = partial(
        Problem, namespace=cause.namespace, name=cause.name, tier=tier, datasets=ailing[:limit], count=len(ailing)
    )
    if group.fault:
        fault = viewer.cause(group.fault)
        mended = "" if cause in group.symptoms else "; it is good again, but what was built from it is not"
        run_id = fault.version.run_id if fault.version else None
        return problem(kind="bad", since=fault.since, detail=fault.detail + mended, run_id=run_id)
    if attempt := viewer.version(group.attempt):
        return problem(kind="failed", since=attempt.at, detail="its last run failed", run_id=attempt.run_id)
    assert group.missed is not None
    detail = f"no new version since {moment(group.missed.needs_after)}"
    return problem(kind="late", since=group.missed.deadline or group.missed.needs_after, detail=detail, run_id=None)
