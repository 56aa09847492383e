"""Two runs side by side, step by step: outcome, duration, code, figures and checks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from runlink.answers.pages.failed_checks import with_failed_checks
from runlink.answers.pages.run_report import MOST_RUNS, OTHER_RUNS, failures_first
from runlink.answers.pages.trends import measurement_of
from runlink.answers.runs import RunTree, run_tree, runs_under
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.wording import check_name
from runlink.lineage.history import History
from runlink.quality.figures.measurement import WRITTEN
from runlink.quality.figures.sentences import figure_name
from runlink.sql.text import unified_diff
from runlink.store.keys import Job
from runlink.store.reads.facets import text
from runlink.store.reads.runs import Run
from runlink.store.reads.windows import NEVER, TICK, Window

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_Subject = tuple[Dataset, str]
"""A dataset, and the name of one of its figures or checks."""


class RunComparison(NamedTuple):
    """Each pair holds what the earlier run had, then the later. None is what one of them lacks."""

    runs: tuple[RunTree, RunTree]
    steps: dict[str, tuple[RunTree | None, RunTree | None]]
    """The last try of each job under them. Those whose outcomes differ come first."""
    diffs: dict[str, str]
    """Of the SQL, by step."""
    figures: dict[_Subject, tuple[float | None, float | None]]
    checks: dict[_Subject, tuple[str | None, str | None]]
    others: list[Run]
    """The same job's latest, to compare with instead."""
    failed_checks: set[str]
    left_out: int
    """How many jobs under them were not compared."""


def compare_runs(history: History, run_id: str, other_id: str = "", most: int | None = MOST_RUNS) -> RunComparison:
    """With no other, the run of the same job before it. Of more than `most` jobs, those that failed are compared."""
    own = runs_under(history, run_id)
    run = next(iter(own.values()))
    job = [Job(run.namespace, run.job)]
    earlier = history.runs.recent(job, OTHER_RUNS, run.started_at - TICK)
    if not other_id and not earlier:
        raise RunlinkError(f"No earlier run of {run.job} is recorded, so there is nothing to compare it with.")
    sides = runs_under(history, other_id or earlier[0].run_id), own
    every = sides[1] | sides[0]
    failed = with_failed_checks(history, every.values())
    jobs = list(dict.fromkeys(it.job for it in failures_first(every, failed)))
    compared = set(jobs[:most])
    old, new = sorted((run_tree(history, _only(side, compared)) for side in sides), key=lambda it: it.started_at)
    paired = _paired(_steps(old), _steps(new))
    steps = dict(sorted(paired.items(), key=lambda it: len({run and run.outcome for run in it[1]}) == 1))
    both = {name: (one, other) for name, (one, other) in steps.items() if one and other}
    both = {new.job: (old, new)} | both
    facets = history.runs.job_facets((it.run_id for pair in both.values() for it in pair), ["sql"])
    sql = {key: text(it.get("sql"), "query") for key, it in facets.items()}
    diffs = {}
    for name, (one, other) in both.items():
        before, after = sql[one.run_id], sql[other.run_id]
        if before and after and before != after and (diff := unified_diff(before, after)):
            diffs[name] = diff
    others = {it.run_id: it for it in (*history.runs.recent(job, OTHER_RUNS), *earlier, old, new)}
    return RunComparison(
        (old, new),
        steps,
        diffs,
        _paired(_figures(history, old), _figures(history, new)),
        _paired(_checks(old), _checks(new)),
        sorted((it for it in others.values() if it.run_id != run.run_id), key=lambda it: it.started_at, reverse=True),
        failed,
        len(jobs) - len(compared),
    )


def _only(found: dict[str, Run], jobs: set[str]) -> dict[str, Run]:
    kept: dict[str, Run] = {}
    for key, run in found.items():
        if not kept or (run.job in jobs and run.parent_run_id in kept):
            kept[key] = run
    return kept


def _paired(old: Mapping[_Key, _Value], new: Mapping[_Key, _Value]) -> dict[_Key, tuple[_Value | None, _Value | None]]:
    return {key: (old.get(key), new.get(key)) for key in (*new, *old)}


def _steps(top: RunTree) -> dict[str, RunTree]:
    return {it.job + ("" if it.map_index is None else f" [{it.map_index}]"): it for it in top.walk() if it is not top}


def _checks(top: RunTree) -> dict[_Subject, str]:
    checked = (it for run in top.walk() for it in run.checked)
    return {(Dataset(it.namespace, it.name), check_name(one)): one.outcome for it in checked for one in it.checks}


def _figures(history: History, top: RunTree) -> dict[_Subject, float]:
    """Of whole tables."""
    runs = {run.run_id: run for run in top.walk()}
    written = {Dataset(it.namespace, it.name): it.row_count for run in runs.values() for it in run.outputs}
    read = (Dataset(it.namespace, it.name) for run in runs.values() for it in run.inputs)
    start, end = min(it.started_at for it in runs.values()), max(it.ended_at or NEVER for it in runs.values())
    windows = [Window(name, start, end) for name in dict.fromkeys([*written, *read])]
    found = {(name, WRITTEN.measure): float(rows) for name, rows in written.items() if rows is not None}
    for window, observations in history.versions.observations(windows, "metrics").items():
        for seen in (measurement_of(it.metrics) for it in observations if it.run_id in runs):
            found |= {(window.dataset, figure_name(it, seen)): n for it, n in seen.totals.items() if not it.category}
    return found
