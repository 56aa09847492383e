"""The writes of datasets, what they read, and the checks and metrics that saw them."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Check, read_checks
from runlink.core.facets import Json
from runlink.core.names import Dataset
from runlink.store.bulk import KEYS, for_keys
from runlink.store.keys import FOREVER, Job, from_micros, to_micros, until
from runlink.store.reads.facets import Facets
from runlink.store.reads.names import Names
from runlink.store.run_state import WriteState
from runlink.store.tables import input_sets, jobs, observations, runs, writes

_WRITES = (
    sa.select(writes, jobs.c.namespace, jobs.c.name, runs.c.git_sha)
    .join_from(writes, runs, runs.c.run_id == writes.c.run_id)
    .join(jobs, jobs.c.id == writes.c.job_id)
    .where(
        writes.c.dataset_id == sa.bindparam("key"),
        writes.c.written == sa.bindparam("made_version"),
        writes.c.at.between(sa.bindparam("since"), sa.bindparam("until")),
    )
)
_NEWEST_FIRST = _WRITES.order_by(writes.c.at.desc(), writes.c.run_id.desc()).limit(sa.bindparam("most"))
_NEXT_VERSION_TIME = sa.select(sa.func.min(writes.c.at)).where(
    writes.c.dataset_id == sa.bindparam("key"), writes.c.written == 1, writes.c.at > sa.bindparam("after")
)
_INPUTS = sa.select(input_sets.c.dataset_id).where(input_sets.c.inputs_id == sa.bindparam("key"))
_OBSERVATIONS = sa.select(observations).where(
    observations.c.dataset_id.in_(KEYS), observations.c.at.between(sa.bindparam("since"), sa.bindparam("until"))
)


class Write(NamedTuple):
    """A run's write of one dataset, or its attempt. It is a version when its state is `written`."""

    dataset: Dataset
    run_id: str
    job: Job
    state: WriteState
    at: datetime
    started_at: datetime
    git_sha: str | None
    row_count: int | None
    inputs_key: int
    schema_key: int | None
    lineage_key: tuple[int, int | None] | None


class Observation(NamedTuple):
    """What one facet says of a dataset: checks, or a `dataQualityMetrics` facet."""

    run_id: str
    at: datetime
    own: bool
    """It saw what its own run wrote, or tried to. Otherwise it saw the last version written up to `at`."""
    checks: list[Check]
    metrics: Json


class Versions:
    def __init__(self, connection: Connection, names: Names, facets: Facets) -> None:
        self._connection = connection
        self._names = names
        self._facets = facets

    def history(
        self,
        dataset: Dataset,
        since: datetime | None = None,
        at: datetime | None = None,
        *,
        limit: int = FOREVER,
        attempts: bool = False,
    ) -> list[Write]:
        """Versions from `since` up to `at`, both included, newest first; with `attempts`, other writes too."""
        bounds = {"since": to_micros(since) if since else -FOREVER, "until": until(at), "most": limit}
        found = {
            row.run_id: _write(shown, row)
            for key, shown in sorted(self._names.keys([dataset]).items())
            for written in ((0, 1) if attempts else (1,))
            for row in self._connection.execute(_NEWEST_FIRST, {"key": key, "made_version": written, **bounds})
        }
        return sorted(found.values(), key=lambda write: (write.at, write.run_id), reverse=True)[:limit]

    def current(self, dataset: Dataset, at: datetime | None = None) -> Write | None:
        """The version that a run starting at `at` would read."""
        return next(iter(self.history(dataset, at=at, limit=1)), None)

    def inputs(self, write: Write) -> list[Dataset]:
        keys: Iterable[int] = self._connection.execute(_INPUTS, {"key": write.inputs_key}).scalars().all()
        return sorted(set(self._names.of_keys(keys).values()) - {write.dataset})

    def observations(
        self, dataset: Dataset, since: datetime | None = None, at: datetime | None = None
    ) -> list[Observation]:
        """Oldest first."""
        return self._observations(dataset, to_micros(since) if since else -FOREVER, until(at))

    def observations_of(self, write: Write, at: datetime | None = None) -> list[Observation]:
        """Those that saw this write, up to `at`."""
        start = end = to_micros(write.at)
        if write.state == "written":
            later = (
                self._connection.execute(_NEXT_VERSION_TIME, {"key": key, "after": start}).scalar()
                for key in self._names.keys([write.dataset])
            )
            end = min(filter(None, later), default=FOREVER) - 1
        return [
            seen
            for seen in self._observations(write.dataset, start, min(end, until(at)))
            if (seen.run_id == write.run_id if seen.own else write.state == "written")
        ]

    def _observations(self, dataset: Dataset, since: int, end: int) -> list[Observation]:
        rows = for_keys(self._connection, _OBSERVATIONS, self._names.keys([dataset]), since=since, until=end)
        loaded = self._facets.load(row.facet_id for row in rows)
        return [
            Observation(
                row.run_id,
                from_micros(row.at),
                bool(row.own),
                [] if row.kind == "metrics" else read_checks(loaded[row.facet_id]),
                loaded[row.facet_id] if row.kind == "metrics" else {},
            )
            for row in sorted(rows, key=lambda row: (row.at, row.run_id, row.facet_id))
        ]


def distinct_checks(seen: Iterable[Observation]) -> list[Check]:
    """A run repeats its earlier results in each new facet, for backends that keep only the last."""
    return list(dict.fromkeys(check for observation in seen for check in observation.checks))


def _write(dataset: Dataset, row: Any) -> Write:
    return Write(
        dataset,
        row.run_id,
        Job(row.namespace, row.name),
        row.state,
        from_micros(row.at),
        from_micros(row.started_at),
        row.git_sha,
        row.row_count,
        row.inputs_id,
        row.schema_id,
        None if row.lineage_id is None else (row.lineage_id, row.untraced_id),
    )
