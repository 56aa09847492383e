"""Failed builds and missed deadlines. Each joins the incident that caused it, or starts one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from itertools import groupby

from runlink.core.names import Dataset
from runlink.core.reach import nearest_first
from runlink.lineage.audience import described
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.lineage.traversal import walk
from runlink.quality.deadlines.standings import Standing, first_missed, promised, standings
from runlink.quality.incidents.model import Incident, Lack, incident_id
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.faults import Taint, as_of
from runlink.store.reads.failures import Failures
from runlink.store.reads.windows import DAWN, NEVER, Window


def add_failures(
    history: History, incidents: list[Incident], damage: Damage, dropped: Collection[Dataset], at: datetime
) -> None:
    """With those that have ended. All that one run failed to write is one incident."""
    versions, horizon = history.versions, damage.horizon
    replaced = versions.replaced(it for it in damage.failed_writes.items() if it[0] not in dropped)
    last = versions.last(Window(name, until=horizon) for (name, _), end in replaced.items() if end > horizon)
    windows = (Window(window.dataset, it.at if it else DAWN, at) for window, it in last.items())
    found = Failures(history.connection, history.names).failed_runs(windows)
    streaks = [(it, window.dataset) for window, its in found.items() for it in its if it.until > horizon]
    attempts = versions.last((Window(name, it.last, it.last) for it, name in streaks), "attempts")
    home_of, by_run = _homes(incidents, only_active=True), dict[str, Incident]()
    for (first, final, run_id, until), name in sorted(streaks, key=lambda it: (it[0].first, it[1])):
        lack = Lack(name, "failed", first, as_of(at, until))
        time = at if lack.until == NEVER else final
        if not (incident := home_of(name, time)):
            incident = by_run.setdefault(run_id, Incident(incident_id(name, first), "failed", name, first))
        if lack.until == NEVER or incident.kind == "failed":
            incident.attempt = incident.attempt or attempts[Window(name, final, final)]
            incident.add(lack)
    incidents += by_run.values()


def crashed_builds(
    history: History, damage: Damage, dropped: Collection[Dataset], since: datetime, at: datetime
) -> Iterator[Incident]:
    """Builds that failed before they named any output are taken to have failed to write what they last wrote.

    Only the jobs that had not succeeded again by `since` count.
    """
    failures = Failures(history.connection, history.names)
    crashes = failures.crashes(since, at)
    newest, crashed = {it.job: it for it in crashes}, {it.run_id for it in crashes}
    for before, crash in {it.before: it for it in reversed(crashes)}.items():
        written = failures.written_under(before) if before and before not in crashed else []
        views = damage.virtual.views({name for name, _ in written})
        replaced = history.versions.replaced(it for it in written if it[0] not in views and it[0] not in dropped)
        ends = {name: as_of(at, until) for (name, _), until in replaced.items()}
        if lacks := [Lack(name, "failed", crash.at, until) for name, until in ends.items() if until > crash.at]:
            cause = lacks[0].dataset
            incident = Incident(incident_id(cause, crash.at), "failed", cause, crash.at)
            for lack in lacks:
                incident.add(lack)
            run = newest[crash.job] if incident.symptoms else crash
            (version,) = history.versions.last([Window(cause, until=crash.at)]).values()
            incident.attempt = version and version._replace(run_id=run.run_id, job=run.job, state="failed", at=run.at)
            yield incident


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
    lacks = {it: _lack(it, first_missed(it, known[it.dataset]), NEVER) for it in missed}
    incidents += _late(history, incidents, damage, lacks, at)


def ended_misses(history: History, incidents: list[Incident], damage: Damage, at: datetime) -> list[Incident]:
    """The deadlines that were made up for, where none of these incidents explains them."""
    record = damage.extent and standings(history, promised(history), damage.extent[1], damage.horizon, damage=damage)
    lacks = dict(it for _, own in groupby(record or (), lambda it: (it.dataset, it.rule)) for it in _made_up(own))
    return _late(history, incidents, damage, lacks, at)


def _made_up(record: Iterable[Standing]) -> Iterator[tuple[Standing, Lack]]:
    """Each first miss after a version, with the time until the next."""
    first = None
    for it in record:
        first = first or (it if it.status in ("missed", "late") and it.written_at else None)
        if first and first.deadline and it.ready_at:
            yield first, _lack(first, first.deadline, it.ready_at)
            first = None


def _lack(standing: Standing, since: datetime, until: datetime) -> Lack:
    return Lack(standing.dataset, "late" if standing.rule == "ready_by" else "stale", since, until)


def _late(
    history: History, incidents: list[Incident], damage: Damage, lacks: Mapping[Standing, Lack], at: datetime
) -> list[Incident]:
    """Adds each miss that lasts to the incident that holds it up. Returns new incidents for those that none does."""
    if not lacks:
        return []
    upstream = walk(damage.virtual.graph, {standing.dataset: None for standing in lacks}, "upstream")
    inputs: dict[Dataset | None, set[Dataset]] = {}
    for step in upstream.steps:
        inputs.setdefault(step.edge.target, set()).update(filter(None, [step.edge.source]))
    history.versions.preload(upstream.reached, at, 1)

    @cache
    def written(name: Dataset, time: datetime) -> datetime | None:
        (version,) = history.versions.last([Window(name, until=time)]).values()
        return version.at if version else None

    def waiting(standing: Standing, time: datetime) -> list[Dataset]:
        """A late dataset and, nearest first, those upstream that are unhealthy or were built with it only last time."""
        due = standing.needs_after
        cycle = (standing.written_at or due) - standing.period

        def holds_it_up(name: Dataset) -> bool:
            return bool(home_of(name, time)) or cycle < (written(name, time) or due) <= due

        return nearest_first([standing.dataset], lambda name: filter(holds_it_up, sorted(inputs.get(name, ()))))

    home_of, late = cache(_homes(incidents)), dict[str, Incident]()
    for standing, lack in lacks.items():
        time = at if lack.until == NEVER else lack.since
        names = waiting(standing, time)
        if not (incident := next(filter(None, (home_of(name, time) for name in names)), None)):
            first = min(names, key=lambda name: (written(name, time) or NEVER, name != standing.dataset, name))
            key = incident_id(first, since := written(first, time) or standing.written_at, "late")
            incident = late.setdefault(key, Incident(key, "late", first, NEVER, written_at=since))
            incident.began = min(incident.began, lack.since)
        if lack.until == NEVER or incident.kind == "late":
            incident.add(lack)
    return list(late.values())


def _homes(incidents: list[Incident], *, only_active: bool = False) -> Callable[[Dataset, datetime], Incident | None]:
    """Finds the newest incident in which a dataset was bad, tainted or failed. Nothing else holds a pipeline up.

    An active one is still making wrong data, which could fail a run.
    """
    spans: dict[Dataset, list[tuple[Incident, Taint | Lack]]] = {}
    for incident in reversed(incidents):
        own: list[Taint | Lack] = [it for it in incident.taints if not it.fault.unusual]
        for span in own + [it for it in incident.lacks if it.symptom == "failed"]:
            spans.setdefault(span.dataset, []).append((incident, span))
    is_active = cache(lambda incident, time: any(not it.parent and it.covers(time) for it in incident.taints))

    def home_of(name: Dataset, time: datetime) -> Incident | None:
        found = (incident for incident, span in spans.get(name, ()) if span.covers(time))
        return next((it for it in found if not only_active or is_active(it, time)), None)

    return home_of
