"""Runs, their places in a tree and their facets. A run that the viewer may not read is not found."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Check, read_checks
from runlink.core.context import derive_run_id
from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.names import Dataset
from runlink.core.wording import storable
from runlink.store.bulk import among, tuples_for
from runlink.store.keys import Job, from_micros, job_key, until
from runlink.store.reads.facets import Facets, facet_bodies
from runlink.store.reads.names import Names
from runlink.store.reads.visibility import Right, Visibility, shown_checks
from runlink.store.run_state import MEASURED, READ, RunState, rows_written, stored_states
from runlink.store.tables import jobs, runs

_RUNS = (
    sa.select(runs.c.run_id, jobs.c.namespace, jobs.c.name, runs.c.outcome, runs.c.parent_run_id, runs.c.root_run_id)
    .add_columns(runs.c.git_sha, runs.c.started_at, runs.c.ended_at)
    .join_from(runs, jobs, jobs.c.id == runs.c.job_id)
)
_BY_ID = _RUNS.where(among(runs.c.run_id))
_BY_PARENT = _RUNS.where(among(runs.c.parent_run_id))
_NEWEST_DAG = sa.select(runs.c.dag_id).where(runs.c.job_id == jobs.c.id).order_by(runs.c.started_at.desc()).limit(1)
_DAGS = sa.select(jobs.c.name).where(among(jobs.c.id), jobs.c.name == _NEWEST_DAG.scalar_subquery())
_PAGE = 1000


class UnknownRun(RunlinkError):
    """No run has that ID, or the viewer may not see it."""


class Run(msgspec.Struct):
    run_id: str
    namespace: str
    job: str
    outcome: str
    """`succeeded`, `failed`, `skipped`, `aborted` or `running`."""
    parent_run_id: str | None
    root_run_id: str
    """A run at the top of its tree is its own root."""
    git_sha: str | None
    started_at: datetime
    ended_at: datetime | None


class RunDetail(NamedTuple):
    run_facets: dict[str, Json]
    job_facets: dict[str, Json]
    inputs: list[Dataset]
    outputs: dict[Dataset, int | None]
    """With the rows written, where known."""
    checks: dict[Dataset, list[Check]]
    parts: dict[tuple[Dataset, bool], list[str]]
    """The partitions, shards or files of each dataset that it read (False) or wrote (True)."""
    steps: list[str]
    """The runs that wrote the scratch tables that it read."""


class Runs:
    def __init__(self, connection: Connection, names: Names, facets: Facets) -> None:
        self._connection = connection
        self._names = names
        self._facets = facets
        self._visibility = Visibility(connection)
        self._ancestors: dict[str, tuple[str | None, str | None]] = {}
        """The parent and the root that each run's own events name."""
        self._seen: dict[str, Run] = {}

    def get(self, run_ids: Iterable[str]) -> dict[str, Run]:
        wanted = set(run_ids)
        self._visible(tuples_for(self._connection, _BY_ID, wanted.difference(self._seen)))
        return {run_id: self._seen[run_id] for run_id in sorted(wanted) if run_id in self._seen}

    def resolve(self, text: str) -> Run:
        """The run with this ID, or the only one whose ID starts so."""
        start = storable(text.strip().lower())
        statement = _RUNS.where(runs.c.run_id.between(start, start + "\U0010ffff")).order_by(runs.c.run_id).limit(6)
        found = self._visible(self._connection.execute(statement).all())
        if not found:
            raise UnknownRun(f"No run has the ID {text!r}. `runlink runs` lists them.")
        if len(found) > 1 and found[0].run_id != start:
            listing = "".join(f"\n  {run.run_id}  {run.job}" for run in found)
            raise RunlinkError(f"Several run IDs start with {text!r}. Use one such as:{listing}")
        return found[0]

    def recent(
        self,
        of_jobs: Collection[Job] | None = None,
        limit: int | None = None,
        at: datetime | None = None,
        *,
        tops: bool = False,
    ) -> list[Run]:
        """Newest first. `tops` keeps DAG runs and those with no parent."""
        statement = _RUNS.where(runs.c.started_at <= until(at)).order_by(runs.c.started_at.desc(), runs.c.run_id.desc())
        if tops:
            statement = statement.where(sa.or_(runs.c.parent_run_id.is_(None), runs.c.dag_id == jobs.c.name))
        if of_jobs is not None:
            statement = statement.where(runs.c.job_id.in_([job_key(job) for job in of_jobs]))
        if not self._visibility.rights:
            return self._visible(self._connection.execute(statement.limit(limit)).all())
        found: list[Run] = []
        with closing(self._connection.execute(statement.execution_options(stream_results=True))) as result:
            for rows in result.partitions(_PAGE):
                found += self._visible(rows)
                if limit is not None and len(found) >= limit:
                    break
        return found[:limit]

    def dag_ids(self, of_jobs: Iterable[Job]) -> set[str]:
        """The names of those whose newest run is a DAG run."""
        return {name for (name,) in tuples_for(self._connection, _DAGS, set(map(job_key, of_jobs)))}

    def of_dags(self, dag: str | None, dated: tuple[datetime, datetime] | None, limit: int) -> list[Run]:
        """DAG runs, newest first. `dated` bounds the time in their IDs, which are version 7 UUIDs."""
        statement = _RUNS.where(runs.c.dag_id == jobs.c.name).order_by(runs.c.started_at.desc(), runs.c.run_id.desc())
        if dag:
            statement = statement.where(jobs.c.name == dag)
        if dated:
            first, last = (derive_run_id(time, "")[:13] for time in dated)
            statement = statement.where(runs.c.run_id.between(first, f"{last}~"))
        return self._visible(self._connection.execute(statement.limit(limit)).all())

    def children(self, run_ids: Iterable[str]) -> list[Run]:
        """In the order in which they started."""
        found = self._visible(tuples_for(self._connection, _BY_PARENT, run_ids))
        return sorted(found, key=lambda run: (run.started_at, run.job, run.run_id))

    def jobs_named(self, name: str) -> list[Job]:
        """The jobs, in any namespace, with this name, else those whose name ends with it after a dot."""
        name = storable(name)
        # LIKE alone would heed letter case on one database and not on the other.
        ends_so = sa.func.lower(jobs.c.name).endswith(f".{name.lower()}", autoescape=True)
        for condition in (jobs.c.name == name, ends_so):
            rows = self._connection.execute(sa.select(jobs.c.namespace, jobs.c.name).where(condition))
            rights = self._visibility.of_jobs(map(Job._make, rows))
            # Several DAGs can run one dbt model.
            if found := [job for job, right in rights.items() if Right.NAMES in right or self.recent([job], 1)]:
                return sorted(found)
        return []

    def run_facets(self, run_ids: Iterable[str], only: Collection[str]) -> dict[str, dict[str, Json]]:
        return self._loaded({run_id: state.run_facets for run_id, state in self._states(run_ids).items()}, only)

    def job_facets(self, run_ids: Iterable[str], only: Collection[str]) -> dict[str, dict[str, Json]]:
        """As each run reported them."""
        return self._loaded({run_id: state.job_facets for run_id, state in self._states(run_ids).items()}, only)

    def details(self, run_ids: Iterable[str], only: Collection[str] | None = None) -> dict[str, RunDetail]:
        """`only` names the run and job facets to load."""
        states = self._states(run_ids)
        of_runs = self._loaded({run_id: state.run_facets for run_id, state in states.items()}, only)
        of_jobs = self._loaded({run_id: state.job_facets for run_id, state in states.items()}, only)
        judged = [seen for state in states.values() for seen in state.observations if seen.kind not in MEASURED]
        bodies = facet_bodies(self._connection, {seen.facet_id for seen in judged})
        checks = {key: read_checks(body) for key, body in bodies.items()}
        used = {key for state in states.values() for key in (*state.inputs, *state.through, *state.outputs)}
        used.update(part.dataset_id for state in states.values() for part in state.parts)
        named = self._names.of_keys(used.union(seen.dataset_id for seen in judged))
        rights = self._visibility.of_runs(states)
        return {
            run_id: RunDetail(
                of_runs[run_id],
                of_jobs[run_id],
                sorted({named[key] for key in state.through.union(k for k, use in state.inputs.items() if use & READ)}),
                _outputs(state, named),
                {name: shown_checks(its, rights[run_id]) for name, its in _checks(state, named, checks).items()},
                _parts(state, named),
                sorted(state.steps - {run_id}),
            )
            for run_id, state in states.items()
        }

    def _states(self, run_ids: Iterable[str]) -> dict[str, RunState]:
        return stored_states(self._connection, self.get(run_ids))

    def _loaded(
        self, kept: dict[str, dict[str, tuple[int, int]]], only: Collection[str] | None
    ) -> dict[str, dict[str, Json]]:
        wanted = [
            (name, run_id, key)
            for run_id, facets in kept.items()
            for name, (_, key) in facets.items()
            if only is None or name in only
        ]
        loaded = self._facets.load([key for _, _, key in wanted])
        found: dict[str, dict[str, Json]] = {run_id: {} for run_id in kept}
        for name, run_id, key in sorted(wanted, key=itemgetter(0)):
            if facet := loaded[key]:
                found[run_id][name] = facet
        rights = self._visibility.of_runs(found)
        return {run_id: self._visibility.facets(facets, rights[run_id]) for run_id, facets in found.items()}

    def _visible(self, rows: Sequence[Any]) -> list[Run]:
        if self._visibility.rights:
            rights = self._visibility.of_runs(row[0] for row in rows)
            rows = [row for row in rows if Right.RUNS in rights[row[0]]]
        self._load_ancestors(rows)
        visible = list(map(self._run, rows))
        self._seen |= {run.run_id: run for run in visible}
        return visible

    def _load_ancestors(self, rows: Sequence[Any]) -> None:
        while rows:
            found = {run_id: (parent, root) for run_id, _, _, _, parent, root, *_ in rows}
            self._ancestors |= found
            parents = {parent for parent, root in found.values() if parent and not root}
            rows = tuples_for(self._connection, _BY_ID, parents.difference(self._ancestors))

    def _run(self, row: Any) -> Run:
        run_id, namespace, job, outcome, parent, root, sha, start, end = row
        top, above, seen = run_id, parent, set()
        while not root and above in self._ancestors and top not in seen:
            seen.add(top)
            top, (above, root) = above, self._ancestors[above]
        times = from_micros(start), None if end is None else from_micros(end)
        return Run(run_id, namespace, job, outcome, parent, root or above or top, sha, *times)


def _outputs(state: RunState, named: dict[int, Dataset]) -> dict[Dataset, int | None]:
    outputs = sorted([(named[key], key, rows_written(details)) for key, details in state.outputs.items()])
    return {name: rows for name, _, rows in outputs}


def _parts(state: RunState, named: dict[int, Dataset]) -> dict[tuple[Dataset, bool], list[str]]:
    found: dict[tuple[Dataset, bool], list[str]] = {}
    for key, written, name in sorted(state.parts):
        found.setdefault((named[key], written), []).append(name)
    return found


def _checks(state: RunState, named: dict[int, Dataset], checks: dict[int, list[Check]]) -> dict[Dataset, list[Check]]:
    judged = [(named[it.dataset_id], it.at or 0, it.facet_id) for it in state.observations if it.kind not in MEASURED]
    found: dict[Dataset, list[Check]] = {}
    for name, _, key in sorted(judged):
        found[name] = list(dict.fromkeys([*found.get(name, ()), *checks[key]]))
    return found
