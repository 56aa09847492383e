"""Failed builds and missed deadlines. Each joins the incident that caused it, or starts one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from runlink.core.names import Dataset
from runlink.lineage.audience import described
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.lineage.traversal import walk
from runlink.quality.deadlines.standings import Standing, first_missed, promised, standings
from runlink.quality.incidents.model import Incident, incident_id
from runlink.quality.taint.damage import Damage
from runlink.store.reads.failures import Failures
from runlink.store.reads.windows import DAWN, NEVER, Window


def add_failures(
    history: History, incidents: list[Incident], damage: Damage, dropped: Collection[Dataset], at: datetime
) -> None:
    versions = history.versions
    replaced = versions.replaced(it for it in damage.failed_writes.items() if it[0] not in dropped)
    windows = [Window(name, time, at) for (name, time), end in sorted(replaced.items()) if end > at]
    # A run that succeeds with nothing to write ends a failure too.
    endings = ("failed", "partial", "unchanged", "emptied")
    attempts = versions.writes(windows, which="attempts").values()
    failed = [it for found in attempts if (it := next(w for w in found if w.state in endings)).state in endings[:2]]
    last = versions.last(Window(it.dataset, until=at) for it in failed)
    since = {it.dataset: Window(it.dataset, found.at if found else DAWN, at) for it, found in last.items()}
    times = Failures(history.connection, history.names).failed_writes(since.values())
    homes = _homes(it for it in incidents if _is_active(it, at))
    for attempt in failed:
        name, began = attempt.dataset, times[since[attempt.dataset]][0]
        if (incident := homes.get(name)) is None:
            incidents.append(incident := Incident(incident_id(name, began), "failed", name, began))
        incident.attempt = incident.attempt or attempt
        incident.symptoms.setdefault(name, []).append("failed")


def add_blocked(history: History, incidents: list[Incident], damage: Damage, at: datetime) -> None:
    """Tier 0 and dashboards below a run that failed, or below one that was skipped after a check had failed."""
    graph, versions = damage.virtual.graph, history.versions
    failed, bad = (
        {it: [n for n, words in it.symptoms.items() if word in words] for it in incidents} for word in ("failed", "bad")
    )
    readers = {it: versions.ever_reached(names, "from") for it, names in bad.items() if names}
    attempts = versions.last((Window(name, it.began, at) for it in readers for name in readers[it]), "attempts")
    rebuilt = versions.replaced((it.dataset, it.at) for it in attempts.values() if it and it.state == "skipped")
    skipped = {name for (name, _), time in rebuilt.items() if time > at}
    stopped = {it: [*failed[it], *skipped.intersection(readers.get(it, ()))] for it in incidents}
    below = {it: walk(graph, dict.fromkeys(names)).reached for it, names in stopped.items() if names}
    known = profiles(history, {name for names in below.values() for name in names}, definitions=False)
    critical = {name for name, profile in known.items() if described(name, profile).is_critical}
    for incident, names in below.items():
        for name in sorted(critical.intersection(names)):
            incident.symptoms.setdefault(name, ["blocked"])


def add_misses(history: History, incidents: list[Incident], damage: Damage, at: datetime) -> None:
    known = promised(history)
    missed = [it for it in standings(history, known, at, damage=damage) if it.status == "missed"]
    if not missed:
        return
    upstream = walk(damage.virtual.graph, {standing.dataset: None for standing in missed}, "upstream")
    inputs: dict[Dataset | None, set[Dataset]] = {}
    for step in upstream.steps:
        inputs.setdefault(step.edge.target, set()).update(filter(None, [step.edge.source]))
    last = history.versions.last(Window(name, until=at) for name in upstream.reached)
    written = {window.dataset: version.at for window, version in last.items() if version}
    homes, late = _homes(incidents), dict[Dataset, Incident]()
    for standing in missed:
        waiting = _waiting(standing, inputs, written, homes)
        incident = next((homes[name] for name in waiting if name in homes), None)
        if incident is None:
            first = min(waiting, key=lambda name: (written.get(name, NEVER), name != standing.dataset, name))
            since = written.get(first, standing.written_at)
            incident = late.setdefault(first, Incident(incident_id(first, since), "late", first, NEVER))
            incident.written_at = since
            incident.began = min(incident.began, first_missed(standing, known[standing.dataset]))
        incident.symptoms.setdefault(standing.dataset, []).append("late" if standing.rule == "ready_by" else "stale")
    incidents += late.values()


def _is_active(incident: Incident, at: datetime) -> bool:
    """Whether wrong data is still being made, so that it could fail a run."""
    return any(taint.parent is None and taint.covers(at) for taint in incident.taints)


def _homes(incidents: Iterable[Incident]) -> dict[Dataset, Incident]:
    """The newest incident in which each dataset is bad, tainted or failed. Nothing else holds a pipeline up."""
    grave = {"bad", "tainted", "failed"}
    return {name: it for it in incidents for name, words in it.symptoms.items() if not grave.isdisjoint(words)}


def _waiting(
    standing: Standing,
    inputs: Mapping[Dataset | None, set[Dataset]],
    written: Mapping[Dataset, datetime],
    unhealthy: Collection[Dataset],
) -> list[Dataset]:
    """A late dataset and, nearest first, those upstream that are unhealthy, or were built with it only last time."""
    cycle = (standing.written_at or standing.needs_after) - standing.period
    found, seen = [standing.dataset], {standing.dataset}
    for name in found:
        for source in sorted(inputs.get(name, set()) - seen):
            if source in unhealthy or cycle < written.get(source, standing.needs_after) <= standing.needs_after:
                seen.add(source)
                found.append(source)
    return found
