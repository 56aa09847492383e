"""The fewest shell commands that run some jobs again."""

from __future__ import annotations

import json
import shlex
from collections.abc import Collection, Iterable, Iterator
from datetime import date, datetime, timedelta
from itertools import groupby
from typing import NamedTuple
from urllib.parse import quote

from runlink.answers.backfill.model import Rerun
from runlink.answers.backfill.origins import Origin
from runlink.core.names import Dataset
from runlink.store.keys import Job

_DAY = timedelta(days=1)
FULL_REFRESH = ("--full-refresh",)


class Build(NamedTuple):
    """One dbt node to build."""

    project: str
    selector: str
    flags: tuple[str, ...] | None
    """None for a node that is built whole, whatever the flags."""


class Step(NamedTuple):
    """One job to run again."""

    job: Job
    datasets: set[Dataset]
    reads: set[Dataset]
    runs: list[Origin]
    first_at: datetime
    seconds: float
    """Of one run."""
    build: Build | None
    only_checks: bool = False

    def described(self) -> Rerun:
        return Rerun(
            *self.job,
            datasets=sorted(map(str, self.datasets)),
            runs=len(self.runs),
            logical_dates=sorted({it.logical_date for it in self.runs if it.logical_date}),
            estimated_seconds=round(self.seconds * len(self.runs), 1),
            airflow=_clear_tasks([self.runs]),
            dbt=dbt_commands([self.build])[0] if self.build else None,
            only_checks=self.only_checks,
        )


def all_commands(steps: list[Step]) -> Iterator[str]:
    for is_by_hand, group in _by_hand(steps):
        if is_by_hand:
            lines = dbt_commands(it.build for it in group if it.build)
            yield from (line.replace("dbt", "runlink dbt run --", 1) for line in lines)
        else:
            yield from airflow_commands(group)


def estimate(steps: list[Step]) -> float:
    """In seconds. Clearing a task runs all of it, once for however many of these jobs it holds."""
    tasks, others = dict[object, float](), 0.0
    for is_by_hand, group in _by_hand(steps):
        for step in group:
            if is_by_hand or not all(it.task_seconds for it in step.runs):
                others += step.seconds * len(step.runs)
            else:
                tasks |= {(it.task, it.period): it.task_seconds or 0 for it in step.runs}
    return round(others + sum(tasks.values()), 1)


def _by_hand(steps: list[Step]) -> Iterator[tuple[bool, Iterator[Step]]]:
    """Clearing a task cannot give dbt a flag, so a project that needs one is built from a shell."""
    projects = {it.build.project for it in steps if it.build and (it.build.flags or not it.runs[0].dag)}
    return groupby(steps, lambda it: bool(it.build and it.build.project in projects))


def airflow_commands(steps: Iterable[Step]) -> list[str]:
    """A task that failed is left to `clear_failed`, which clears it with all that waited for it."""
    return _clear_tasks([it for it in step.runs if not it.task_failed] for step in steps)


def _clear_tasks(steps: Iterable[Iterable[Origin]]) -> list[str]:
    """For jobs in order. The API takes several tasks of the same runs at once, and Airflow then orders them."""
    calls: list[tuple[list[Origin], list[str]]] = []
    periods = {(it[0].task, _runs(it)): it for step in steps for it in _periods(step)}
    for (task, runs), period in periods.items():
        last, tasks = calls[-1] if calls else ([], [])
        if task and tasks and _runs(last) == runs and _needs_api(last[0]) and _needs_api(period[0]):
            tasks.append(task)
        else:
            calls.append((period, [task] if task else []))
    return list(dict.fromkeys(_clear(period, tasks) for period, tasks in calls))


def clear_failed(places: Iterable[Origin]) -> list[str]:
    """Every task that failed in these runs' DAG runs, and all that Airflow then did not start."""
    whole = (place._replace(task=None, has_lookalike=False) for place in places)
    return [_clear(period, [], only_failed=True) for period in _periods(whole)]


def _periods(places: Iterable[Origin]) -> list[list[Origin]]:
    """One task's DAG runs that follow each other. A wider range could clear years of other runs in between."""
    known = {(it.task, it.period): it for it in places if it.dag}
    periods: dict[object, list[list[Origin]]] = {}
    for it in sorted(known.values(), key=lambda it: it.logical_date or it.started_at):
        found = periods.setdefault((it.dag, it.task), [])
        if found and _follows(found[-1][-1], it):
            found[-1].append(it)
        elif it.logical_date or it.dag_run:
            found.append([it])
    return [period for found in periods.values() for period in found]


def _follows(earlier: Origin, later: Origin) -> bool:
    """A day apart at most, or as far apart by their dates as by the clock, as on any schedule."""
    if not earlier.logical_date or not later.logical_date:
        return False
    gap = later.logical_date - earlier.logical_date
    return gap <= _DAY or abs(later.started_at - earlier.started_at - gap) < gap / 4


def _runs(period: list[Origin]) -> tuple[object, ...]:
    return period[0].period, period[-1].period


def _needs_api(place: Origin) -> bool:
    """Airflow's CLI finds a run only by date, takes a task's ID as a part of any, and reruns a bundle's old code."""
    return not place.logical_date or place.has_lookalike or place.is_pinned


def _clear(period: list[Origin], tasks: list[str], *, only_failed: bool = False) -> str:
    first, last, dag = period[0], period[-1], period[0].dag or ""
    start, end = (it.logical_date.isoformat() if it.logical_date else "" for it in (first, last))
    if not any(map(_needs_api, period)):
        options = [*_option("--task-regex", first.task), "--start-date", start, "--end-date", end]
        options += ["--only-failed", "--yes"] if only_failed else ["--yes"]
        arguments = [*options, "--", dag] if dag.startswith("-") else [dag, *options]
        return shlex.join(["airflow", "tasks", "clear", *arguments])
    runs = {"dag_run_id": first.dag_run} if first is last and first.dag_run else {"start_date": start, "end_date": end}
    body = {**runs, "task_ids": tasks or None, "only_failed": only_failed, "dry_run": False}
    body |= {"run_on_latest_version": True} if any(it.is_pinned for it in period) else {}
    url = f"$AIRFLOW_URL/api/v2/dags/{quote(dag, safe='')}/clearTaskInstances"
    headers = '-H "Authorization: Bearer $AIRFLOW_TOKEN" -H "Content-Type: application/json"'
    return f'curl -fsS "{url}" -o /dev/null {headers} -d {shlex.quote(json.dumps(body))}'


def batch_flags(days: Collection[date]) -> tuple[str, ...]:
    return "--event-time-start", min(days).isoformat(), "--event-time-end", (max(days) + _DAY).isoformat()


def dbt_commands(builds: Iterable[Build]) -> list[str]:
    """For nodes in order. A flag holds for every node of its command, so a node that needs another starts a new one."""
    groups: list[tuple[Build, list[str]]] = []
    for build in builds:
        # dbt reads a list of values up to the next dash, and `fqn` is its default method.
        selector = f"fqn:{build.selector}" if build.selector.startswith("-") else build.selector
        lead, chosen = groups[-1] if groups else (None, [])
        if lead and lead.project == build.project and (None in (lead.flags, build.flags) or lead.flags == build.flags):
            chosen.append(selector)
            groups[-1] = build if lead.flags is None else lead, chosen
        else:
            groups.append((build, [selector]))
    return [shlex.join(["dbt", "build", "--select", *dict.fromkeys(it), *(lead.flags or ())]) for lead, it in groups]


def _option(name: str, value: str | None) -> list[str]:
    return [] if not value else [f"{name}={value}"] if value.startswith("-") else [name, value]
