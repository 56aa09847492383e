"""What a viewer may see. Every read that can show something of a DAG asks here, so that no question has to.

The rights travel with the connection: a reader that is given only a connection cannot be made without them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Flag, auto
from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Check
from runlink.core.facets import Json
from runlink.store.bulk import among, tuples_for
from runlink.store.keys import Job, job_key
from runlink.store.tables import jobs, observations, runs


class Right(Flag):
    """What may be read of one DAG. Datasets, edges, statuses, row counts and null counts need no right."""

    NONE = 0
    NAMES = auto()
    """Its name, and those of its jobs."""
    RUNS = auto()
    """Its runs, their commits, and the figures that they measured."""
    CODE = auto()
    LOGS = auto()
    """Errors, and the values that checks saw."""
    ALL = NAMES | RUNS | CODE | LOGS


Rights = Callable[[str], Right]
"""By DAG ID. Equal ones give equal answers, so an answer may be kept under them."""

HIDDEN_NAMESPACE = "hidden"

_FACETS = {
    Right.NONE: "catalog columnLineage dataSource datasetType documentation hierarchy jobType lifecycleStateChange "
    "outputStatistics ownership runlink_untraced runlink_write schema storage symlinks tags version",
    Right.RUNS: "externalQuery jobDependencies nominalTime parent processing_engine runlink_airflow runlink_dbt "
    "runlink_evidence runlink_figures runlink_outcome",
    Right.RUNS | Right.CODE: "runlink_code sourceCode sourceCodeLocation sql",
    Right.RUNS | Right.LOGS: "dataQualityAssertions dataQualityMetrics errorMessage extractionError "
    "runlink_checks test",
}
_NEEDED = {name: right for right, names in _FACETS.items() for name in names.split()}
"""Any other facet needs every right."""
_COUNTS = ("rowCount", "nullCount", "count")
_SECRET = os.urandom(16)

_OWNERS = sa.select(runs.c.run_id, runs.c.dag_id, runs.c.parent_run_id).where(among(runs.c.run_id))
_NEWEST_RUN = (
    sa.select(runs.c.run_id)
    .where(runs.c.job_id == jobs.c.id)
    .order_by(runs.c.started_at.desc(), runs.c.run_id.desc())
    .limit(1)
    .scalar_subquery()
)
_NEWEST_RUNS = sa.select(jobs.c.namespace, jobs.c.name, _NEWEST_RUN).where(among(jobs.c.id))
_REPORTER = (
    sa.select(observations.c.run_id)
    .where(among(observations.c.dataset_id), observations.c.facet_id == sa.bindparam("facet"))
    .order_by(observations.c.at.desc())
    .limit(1)
)


def restrict(connection: Connection, rights: Rights | None) -> None:
    """Limit every later read on this connection. None is for one who may read everything."""
    connection.execution_options(runlink_rights=rights, runlink_owners={})


class Visibility:
    def __init__(self, connection: Connection) -> None:
        options = connection.get_execution_options()
        self._connection = connection
        self.rights: Rights | None = options.get("runlink_rights")
        self._owners: dict[str, tuple[str | None, str | None] | None] = options.get("runlink_owners", {})
        """The DAG ID and the parent of each run that was looked up, or None if it is not stored."""

    def dags_of(self, run_ids: Iterable[str]) -> dict[str, str | None]:
        """The DAG of each run or of its nearest ancestor. A run is left out while a parent has yet to arrive."""
        wanted, owners = set(run_ids), self._owners
        level = wanted
        while level := level - owners.keys():
            owners |= dict.fromkeys(level)
            rows = tuples_for(self._connection, _OWNERS, level)
            owners |= {run_id: (dag_id, parent) for run_id, dag_id, parent in rows}
            level = {parent for _, dag_id, parent in rows if parent and not dag_id}
        found = {}
        for run_id in wanted:
            owner, seen = owners[run_id] or (None, None), set()
            while not owner[0] and owner[1] and owner[1] not in seen and (above := owners.get(owner[1])):
                seen.add(owner[1])
                owner = above
            if owner[0] or not owner[1]:
                found[run_id] = owner[0]
        return found

    def of_runs(self, run_ids: Iterable[str]) -> dict[str, Right]:
        """A run of no DAG is open to all, and one whose DAG is not known yet is closed."""
        found = dict.fromkeys(run_ids, Right.NONE if self.rights else Right.ALL)
        if self.rights:
            found |= {run_id: self.rights(dag) if dag else Right.ALL for run_id, dag in self.dags_of(found).items()}
        return found

    def of_jobs(self, wanted: Iterable[Job]) -> dict[Job, Right]:
        """As for each job's newest run."""
        found = dict.fromkeys(wanted, Right.ALL)
        if self.rights:
            newest = newest_runs(self._connection, found)
            rights = self.of_runs(newest.values())
            found |= {job: rights[run_id] for job, run_id in newest.items()}
        return found

    def named(self, wanted: Iterable[Job]) -> list[Job]:
        """The jobs whose names may be shown."""
        return [job for job, right in self.of_jobs(wanted).items() if Right.NAMES in right]

    def facets(self, found: Mapping[str, Json], right: Right) -> dict[str, Json]:
        """Those of one run or job that may be shown."""
        if not self.rights:
            return dict(found)
        shown = {name: facet for name, facet in found.items() if _NEEDED.get(name, Right.ALL) in right}
        for name in shown.keys() & {"parent", "jobDependencies"}:  # These can name runs of other DAGs.
            others = set(_jobs_in(shown[name]))
            if len(self.named(others)) < len(others):
                del shown[name]
        return shown

    def shows_dataset_facet(self, dataset_keys: Iterable[int], name: str, facet_key: int) -> bool:
        """A facet of checks or figures is as visible as the last run that reported it."""
        needed = _NEEDED.get(name, Right.ALL)
        if not self.rights or not needed:
            return True
        reporters = tuples_for(self._connection, _REPORTER, dataset_keys, facet=facet_key)
        return any(needed in right for right in self.of_runs(run_id for (run_id,) in reporters).values())


def shown_job(job: Job, right: Right) -> Job:
    """A hidden job gets a name that tells it from the others, and from which its own cannot be guessed."""
    if Right.NAMES in right:
        return job
    return Job(HIDDEN_NAMESPACE, f"hidden job {blake2b(repr(job).encode(), digest_size=4, key=_SECRET).hexdigest()}")


def shown_checks(checks: list[Check], right: Right) -> list[Check]:
    """Which checks passed is never hidden, so that a status is the same for every viewer."""
    if _NEEDED["dataQualityAssertions"] in right:
        return checks
    return [msgspec.structs.replace(check, expected=None, actual=None, message=None, url=None) for check in checks]


def shown_metrics(metrics: Json, name: str, right: Right) -> Json:
    """Without the right to this facet, only its counts of rows and of nulls."""
    if _NEEDED[name] in right:
        return metrics
    columns = metrics.get("columnMetrics")
    by_column = {column: _counts(each) for column, each in columns.items()} if isinstance(columns, dict) else {}
    return _counts(metrics) | {"columnMetrics": by_column}


def newest_runs(connection: Connection, wanted: Iterable[Job]) -> dict[Job, str]:
    rows = tuples_for(connection, _NEWEST_RUNS, map(job_key, wanted))
    return {Job(namespace, name): run_id for namespace, name, run_id in rows if run_id}


def _counts(metrics: Any) -> Json:
    return {key: metrics[key] for key in _COUNTS if key in metrics} if isinstance(metrics, dict) else {}


def _jobs_in(value: Any) -> Iterator[Job]:
    if isinstance(value, dict) and isinstance(value.get("namespace"), str) and isinstance(value.get("name"), str):
        yield Job(value["namespace"], value["name"])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _jobs_in(item)
