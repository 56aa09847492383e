"""Where a run came from: its Airflow task and date, and its dbt node."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

from runlink.core.errors import RunlinkError
from runlink.core.reach import nearest_first
from runlink.core.times import parse_time
from runlink.lineage.history import History
from runlink.store.reads.listings import Listings
from runlink.store.reads.search import jobs_named

_MAX_DAG_RUNS = 2000
_MAX_JOBS = 100_000
# Where each fact stands in a run's facets: Runlink's own, then the official provider's, then the standard one.
_PLACES: dict[str, list[tuple[str, ...]]] = {
    "dag": [("runlink_airflow", "dagId"), ("airflow", "dag", "dag_id")],
    "run": [("runlink_airflow", "dagRunId"), ("airflow", "dagRun", "run_id")],
    "task": [("runlink_airflow", "taskId"), ("airflow", "task", "task_id")],
    "date": [("runlink_airflow", "logicalDate"), ("airflow", "dagRun", "logical_date")],
    "nominal": [("nominalTime", "nominalStartTime")],
    "bundle_version": [("airflow", "taskInstance", "dag_bundle_version")],
    "pinned": [("runlink_airflow", "bundleIsVersioned")],
    "retries": [("runlink_airflow", "retriesOnFailure")],
    "project": [("runlink_dbt", "project")],
    "rebuild": [("runlink_dbt", "rebuild")],
    "rebuild_from": [("runlink_dbt", "rebuildFrom")],
    "selector": [("runlink_dbt", "selector")],
}
_FACETS = {path[0] for paths in _PLACES.values() for path in paths}


class Origin(NamedTuple):
    dag: str | None
    task: str | None
    logical_date: datetime | None
    project: str | None
    selector: str | None
    dag_run: str | None
    is_pinned: bool
    """Whether it ran at a known version of its DAG, to which Airflow may keep when it is cleared."""
    has_lookalike: bool
    """Whether another task of its DAG holds its task's ID, as `reload` holds `load`."""
    rebuild: str | None
    """How dbt replaces the old rows of a table that keeps them: `full_refresh`, `batches` or `never`."""
    rebuild_from: datetime | None
    """The first batch of a microbatch model that forbids a full refresh."""
    task_failed: bool
    dag_failed: bool
    awaits_retry: bool
    """Whether Airflow will try its task again, should it fail."""
    started_at: datetime
    task_seconds: float | None
    """How long its task took."""

    @property
    def period(self) -> object:
        """Which run of which DAG."""
        return self.dag, self.logical_date or self.dag_run

    @property
    def runner(self) -> object:
        """What is run to repeat it."""
        return (self.dag, self.task) if self.dag else self.project


def origins(history: History, run_ids: Collection[str]) -> dict[str, Origin]:
    """A dbt node takes its task and its date from the runs above it. Runs that the viewer may not read are left out."""
    runs = level = history.runs.get(run_ids)
    while level := history.runs.get({run.parent_run_id for run in level.values() if run.parent_run_id} - runs.keys()):
        runs = runs | level
    facts, tasks_of = _facts(history, runs), cache(partial(_tasks_of, history))
    for run, known in ((runs[key], it) for key, it in facts.items() if "dag" in it):
        known["task_run" if "task" in known else "dag_run"] = run
        known |= {"bundle_version": run.git_sha} if run.git_sha else {}
    found = {}
    for run_id in runs.keys() & run_ids:
        line = nearest_first([run_id], lambda it: (key for key in [runs[it].parent_run_id] if key and key in runs))
        get = ChainMap(*map(facts.__getitem__, line)).get
        dag, task, task_run, dag_run = map(get, ("dag", "task", "task_run", "dag_run"))
        # Where a producer does not say, any known commit may be that of a versioned bundle.
        is_pinned = bool(get("pinned", get("bundle_version")))
        others = tasks_of(dag) - {task} if dag and task and not is_pinned else set()
        task_failed = bool(task_run and task_run.outcome == "failed")
        took = task_run and task_run.ended_at and task_run.ended_at - task_run.started_at
        found[run_id] = Origin(
            dag,
            task,
            # An Airflow run with no logical date still has a nominal time, by which Airflow cannot find it.
            _time(get("date" if dag else "nominal")),
            project=get("project"),
            selector=get("selector"),
            dag_run=get("run"),
            is_pinned=is_pinned,
            has_lookalike=any(str(task) in it for it in others),
            rebuild=get("rebuild"),
            rebuild_from=_time(get("rebuild_from")),
            task_failed=task_failed,
            dag_failed=task_failed or bool(dag_run and dag_run.outcome == "failed"),
            awaits_retry=bool(get("retries") and dag_run and dag_run.outcome == "running"),
            started_at=runs[run_id].started_at,
            task_seconds=took.total_seconds() if took else None,
        )
    return found


def still_failed(history: History, places: Iterable[Origin]) -> list[Origin]:
    """Those whose DAG run failed, and has not succeeded since. A DAG run that is cleared is recorded as a new run."""
    failed = [it for it in places if it.dag and it.dag_failed]
    jobs = [job for dag in {it.dag or "" for it in failed} for job in history.runs.jobs_named(dag) if job.name == dag]
    runs = history.runs.recent(jobs, _MAX_DAG_RUNS) if jobs else []
    facts = _facts(history, (run.run_id for run in runs))
    outcomes = {(run.job, facts[run.run_id].get("run")): run.outcome for run in reversed(runs)}
    return [it for it in failed if outcomes.get((it.dag or "", it.dag_run)) != "succeeded"]


def _tasks_of(history: History, dag: str) -> set[str]:
    """Jobs under a task, such as a tracked block, are named like tasks, so each job's last run has to say."""
    named = jobs_named(history.connection, [f"{dag}.".lower()], _MAX_JOBS)
    last = Listings(history.connection).newest_runs(job for job in named if job.name.startswith(f"{dag}."))
    return {known["task"] for known in _facts(history, last.values()).values() if "task" in known}


def _facts(history: History, run_ids: Iterable[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for run_id, facets in history.runs.run_facets(run_ids, _FACETS).items():
        known = found[run_id] = {}
        for name, path in ((name, path) for name, paths in _PLACES.items() for path in paths):
            value: object = facets
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            if isinstance(value, bool if name in ("pinned", "retries") else str) and value != "":
                known.setdefault(name, value)
    return found


def _time(text: str | None) -> datetime | None:
    with suppress(RunlinkError):
        return parse_time(text or "")
    return None
