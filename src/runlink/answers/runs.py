"""Which runs there were, and what happened in one."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

import msgspec

from runlink.core.checks import Check, read_checks
from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.lineage.history import History
from runlink.store.reads.facets import text
from runlink.store.reads.runs import Run, RunDetail

MAX_TREE_DEPTH = 50
_SHOWN_FACETS = {
    "errorMessage",
    "runlink_airflow",
    "runlink_artifacts",
    "runlink_outcome",
    "sourceCodeLocation",
    "test",
}


class Output(msgspec.Struct):
    namespace: str
    name: str
    row_count: int | None = None
    parts: list[str] | msgspec.UnsetType = msgspec.UNSET
    """The partitions, shards or files, if it was not the whole dataset."""


class Input(msgspec.Struct):
    namespace: str
    name: str
    parts: list[str] | msgspec.UnsetType = msgspec.UNSET


class CheckedDataset(msgspec.Struct):
    namespace: str
    name: str
    checks: list[Check]


class RunTree(Run):
    children: list[RunTree] = []
    message: str | None = None
    """The error of a failed run, or the reason for a skipped or aborted one."""
    try_number: int | None = None
    map_index: int | None = None
    repository: str | None = None
    inputs: list[Input] = []
    outputs: list[Output] = []
    checked: list[CheckedDataset] = []
    other_checks: list[Check] = []
    """Checks that belong to no known dataset."""
    links: dict[str, str] = {}

    def walk(self) -> Iterator[RunTree]:
        yield self
        for child in self.children:
            yield from child.walk()


def runs(history: History, job: str | None = None, limit: int | None = None, at: datetime | None = None) -> list[Run]:
    """Runs, newest first: all, or those of one job."""
    jobs = None if job is None else history.runs.jobs_named(job)
    if jobs == []:
        raise RunlinkError(f"No job is named {job!r}. A task is `dag.task`, and a dbt node `model.project.name`.")
    if limit is not None and not 0 < limit < 2**62:
        raise RunlinkError("The limit must be a positive number.")
    return history.runs.recent(jobs, limit, at)


def show(history: History, run_id: str) -> RunTree:
    """A run, with every run under it."""
    top = history.runs.resolve(run_id)
    found, level = {top.run_id: top}, [top]
    for _ in range(MAX_TREE_DEPTH):
        level = [run for run in history.runs.children(run.run_id for run in level) if run.run_id not in found]
        found |= {run.run_id: run for run in level}
    details = history.runs.details(found, _SHOWN_FACETS)
    nodes = {key: _node(run, details[key]) for key, run in found.items()}
    for node in list(nodes.values())[1:]:
        nodes[node.parent_run_id or ""].children.append(node)
    return nodes[top.run_id]


def _node(run: Run, detail: RunDetail) -> RunTree:
    facets, parts = detail.run_facets, detail.parts
    airflow = facets.get("runlink_airflow", {})
    code = detail.job_facets.get("sourceCodeLocation")
    error = text(facets.get("errorMessage"), "message") if run.outcome == "failed" else None
    return RunTree(
        **msgspec.structs.asdict(run),
        message=error or text(facets.get("runlink_outcome"), "reason"),
        try_number=_count(airflow.get("tryNumber")),
        map_index=_count(airflow.get("mapIndex")),
        repository=text(code, "repoUrl") or text(code, "url"),
        inputs=[Input(*name, parts.get((name, False), msgspec.UNSET)) for name in detail.inputs],
        outputs=[Output(*name, rows, parts.get((name, True), msgspec.UNSET)) for name, rows in detail.outputs.items()],
        checked=[CheckedDataset(*name, checks) for name, checks in detail.checks.items()],
        other_checks=_other_checks(detail) if "test" in facets else [],
        links=links_of(facets),
    )


def _other_checks(detail: RunDetail) -> list[Check]:
    on_datasets = {check.name for checks in detail.checks.values() for check in checks}
    return [check for check in read_checks(detail.run_facets["test"]) if check.name not in on_datasets]


def _count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None


def links_of(facets: dict[str, Json]) -> dict[str, str]:
    files = facets.get("runlink_artifacts", {}).get("files")
    links = {"log": facets.get("runlink_airflow", {}).get("logUrl"), **(files if isinstance(files, dict) else {})}
    return {label: url for label, url in links.items() if isinstance(url, str)}
