"""The versions that wrong data reached, and what it takes to replace them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from itertools import takewhile

from runlink.answers.backfill.commands import airflow_commands, all_commands, clear_failed, dbt_commands, estimate
from runlink.answers.backfill.model import Backfill, Days, Spoiled
from runlink.answers.backfill.origins import Origin, origins, still_failed
from runlink.answers.backfill.reruns import build_steps, check_steps, checkings, in_order, scratch_writes
from runlink.answers.incidents import find_case
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.times import as_asked, now
from runlink.core.wording import some
from runlink.lineage.audience import described
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.quality.incidents.model import Incident
from runlink.quality.status import version_statuses
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.faults import Fault, Taint, as_of
from runlink.quality.taint.kept_rows import ByDay
from runlink.quality.taint.spread import Spread
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, TICK, Window

_EXAMINED_VERSIONS = 50
_MAX_VERSIONS = 50_000
"""In all. Past that, each table's newest are listed."""


def backfill(
    history: History,
    dataset: str,
    since: datetime | None = None,
    until: datetime | None = None,
    at: datetime | None = None,
) -> Backfill:
    """Take the dataset as wrong from `since`, until it passed its checks again or until `until`.

    With no `since`, `dataset` is an incident's ID, or a dataset that an incident reached.
    """
    if since is None:
        if until:
            raise RunlinkError("--until needs --since.")
        when = as_asked(at) if at else now()
        return incident_plan(history, find_case(history, dataset, when, or_dataset=True).incident, when)
    name, since, latest = history.resolve(dataset), as_asked(since), as_asked(at) if at else NEVER
    if until and as_asked(until) <= since:
        raise RunlinkError("--until must be later than --since.")
    own = history.versions.history(name, since, latest)
    end = as_asked(until) if until else _mended(history, own, at)
    # Later versions that keep old rows hold the wrong ones too.
    last = next((write for write in own if write.at < end), None) if until else None
    if last and any(write.keeps_rows for write in own):
        whole = history.versions.replaced([(name, last.at)], "whole")[name, last.at]
        end = max(end, whole) if whole > history.versions.replaced([(name, last.at)])[name, last.at] else end
    damage = Damage(history, latest, latest)
    taints = Spread(history, damage.virtual, damage.kept, latest).of([Fault(name, None, since, end)])
    plan = _plan(history, damage, taints, Window(name, since, end), latest)
    if until is None and end == NEVER:  # Nothing shows which of its versions are wrong.
        known = Damage(history, latest, latest, {it.dataset for it in taints})
        wrong = {str(it.dataset) for it in taints if known.is_wrong(it.dataset, latest)}
        for version in plan.versions:
            version.is_still_wrong &= version.dataset in wrong
        # Only a hint: that failure may have had another cause, and a plan that ended there would leave wrong data.
        failed = history.versions.observations(_windows(taints, latest), "failed").values()
        last_failure = max((it.at for found in failed for it in found), default=NEVER)
        plan.clear_since = min((write.at for write in own if write.at > last_failure), default=None)
    return plan


def incident_plan(history: History, incident: Incident, at: datetime) -> Backfill:
    period = Window(incident.cause, incident.began, incident.fault.until if incident.fault else incident.ended)
    failed = [incident.attempt] if incident.attempt and incident.symptoms else []
    return _plan(history, Damage(history, at, at), incident.taints, period, at, failed)


def _plan(
    history: History, damage: Damage, taints: list[Taint], period: Window, at: datetime, failed: Iterable[Write] = ()
) -> Backfill:
    name, since, end = period
    versions = _versions(history, taints, at)
    writes = sorted({it for found in versions.values() for it in found}, key=lambda it: (it.at, it.dataset, it.run_id))
    current = set(history.versions.last(Window(it.dataset, until=at) for it in writes).values())
    wrong = {it.dataset for it, found in versions.items() if it.covers(at) or found[0] in current}
    stopped = _unfinished(history, {name, *(it.dataset for it in taints if not it.parent)}, since, at)
    unfinished = list(dict.fromkeys([*stopped, *failed, *_views_that_measure(history, damage, taints, at)]))
    days = damage.kept.days({it: found[0].at for it, found in versions.items()})
    incomplete = {it.dataset for it in stopped if it.state in ("partial", "emptied")}
    to_redo = _days_to_redo(wrong | incomplete, taints, days, at)

    checked = checkings(history, _windows(taints, at))
    unfinished += scratch_writes(history, writes)
    places = origins(history, {it.run_id for it in writes + unfinished} | {it.run.run_id for it in checked})
    builds = list(build_steps(history, writes, unfinished, to_redo, places, at))
    steps = in_order(damage.virtual, [*builds, *check_steps(history, checked, builds, places, at)])
    clearing = clear_failed(still_failed(history, places.values()))
    nodes = [it.build for it in steps if it.build]

    last = {write.dataset: write for write in writes}
    shown = profiles(history, {taint.dataset for taint in taints if not taint.write} - {name})
    built = {table for it in builds for table in it.datasets}
    fixed_rows = {table for it in builds if it.runs[-1].rebuild == "never" for table in it.datasets}
    return Backfill(
        dataset=str(name),
        since=since,
        until=None if end == NEVER else end,
        versions=[
            _spoiled(it, places.get(it.run_id), it in current, it == last[it.dataset] and it.dataset in wrong)
            for it in writes
        ],
        jobs=[it.described() for it in steps],
        estimated_seconds=estimate(steps),
        airflow=[*airflow_commands(steps), *clearing],
        dbt={
            project: " && ".join(dbt_commands(it for it in nodes if it.project == project))
            for project in dict.fromkeys(it.project for it in nodes)
        },
        consumers=[it for it in (described(key, shown[key]) for key in sorted(shown)) if it.is_consumer],
        commands=[*all_commands(steps), *clearing],
        cannot_rebuild=sorted(map(str, fixed_rows & to_redo.keys())),
        days=list(_by_table(days)),
        advice=list(_advice(history, damage, name, taints, built, at)) if end == NEVER else [],
    )


def _windows(taints: list[Taint], at: datetime) -> list[Window]:
    return [Window(it.dataset, it.since, min(at, it.until - TICK)) for it in taints]


def _advice(
    history: History, damage: Damage, cause: Dataset, taints: list[Taint], built: set[Dataset], at: datetime
) -> Iterator[str]:
    """No run mends a view or a source, so a plan made of those alone would seem to say that all is well."""
    name, views = history.names.short(cause), damage.virtual.views({it.dataset for it in taints})
    if cause in views and not any(it.fault.unusual for it in taints):  # Figures have shown that its inputs are right.
        yield f"{name} is a view, so building it again helps only if its SQL was wrong. If not, fix what it reads."
    elif taints and not history.versions.history(cause, at=at, limit=1, attempts=True):
        yield f"No recorded run writes {name}. Correct it where it is loaded."
    if showing := sorted(map(history.names.short, views - built - {cause})):
        yield f"These views hold no data, and need no rebuild: {some(showing)}."


def _versions(history: History, taints: list[Taint], at: datetime) -> dict[Taint, list[Write]]:
    """Those that took in wrong data, newest first, for each taint that has any."""
    windows = {
        it: Window(it.dataset, it.since, it.last.at if it.last else min(at, it.until - TICK))
        for it in taints
        if it.last or not it.parent
    }
    found = history.versions.writes(windows.values(), max(2, _MAX_VERSIONS // max(1, len(windows))))

    def took_it_in(write: Write, taint: Taint) -> bool:
        is_other_part = taint.parts and not taint.covers(write.at, history.partitions.written(write))
        return not is_other_part and (not taint.last or write.job == taint.last.job)

    return {it: own for it in windows if (own := [write for write in found[windows[it]] if took_it_in(write, it)])}


def _unfinished(history: History, causes: set[Dataset], since: datetime, at: datetime) -> list[Write]:
    """Runs here or downstream that failed, were skipped or left no rows, with no version since."""
    below = history.versions.ever_reached(causes, "from") | causes
    attempts = history.versions.last((Window(it, since, at) for it in sorted(below)), "attempts").values()
    stopped = [it for it in attempts if it and it.state in ("failed", "partial", "skipped", "emptied")]
    rebuilt = history.versions.replaced((it.dataset, it.at) for it in stopped)
    return [it for it in stopped if as_of(at, rebuilt[it.dataset, it.at]) == NEVER]


def _views_that_measure(history: History, damage: Damage, taints: list[Taint], at: datetime) -> list[Write]:
    """A source is measured when a model that reads it is built, so only that can show that it is right again."""
    lasting = ((it, it.fault.stretch) for it in taints if not it.parent and it.covers(at))
    sources = (it for it, stretch in lasting if stretch and not (it.write and it.write.run_id == stretch.run_id))
    views = damage.virtual.views({child.dataset for it in sources for child in it.children})
    return list(filter(None, history.versions.last(Window(name, until=at) for name in sorted(views)).values()))


def _days_to_redo(
    wrong: set[Dataset], taints: list[Taint], days: dict[Taint, ByDay], at: datetime
) -> dict[Dataset, set[date] | None]:
    """Only failed batches, and figures that show the fault, can also show that building some days again was enough."""
    found: dict[Dataset, set[date] | None] = {name: set() for name in wrong}
    for taint in (it for it in taints if it.covers(at)):
        if not taint.parent and taint.fault.missing:
            own = [time.date() for start, end in taint.fault.missing for time in (start, end - TICK)]
        else:
            own = days[taint].wrong if taint.fault.unusual and taint in days and not days[taint].and_earlier else []
        if (known := found.get(taint.dataset)) is not None:
            found[taint.dataset] = known.union(own) if own else None
    return found


def _by_table(days: dict[Taint, ByDay]) -> Iterator[Days]:
    tables: dict[Dataset, list[ByDay]] = {}
    for taint, found in days.items():
        tables.setdefault(taint.dataset, []).append(found)
    for name, own in tables.items():
        wrong, right = {day for it in own for day in it.wrong}, {day for it in own for day in it.right_again}
        if wrong or right:
            yield Days(str(name), sorted(wrong), sorted(right - wrong), any(it.and_earlier for it in own))


def _mended(history: History, newest_first: list[Write], at: datetime | None) -> datetime:
    """The first version that passed its checks after the last that was known to be wrong."""
    if not newest_first:
        return NEVER
    oldest = newest_first[-1]
    damage = Damage(history, oldest.at, as_asked(at) if at else NEVER, [oldest.dataset])
    right = list(takewhile(lambda write: not damage.is_wrong(write.dataset, write.at), newest_first))
    judged = version_statuses(history, right[-_EXAMINED_VERSIONS:] if right != newest_first else [], at)
    proven = (write.at for write, status in judged.items() if status.checked == "passed" and not status.not_rechecked)
    return min(proven, default=NEVER)


def _spoiled(write: Write, place: Origin | None, is_current: bool, is_still_wrong: bool) -> Spoiled:
    run_id, job, date = (write.run_id, write.job.name, place.logical_date) if place else (None, None, None)
    return Spoiled(str(write.dataset), run_id, job, write.at, date, is_current, is_still_wrong)
