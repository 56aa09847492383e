"""Checks that failed, however long ago: those of one dataset, and the runs that they concern."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from runlink.core.checks import Check
from runlink.core.names import Dataset
from runlink.core.reach import reachable
from runlink.core.times import now
from runlink.lineage.history import History
from runlink.quality.status import shown_check
from runlink.store.reads.runs import Run
from runlink.store.reads.windows import Window

_CHECKED_WITHIN = timedelta(days=8)


class Failure(NamedTuple):
    at: datetime
    run: Run | None
    """None if the viewer may not read it."""
    checks: list[Check]


def failures(history: History, dataset: Dataset, limit: int, offset: int) -> tuple[list[Failure], int]:
    """Newest first, and how many there are."""
    window = Window(dataset)
    every = history.versions.observations([window], "failed")[window][::-1]
    listed = every[offset : offset + limit]
    runs = history.runs.get(it.run_id for it in listed)
    return [
        Failure(
            it.at,
            runs.get(it.run_id),
            [shown_check(check, it.run_id in runs) for check in it.checks if check.outcome == "failed"],
        )
        for it in listed
    ], len(every)


def with_failed_checks(history: History, runs: Collection[Run]) -> set[str]:
    """The IDs of those runs in or under which a check failed, or data was written that then failed one."""
    if not runs:
        return set()
    since = min(run.started_at for run in runs)
    until = min(max(run.ended_at or now() for run in runs), now()) + _CHECKED_WITHIN
    last_failures = history.versions.last_failed_checks(until)
    windows = [Window(name, since, until) for name, at in last_failures.items() if at >= since]
    failed = [
        (it.dataset, seen) for it, own in history.versions.observations(windows, "failed").items() for seen in own
    ]
    checked = history.versions.last({Window(name, until=seen.at) for name, seen in failed if not seen.own})
    direct = {seen.run_id for _, seen in failed} | {write.run_id for write in checked.values() if write}
    return with_runs_above(history, direct).intersection(run.run_id for run in runs)


def with_runs_above(history: History, run_ids: set[str]) -> set[str]:
    return reachable(run_ids, lambda level: filter(None, (it.parent_run_id for it in history.runs.get(level).values())))
