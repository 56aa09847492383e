"""The versions that bad data reached, and the jobs to run again in order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from itertools import takewhile
from statistics import median

import msgspec

from runlink.answers.backfill.checkers import Checking, checkings, to_repeat
from runlink.answers.backfill.commands import Origin, airflow_commands, dbt_command, origins
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.times import as_asked
from runlink.lineage.audience import Affected, described
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.quality.status import version_statuses
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.faults import Fault
from runlink.quality.taint.spread import TaintedVersion, spread
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.keys import Job
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, TICK, Window

_TIMED_RUNS = 15
_EXAMINED_VERSIONS = 50


class Spoiled(msgspec.Struct):
    dataset: str
    """NAMESPACE#NAME."""
    run_id: str | None
    """None for a run that the viewer may not read."""
    job: str | None
    at: datetime
    logical_date: datetime | None
    is_current: bool
    is_still_wrong: bool = False
    """Whether it is current and known to be wrong: by a check, or because the period has an end."""


class Rerun(msgspec.Struct):
    namespace: str
    job: str
    datasets: list[str]
    runs: int
    logical_dates: list[datetime]
    estimated_seconds: float
    """Its usual duration, times its runs."""
    airflow: list[str]
    dbt: str | None
    only_checks: bool = False
    """Whether it checks its datasets, and builds none."""


class Backfill(msgspec.Struct):
    dataset: str
    since: datetime
    until: datetime | None
    """When the dataset was right again; None if nothing shows that it is."""
    versions: list[Spoiled]
    """The dataset's own, and all built from them, oldest first."""
    jobs: list[Rerun]
    """Each after those that it reads from or checks."""
    estimated_seconds: float
    """With one run at a time."""
    airflow: list[str]
    """The commands of all the jobs, in order and each once."""
    dbt: dict[str, str]
    """One command for each dbt project."""
    consumers: list[Affected]
    """The dashboards that showed the data. They need no run."""
    clear_since: datetime | None = None
    """With no `until`, a candidate for it: the dataset's first version after the last check that failed downstream."""


def backfill(
    history: History, dataset: str, since: datetime, until: datetime | None = None, at: datetime | None = None
) -> Backfill:
    """Take the dataset as wrong from `since`, until it passed its checks again or until `until`."""
    name, since, latest = history.resolve(dataset), as_asked(since), as_asked(at) if at else NEVER
    if until and as_asked(until) <= since:
        raise RunlinkError("--until must be later than --since.")
    own = history.versions.history(name, since, latest)
    end = as_asked(until) if until else _mended(history, own, at)
    mirrors = VirtualDatasets(history, latest)
    stains = spread(history, mirrors, [Fault(name, None, since, end)], latest)
    spoiled = {*(write for write in own if write.at < end), *(stain.write for stain in stains if stain.write)}
    writes = sorted(spoiled, key=lambda write: (write.at, write.dataset, write.run_id))
    redone = sorted([*writes, *_scratch_writes(history, writes)], key=lambda write: write.at)
    places = origins(history, {write.run_id for write in redone})
    by_job: dict[Job, list[Write]] = {}
    for write in (write for write in redone if write.run_id in places):
        by_job.setdefault(write.job, []).append(write)

    past = history.versions.writes((Window(it[0].dataset, until=latest) for it in by_job.values()), _TIMED_RUNS)
    checked = checkings(history, _exposures(history, writes, stains, latest))
    checkers, check_places = to_repeat(history, checked, by_job, places.values())
    order = list(_in_order(_needs(history, mirrors, by_job, checkers)))
    jobs = [
        _recheck(job, checkers[job], check_places)
        if job in checkers
        else _rerun(by_job[job], past[Window(by_job[job][0].dataset, until=latest)], places)
        for job in order
    ]
    current = spoiled.intersection(history.versions.last(Window(it.dataset, until=latest) for it in writes).values())
    wrong = current if end != NEVER else _known_wrong(history, current, latest)
    shown = profiles(history, {stain.dataset for stain in stains if not stain.write} - {name})
    return Backfill(
        str(name),
        since,
        None if end == NEVER else end,
        [_spoiled(write, places.get(write.run_id), write in current, write in wrong) for write in writes],
        jobs,
        round(sum(job.estimated_seconds for job in jobs), 1),
        list(dict.fromkeys(command for job in jobs for command in job.airflow)),
        _dbt_commands(places[by_job[job][-1].run_id] for job in order if job in by_job),
        [it for it in (described(key, shown[key]) for key in sorted(shown)) if it.is_consumer],
        _clear_since(own, checked) if end == NEVER else None,
    )


def _scratch_writes(history: History, writes: list[Write]) -> list[Write]:
    """A run that wrote a scratch table counts as an earlier writer of what was made from it."""
    details = history.runs.details((write.run_id for write in writes), ())
    runs = history.runs.get(step for detail in details.values() for step in detail.steps)
    steps = (
        (write, runs.get(key)) for write in writes if write.run_id in details for key in details[write.run_id].steps
    )
    return [
        write._replace(run_id=run.run_id, job=Job(run.namespace, run.job), started_at=run.started_at, at=run.ended_at)
        for write, run in steps
        if run and run.ended_at
    ]


def _exposures(history: History, writes: list[Write], stains: list[TaintedVersion], at: datetime) -> list[Window]:
    """When a check would have seen the wrong data: while each version stood, or a view or a source showed it."""
    ends = history.versions.replaced((write.dataset, write.at) for write in writes)
    spans = [(name, since, until) for (name, since), until in ends.items()]
    spans += [(stain.dataset, stain.since, stain.until) for stain in stains if not stain.write]
    return [Window(name, since, min(at, until - TICK)) for name, since, until in spans]


def _known_wrong(history: History, current: set[Write], at: datetime) -> set[Write]:
    damage = Damage(history, at, at, {write.dataset for write in current})
    return {write for write in current if damage.covering(write.dataset, min(at, NEVER - TICK))}


def _clear_since(own: list[Write], checked: list[Checking]) -> datetime | None:
    """Only a hint: that failure may have had another cause, and a plan that ended there would leave wrong data."""
    last_failure = max((it.at for it in checked if it.failed), default=NEVER)
    return min((write.at for write in own if write.at > last_failure), default=None)


def _dbt_commands(places: Iterable[Origin]) -> dict[str, str]:
    selectors: dict[str, list[str]] = {}
    for place in places:
        if place.selector:
            selectors.setdefault(place.project or "", []).append(place.selector)
    return {project: command for project, chosen in selectors.items() if (command := dbt_command(chosen))}


def _mended(history: History, newest_first: list[Write], at: datetime | None) -> datetime:
    """The first version that passed its checks after the last that was known to be wrong."""
    if not newest_first:
        return NEVER
    oldest = newest_first[-1]
    damage = Damage(history, oldest.at, as_asked(at) if at else NEVER, [oldest.dataset])
    right = list(takewhile(lambda write: not damage.covering(write.dataset, write.at), newest_first))
    judged = version_statuses(history, right[-_EXAMINED_VERSIONS:] if right != newest_first else [], at)
    proven = (write.at for write, status in judged.items() if status.checked == "passed" and not status.not_rechecked)
    return min(proven, default=NEVER)


def _needs(
    history: History,
    mirrors: VirtualDatasets,
    by_job: Mapping[Job, list[Write]],
    checkers: Mapping[Job, list[Checking]],
) -> dict[Job, set[Job]]:
    inputs = history.versions.inputs(write for writes in by_job.values() for write in writes)
    writers: dict[Dataset, set[Job]] = {}
    for write in inputs:
        writers.setdefault(write.dataset, set()).add(write.job)
    read = {job: {name for write in writes for name in inputs[write]} for job, writes in by_job.items()}
    read |= {job: {it.dataset for it in found} for job, found in checkers.items()}
    behind = mirrors.behind(set[Dataset]().union(*read.values()))
    return {
        job: {writer for name in read[job] for table in behind[name] for writer in writers.get(table, ())} - {job}
        for job in sorted(read, key=lambda job: (by_job.get(job) or checkers[job])[0].at)
    }


def _in_order(needs: dict[Job, set[Job]]) -> Iterator[Job]:
    """`needs` has the jobs in the order in which they first ran, which settles ties and breaks loops."""
    place = {job: n for n, job in enumerate(needs)}
    while True:
        sorter = TopologicalSorter({job: sorted(needed) for job, needed in needs.items()})
        try:
            sorter.prepare()
            break
        except CycleError as error:
            first = min(error.args[1], key=place.__getitem__)
            needs[first] -= set(error.args[1])
    while ready := sorted(sorter.get_ready(), key=place.__getitem__):
        yield from ready
        sorter.done(*ready)


def _rerun(writes: list[Write], recent: list[Write], places: Mapping[str, Origin]) -> Rerun:
    job = writes[0].job
    runs = {write.run_id: places[write.run_id] for write in writes}
    timed = [write for write in recent if write.job == job] or writes
    seconds = median(max(0.0, (write.at - write.started_at).total_seconds()) for write in timed)
    dbt = dbt_command(filter(None, [places[writes[-1].run_id].selector]))
    return _step(job, (write.dataset for write in writes), runs.values(), seconds, dbt, only_checks=False)


def _recheck(job: Job, found: list[Checking], places: Mapping[str, Origin]) -> Rerun:
    runs = {it.run.run_id: places[it.run.run_id] for it in found}
    seconds = median(max(0.0, ((it.run.ended_at or it.at) - it.run.started_at).total_seconds()) for it in found)
    return _step(job, (it.dataset for it in found), runs.values(), seconds, None, only_checks=True)


def _step(
    job: Job,
    datasets: Iterable[Dataset],
    runs: Collection[Origin],
    seconds: float,
    dbt: str | None,
    *,
    only_checks: bool,
) -> Rerun:
    return Rerun(
        *job,
        datasets=sorted(set(map(str, datasets))),
        runs=len(runs),
        logical_dates=sorted({place.logical_date for place in runs if place.logical_date}),
        estimated_seconds=round(seconds * len(runs), 1),
        airflow=airflow_commands(runs),
        dbt=dbt,
        only_checks=only_checks,
    )


def _spoiled(write: Write, place: Origin | None, is_current: bool, is_still_wrong: bool) -> Spoiled:
    run_id, job, date = (write.run_id, write.job.name, place.logical_date) if place else (None, None, None)
    return Spoiled(str(write.dataset), run_id, job, write.at, date, is_current, is_still_wrong)
