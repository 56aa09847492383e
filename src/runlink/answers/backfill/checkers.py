"""The runs that checked the data to be rebuilt. Building it again does not repeat them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from runlink.answers.backfill.origins import Origin, origins
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.store.keys import Job
from runlink.store.reads.runs import Run
from runlink.store.reads.windows import Window


class Checking(NamedTuple):
    at: datetime
    dataset: Dataset
    run: Run
    failed: bool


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


def to_repeat(
    history: History, found: list[Checking], builders: Collection[Job], rebuilt: Iterable[Origin]
) -> tuple[dict[Job, list[Checking]], dict[str, Origin]]:
    """Those that the rebuild does not run anyway, as `dbt build` does a model's tests; and where each run came from."""
    places = origins(history, {it.run.run_id for it in found})
    cleared = set(map(_rerun_with, rebuilt)) - {None}
    by_job: dict[Job, list[Checking]] = {}
    for it in found:
        job = Job(it.run.namespace, it.run.job)
        if job not in builders and _rerun_with(places[it.run.run_id]) not in cleared:
            by_job.setdefault(job, []).append(it)
    return by_job, places


def _rerun_with(place: Origin) -> object:
    return (place.dag, place.task) if place.dag else place.project
