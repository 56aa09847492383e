"""Where a run came from, and the shell commands that run it again."""

from __future__ import annotations

import json
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple
from urllib.parse import quote

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.times import parse_time
from runlink.lineage.history import History
from runlink.store.reads.listings import Listings
from runlink.store.reads.search import jobs_named

_MAX_ANCESTORS = 10
_MAX_JOBS = 100_000
# Where each fact stands in a run's facets: Runlink's own, then the official provider's, then the standard one.
_PLACES: dict[str, list[tuple[str, ...]]] = {
    "dag": [("runlink_airflow", "dagId"), ("airflow", "dag", "dag_id")],
    "run": [("runlink_airflow", "dagRunId"), ("airflow", "dagRun", "run_id")],
    "task": [("runlink_airflow", "taskId"), ("airflow", "task", "task_id")],
    "date": [("runlink_airflow", "logicalDate"), ("airflow", "dagRun", "logical_date")],
    "nominal": [("nominalTime", "nominalStartTime")],
    "bundle_version": [("airflow", "taskInstance", "dag_bundle_version")],
    "project": [("runlink_dbt", "project")],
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


def origins(history: History, run_ids: Collection[str]) -> dict[str, Origin]:
    """A dbt node takes its task and its date from the runs above it. Runs that the viewer may not read are left out."""
    runs = level = history.runs.get(run_ids)
    for _ in range(_MAX_ANCESTORS):
        level = history.runs.get({run.parent_run_id for run in level.values() if run.parent_run_id} - runs.keys())
        runs = runs | level
    facts = {run_id: dict(_facts(facets)) for run_id, facets in history.runs.run_facets(runs, _FACETS).items()}
    for run_id, known in facts.items():
        if "dag" in known and (sha := runs[run_id].git_sha):
            known["bundle_version"] = sha
    tasks_of = cache(partial(_tasks_of, history))
    found = {}
    for run_id in runs.keys() & run_ids:
        known, above = facts[run_id], runs[run_id].parent_run_id
        for _ in range(_MAX_ANCESTORS):
            if above in runs:
                known, above = facts[above] | known, runs[above].parent_run_id
        # An Airflow run with no logical date still has a nominal time, by which Airflow cannot find it.
        date = _time(known.get("date" if "dag" in known else "nominal"))
        dag, task, project, selector, dag_run = map(known.get, ("dag", "task", "project", "selector", "run"))
        is_pinned = "bundle_version" in known
        has_lookalike = bool(dag and task and not is_pinned and any(it != task and task in it for it in tasks_of(dag)))
        found[run_id] = Origin(dag, task, date, project, selector, dag_run, is_pinned, has_lookalike)
    return found


def _tasks_of(history: History, dag: str) -> set[str]:
    """Jobs under a task, such as a tracked block, are named like tasks, so each job's last run has to say."""
    named = jobs_named(history.connection, [f"{dag}.".lower()], _MAX_JOBS)
    last = Listings(history.connection).newest_runs(job for job in named if job.name.startswith(f"{dag}."))
    facts = (dict(_facts(facets)) for facets in history.runs.run_facets(last.values(), _FACETS).values())
    return {known["task"] for known in facts if "task" in known}


def airflow_commands(found: Iterable[Origin]) -> list[str]:
    """One for each DAG run: a range of dates would clear every run in between, of which there may be years."""
    ordered = sorted(found, key=lambda it: it.logical_date.isoformat() if it.logical_date else "")
    return list(dict.fromkeys(_clear(it.dag, it) for it in ordered if it.dag and (it.logical_date or it.dag_run)))


def _clear(dag: str, place: Origin) -> str:
    """Airflow's CLI finds a run only by date, takes a task's ID as a part of any, and reruns a bundle's old code."""
    date = place.logical_date.isoformat() if place.logical_date else ""
    if date and not (place.has_lookalike or place.is_pinned):
        options = [*_option("--task-regex", place.task), "--start-date", date, "--end-date", date]
        return shlex.join(["airflow", "tasks", "clear", *_with_dag(dag, options)])
    run = {"dag_run_id": place.dag_run} if place.dag_run else {"start_date": date, "end_date": date}
    body = {**run, "task_ids": place.task and [place.task], "only_failed": False, "dry_run": False}
    body |= {"run_on_latest_version": True} if place.is_pinned else {}
    url = f"$AIRFLOW_URL/api/v2/dags/{quote(dag, safe='')}/clearTaskInstances"
    headers = '-H "Authorization: Bearer $AIRFLOW_TOKEN" -H "Content-Type: application/json"'
    return f'curl -fsS "{url}" {headers} -d {shlex.quote(json.dumps(body))}'


def dbt_command(selectors: Iterable[str]) -> str | None:
    # dbt reads a list of values up to the next dash, and `fqn` is its default method.
    chosen = [f"fqn:{it}" if it.startswith("-") else it for it in dict.fromkeys(selectors)]
    return shlex.join(["dbt", "build", "--select", *chosen]) if chosen else None


def _facts(facets: Json) -> Iterator[tuple[str, str]]:
    for name, paths in _PLACES.items():
        for path in reversed(paths):
            value: object = facets
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            if isinstance(value, str) and value:
                yield name, value


def _time(text: str | None) -> datetime | None:
    with suppress(RunlinkError):
        return parse_time(text or "")
    return None


def _option(name: str, value: str | None) -> list[str]:
    return [] if not value else [f"{name}={value}"] if value.startswith("-") else [name, value]


def _with_dag(dag: str, options: list[str]) -> list[str]:
    return [*options, "--", dag] if dag.startswith("-") else [dag, *options]
