"""Which runs replace some wrong versions, which check them again, and in what order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from statistics import median
from typing import NamedTuple

from runlink.answers.backfill.commands import FULL_REFRESH, Build, Step, batch_flags
from runlink.answers.backfill.origins import Origin, origins
from runlink.core.names import Dataset
from runlink.core.reach import nearest_first, parents_first
from runlink.core.times import now
from runlink.lineage.history import History
from runlink.quality.status import statuses
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.keys import Job
from runlink.store.reads.runs import Run
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import DAWN, Window

_TIMED_RUNS = 15
_LATER_RUNS = 1000


class Checking(NamedTuple):
    at: datetime
    dataset: Dataset
    run: Run
    failed: bool


def build_steps(
    history: History,
    wrong: list[Write],
    unfinished: list[Write],
    to_redo: Mapping[Dataset, set[date] | None],
    places: Mapping[str, Origin],
    at: datetime,
) -> Iterator[Step]:
    """`to_redo` has the tables that are wrong now, with the days to build again where those are known.

    dbt builds a table whole, so it runs once, and only if the table is still wrong. Any other job may have written
    one period in each run, so each of its runs is repeated.
    """
    repeated, keeping = _repeated(history, wrong, places, at), {it.dataset for it in wrong if it.keeps_rows}
    pending = to_redo.keys() | {it.dataset for it in unfinished}
    by_job: dict[Job, list[Write]] = {}
    for write in sorted([*wrong, *unfinished], key=lambda it: it.at):
        if (place := places.get(write.run_id)) and write not in repeated:
            if not place.selector:
                by_job.setdefault(write.job, []).append(write)
            elif write.dataset in pending:
                by_job[write.job] = [write]
    past = history.versions.writes((Window(it[0].dataset, until=at) for it in by_job.values()), _TIMED_RUNS)
    inputs = history.versions.inputs(it for writes in by_job.values() for it in writes)
    for job, writes in by_job.items():
        name, place = writes[-1].dataset, places[writes[-1].run_id]
        flags: tuple[str, ...] | None = () if place.rebuild else None
        if name in to_redo and (name in keeping or place.rebuild):
            flags = _replacing_old_rows(place, to_redo[name])
        timed = [it for it in past[Window(writes[0].dataset, until=at)] if it.job == job] or writes
        yield Step(
            job,
            datasets={it.dataset for it in writes},
            reads={source for it in writes for source in inputs[it]},
            runs=[places[run_id] for run_id in dict.fromkeys(it.run_id for it in writes)],
            first_at=writes[0].at,
            seconds=median(max(0.0, (it.at - it.started_at).total_seconds()) for it in timed),
            build=Build(place.project or "", place.selector, flags) if place.selector else None,
        )


def _replacing_old_rows(place: Origin, days: set[date] | None) -> tuple[str, ...]:
    if place.rebuild == "batches" and days:
        return batch_flags(days)
    if place.rebuild == "batches" and place.rebuild_from:  # It would ignore --full-refresh.
        return batch_flags([place.rebuild_from.date(), now().date()])
    return () if place.rebuild == "never" else FULL_REFRESH


def _repeated(history: History, wrong: list[Write], places: Mapping[str, Origin], at: datetime) -> set[Write]:
    """Those whose job has since run again for the same DAG run, and made a version that is not wrong."""
    dated = [it for it in wrong if (place := places.get(it.run_id)) and place.dag and not place.selector]
    windows = {it.dataset: Window(it.dataset, it.at, at) for it in reversed(dated)}
    later = {it for found in history.versions.writes(windows.values(), _LATER_RUNS).values() for it in found}
    known = {**places, **origins(history, {it.run_id for it in later})}

    def period(write: Write) -> object:
        place = known.get(write.run_id)
        return write.dataset, write.job, place and place.period

    newest = {period(it): it for it in sorted(later, key=lambda it: it.at)}
    right = later.difference(wrong)
    return {it for it in dated if newest.get(period(it)) in right}


def scratch_writes(history: History, writes: list[Write]) -> Iterator[Write]:
    """A run that wrote a scratch table counts as an earlier writer of what was made from it."""
    steps = {run_id: it.steps for run_id, it in history.runs.details((it.run_id for it in writes), ()).items()}
    runs = history.runs.get(run_id for found in steps.values() for run_id in found)
    for write in writes:
        for run in map(runs.get, steps.get(write.run_id, ())):
            if run and run.ended_at:
                job = Job(run.namespace, run.job)
                yield write._replace(run_id=run.run_id, job=job, started_at=run.started_at, at=run.ended_at)


def checkings(history: History, windows: Iterable[Window]) -> list[Checking]:
    """Oldest first: each that failed, and each job's last in each window, since a monitor may have run for weeks."""
    found = history.versions.observations(windows, "checks")
    runs = history.runs.get(seen.run_id for observations in found.values() for seen in observations)
    kept = {}
    for window, observations in found.items():
        for seen in (seen for seen in observations if seen.run_id in runs):
            run, failed = runs[seen.run_id], any(check.outcome == "failed" for check in seen.checks)
            kept[window, run.namespace, run.job, failed and run.run_id] = Checking(seen.at, window.dataset, run, failed)
    return sorted(kept.values(), key=lambda it: (it.at, it.dataset, it.run.run_id))


def check_steps(
    history: History, checked: list[Checking], builds: list[Step], places: Mapping[str, Origin], at: datetime
) -> Iterator[Step]:
    """Those that the builds do not run anyway, as `dbt build` does a model's tests."""
    of_sources = {key for key, place in places.items() if (place.selector or "").startswith("source:")}
    failed = {it.dataset for it in checked if it.failed and (not builds or it.run.run_id in of_sources)}
    owed = {name for name, it in statuses(history, failed, at).items() if it.not_rechecked or it.checked == "failed"}
    builders, rerun = {it.job for it in builds}, {place.runner for it in builds for place in it.runs} - {None}
    by_job: dict[Job, list[Checking]] = {}
    for it in checked:
        by_job.setdefault(Job(it.run.namespace, it.run.job), []).append(it)
    for job, found in by_job.items():
        build, tests = None, [it for it in found if it.failed and it.dataset in owed and it.run.run_id in of_sources]
        if tests:  # Building the models below a source does not run its tests, which have to pass first.
            found, place = tests[-1:], places[tests[-1].run.run_id]
            build = Build(place.project or "", place.selector or "", None)
        else:
            found = [it for it in found if places[it.run.run_id].runner not in rerun]
        names = {it.dataset for it in found}
        # With nothing to build, only a check that has yet to pass is worth running.
        if names and job not in builders and (builds or names & owed):
            runs = [places[run_id] for run_id in dict.fromkeys(it.run.run_id for it in found)]
            seconds = median(max(0.0, ((it.run.ended_at or it.at) - it.run.started_at).total_seconds()) for it in found)
            yield Step(job, names, names, runs, DAWN if build else found[0].at, seconds, build, only_checks=True)


def in_order(virtual: VirtualDatasets, steps: list[Step]) -> list[Step]:
    """Each after those that it reads from or checks. The order in which they first ran settles ties and loops."""
    steps = sorted(steps, key=lambda it: it.first_at)
    writers: dict[Dataset, list[int]] = {}
    for n, name in ((n, name) for n, it in enumerate(steps) if not it.only_checks for name in it.datasets):
        writers.setdefault(name, []).append(n)
    behind = virtual.behind(name for it in steps for name in it.reads)
    needs = [{n for name in it.reads for table in behind[name] for n in writers.get(table, ())} for it in steps]

    def before(n: int) -> list[int]:
        found = (it for it in needs[n] if it < n or n not in nearest_first([it], needs.__getitem__))
        return sorted(found, reverse=True)

    return [steps[n] for n in parents_first(range(len(steps)), before)]
