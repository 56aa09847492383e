"""Deadlines with their verdicts, the reason for each miss, and the dashboards that it reaches."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.times import as_asked, now
from runlink.core.wording import moment, span
from runlink.lineage.audience import Affected, Contact, blast_radii, described
from runlink.lineage.history import History
from runlink.quality.deadlines.standings import Standing, promised, standings
from runlink.quality.deadlines.timeline import Verdict
from runlink.quality.taint.damage import Damage
from runlink.store.reads.names import UnknownDataset
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import Window

_ATTEMPTS = {
    "aborted": "its run was aborted",
    "dropped": "it was dropped",
    "emptied": "it was built with --empty or --sample",
    "failed": "its run failed",
    "running": "its run is still going",
    "skipped": "its run was skipped",
    "unchanged": "its run succeeded and wrote nothing",
}


class Deadline(msgspec.Struct):
    dataset: str
    """NAMESPACE#NAME."""
    deadline: datetime | None
    """None for a `max_age` with no recent good version to count from."""
    status: Verdict
    rule: Literal["ready_by", "max_age"]
    name: str
    ready_at: datetime | None
    detail: str
    tier: int | None
    owners: list[Contact]
    affected: list[Affected]
    """For a miss, the dashboards and tier-0 datasets downstream."""


def sla(
    history: History, dataset: str | None = None, at: datetime | None = None, since: datetime | None = None
) -> list[Deadline]:
    """The deadline of the day for each dataset with an SLA; with `since`, the record from then on."""
    when, since = as_asked(at) if at else now(), since and as_asked(since)
    if since and since > when:
        raise RunlinkError("The period must start before it ends.")
    known = promised(history)
    if dataset is not None:
        name = _resolve(history, dataset, known)
        if name not in known:
            raise RunlinkError(f"{name.name} has no SLA. Give it an `sla` in {history.settings.catalog.name}.")
        known = {name: known[name]}
    if not known:
        return []
    damage = Damage(history, since or when, when, known)
    found = standings(history, known, when, since, damage=damage)
    judged_at = {it: min(it.deadline or when, when) if since else when for it in found if it.status != "met"}
    periods = {it: Window(it.dataset, it.needs_after, time) for it, time in judged_at.items()}
    attempts = history.versions.last(periods.values(), "attempts")
    radii = blast_radii(history, {it.dataset: None for it in found if it.status == "missed"}, at)
    affected = {name: [it for it in radii[name][0] if it.is_critical and it.key != name] for name in radii}
    return [
        Deadline(
            str(it.dataset),
            it.deadline,
            it.status,
            it.rule,
            it.dataset.name,
            it.ready_at,
            _detail(history, it, damage, periods[it].until, attempts[periods[it]]) if it in periods else "",
            known[it.dataset].tier,
            described(it.dataset, known[it.dataset]).owners,
            affected[it.dataset] if it.status == "missed" else [],
        )
        for it in found
    ]


def _resolve(history: History, text: str, due: Iterable[Dataset]) -> Dataset:
    try:
        return history.resolve(text)
    except UnknownDataset:
        return history.names.resolve(text, set(due))


def _detail(history: History, standing: Standing, damage: Damage, at: datetime, attempt: Write | None) -> str:
    if standing.ready_at and standing.deadline:
        return f"ready {span(standing.ready_at - standing.deadline)} late"
    if taints := damage.covering(standing.dataset, at):
        own = any(taint.parent is None for taint in taints)
        return "its data is bad" if own else f"its data is tainted by {history.names.short(taints[0].fault.dataset)}"
    if attempt and attempt.state in _ATTEMPTS:
        return _ATTEMPTS[attempt.state]
    return f"last written {moment(standing.written_at)}" if standing.written_at else "no run has written it"
