"""Where a run came from, and the shell commands that run it again."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from runlink.answers.history import History
from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.times import parse_time

_MAX_ANCESTORS = 10
# Where each fact stands in a run's facets: Runlink's own, then the official provider's, then the standard one.
_PLACES: dict[str, list[tuple[str, ...]]] = {
    "dag": [("runlink_airflow", "dagId"), ("airflow", "dag", "dag_id")],
    "task": [("runlink_airflow", "taskId"), ("airflow", "task", "task_id")],
    "date": [("runlink_airflow", "logicalDate"), ("airflow", "dagRun", "logical_date")],
    "nominal": [("nominalTime", "nominalStartTime")],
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


def origins(history: History, run_ids: Collection[str]) -> dict[str, Origin]:
    """A dbt node takes its task and its date from the runs above it. Runs that the viewer may not read are left out."""
    runs = level = history.runs.get(run_ids)
    for _ in range(_MAX_ANCESTORS):
        level = history.runs.get({run.parent_run_id for run in level.values() if run.parent_run_id} - runs.keys())
        runs = runs | level
    facts = {run_id: dict(_facts(it.run_facets)) for run_id, it in history.runs.details(runs, _FACETS).items()}
    found = {}
    for run_id in runs.keys() & run_ids:
        known, above = facts[run_id], runs[run_id].parent_run_id
        for _ in range(_MAX_ANCESTORS):
            if above in runs:
                known, above = facts[above] | known, runs[above].parent_run_id
        # An Airflow run with no logical date still has a nominal time, by which Airflow cannot find it.
        date = _time(known.get("date" if "dag" in known else "nominal"))
        found[run_id] = Origin(known.get("dag"), known.get("task"), date, known.get("project"), known.get("selector"))
    return found


def airflow_commands(found: Iterable[Origin]) -> list[str]:
    """One for each date: a range would clear every run in between, of which there may be years."""
    commands = []
    for dag, task, date, *_ in sorted(found, key=lambda it: it.logical_date.isoformat() if it.logical_date else ""):
        if dag and date:
            options = [*_option("--task-regex", task), "--start-date", date.isoformat(), "--end-date", date.isoformat()]
            commands.append(["airflow", "tasks", "clear", *_with_dag(dag, options)])
        elif dag:  # Only a logical date can select a run to clear.
            commands.append(["airflow", "dags", "trigger", *_with_dag(dag, [])])
    return list(dict.fromkeys(map(shlex.join, commands)))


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
