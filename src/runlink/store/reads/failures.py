"""When checks and runs failed, in rows so small that a year of hourly failures is quick to read."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Check, read_checks
from runlink.core.names import Dataset
from runlink.store import facet_models
from runlink.store.bulk import among, tuples_for
from runlink.store.keys import NOTHING, Job, from_micros, to_micros
from runlink.store.reads.facets import facet_bodies
from runlink.store.reads.names import Names
from runlink.store.reads.windows import NEVER, Window, Windows
from runlink.store.run_state import MEASURED, stored_states
from runlink.store.tables import runs

_IN_WINDOW = "dataset_id = asked.id AND at BETWEEN asked.low AND asked.high"
_VERSIONS = "FROM runlink_writes WHERE dataset_id = asked.id AND written = 1"
_FAILURES = f"""SELECT asked.n, o.at, (SELECT max(at) {_VERSIONS} AND at <= o.at),
    (SELECT min(at) {_VERSIONS} AND at > o.at),
    (SELECT min(at) FROM runlink_observations WHERE dataset_id = asked.id AND at > o.at AND kind NOT IN {MEASURED})
    FROM asked CROSS JOIN runlink_observations o WHERE {_IN_WINDOW} AND kind = 'failed'"""
_RESULTS = f"""SELECT asked.n, min(at), max(at), facet_id FROM asked CROSS JOIN runlink_observations
    WHERE {_IN_WINDOW} AND kind NOT IN {MEASURED} GROUP BY asked.n, facet_id"""
_LAST = f"SELECT n, (SELECT max(at) FROM runlink_observations WHERE {_IN_WINDOW} AND kind = 'failed') FROM asked"
_KEPT_FAILURES = f"""SELECT asked.n, min(at), facet_id FROM asked CROSS JOIN runlink_observations o
    WHERE {_IN_WINDOW} AND kind = 'failed' AND (NOT EXISTS (SELECT 1 {_VERSIONS})
    OR (SELECT keeps_rows {_VERSIONS} AND at > o.at ORDER BY at LIMIT 1) IS NOT NULL) GROUP BY asked.n, facet_id"""
_ATTEMPTS = f"""SELECT asked.n, at, run_id, state, (SELECT min(at) {_VERSIONS} AND at > w.at)
    FROM asked CROSS JOIN runlink_writes w
    WHERE {_IN_WINDOW} AND written = 0 AND state IN ('failed', 'partial', 'unchanged', 'emptied')"""
_EARLIER_RUN = "FROM runlink_runs s WHERE s.job_id = j.id AND {} ORDER BY s.started_at DESC LIMIT 1"
_SUCCESS = _EARLIER_RUN.format("s.outcome = 'succeeded' AND s.started_at <= :since")
# The tries and the mapped copies of a task share a parent.
_BEFORE = _EARLIER_RUN.format(
    """s.outcome IN ('succeeded', 'failed') AND s.started_at < r.started_at
    AND coalesce(s.parent_run_id <> r.parent_run_id, TRUE)"""
)
_CRASHES = sa.text(
    f"""SELECT r.ended_at, r.run_id, j.namespace, j.name, (SELECT s.run_id {_BEFORE})
    FROM runlink_jobs j CROSS JOIN runlink_runs r
    WHERE j.id IN (SELECT job_id FROM runlink_runs WHERE outcome = 'failed')
    AND r.job_id = j.id AND r.outcome = 'failed'
    AND r.started_at > coalesce((SELECT s.started_at {_SUCCESS}), 0) AND r.ended_at <= :until
    AND NOT EXISTS (SELECT 1 FROM runlink_runs WHERE parent_run_id = r.run_id)
    AND NOT EXISTS (SELECT 1 FROM runlink_writes WHERE run_id = r.run_id AND dataset_id <> {NOTHING})"""
)
_WRITTEN_UNDER = sa.text(
    f"""WITH RECURSIVE tree(run_id) AS (SELECT run_id FROM runlink_runs WHERE run_id = :run_id
    UNION SELECT r.run_id FROM tree CROSS JOIN runlink_runs r WHERE r.parent_run_id = tree.run_id)
    SELECT w.at, w.dataset_id FROM tree CROSS JOIN runlink_writes w
    WHERE w.run_id = tree.run_id AND w.written + 0 <> 0 AND w.dataset_id <> {NOTHING}"""
)
_PARENTS = sa.select(runs.c.run_id, runs.c.parent_run_id).where(among(runs.c.run_id))

_Time = Annotated[datetime, msgspec.Meta(tz=True)]
Periods = list[tuple[_Time, _Time]]
"""Of event time. The end of each is not included."""


class FailedRuns(NamedTuple):
    """Runs that failed to write a dataset, with none between them that succeeded."""

    first: datetime
    last: datetime
    run_id: str
    """Of the first."""
    until: datetime
    """When a run next succeeded, even with nothing to write, or `NEVER`."""


class Crash(NamedTuple):
    """A run that failed before it named an output or started another run, as dbt does when it cannot compile."""

    at: datetime
    run_id: str
    job: Job
    before: str | None
    """The ID of its job's previous run."""


class Streak(NamedTuple):
    """Failures of checks on one dataset, with no sign between them that it was right."""

    first: datetime
    middle: tuple[datetime, datetime] | None
    """The time between its first and its last version or failure. It need not be read."""
    replaced: datetime | None
    """When the next version was written."""


class Failures:
    def __init__(self, connection: Connection, names: Names) -> None:
        self._connection = connection
        self._names = names
        self._windows = Windows(connection, names)

    def streaks(self, windows: Iterable[Window], views: Iterable[object]) -> dict[Window, list[Streak]]:
        """Oldest first. A version of a table stays bad whatever passes later. A view or a source does not."""
        moving, found = set(views), {}
        for window, rows in self._windows.rows(_FAILURES, windows).items():
            ends: list[list[tuple[int, ...]]] = []
            for row in sorted(rows, key=lambda row: row[1]):
                _, at, version, _, _ = row
                _, _, was, replaced, checked = ends[-1][1] if ends else (None,) * 5
                is_fixed = version is not None and window.dataset not in moving
                if ends and version in (was, replaced) and (is_fixed or checked == at):
                    ends[-1][1] = row
                else:
                    ends.append([row, row])
            found[window] = [_streak(*it) for it in ends]
        return found

    def last(self, windows: Iterable[Window]) -> dict[Window, datetime | None]:
        """When a check last failed."""
        found = self._windows.rows(_LAST, windows)
        return {it: max((from_micros(at) for _, at in rows if at), default=None) for it, rows in found.items()}

    def first_failed_batch(self, windows: Iterable[Window]) -> dict[Dataset, datetime]:
        """When a check first failed on a batch whose rows stayed: the next version kept them, or there is none."""
        found = self._windows.rows(_KEPT_FAILURES, windows)
        rows = [(at, window.dataset, key) for window in found for _, at, key in found[window]]
        bodies = facet_bodies(self._connection, {key for _, _, key in rows})
        checks = ((key, it) for key, body in bodies.items() if b'"batch"' in body for it in read_checks(body))
        of_batches = {key for key, it in checks if it.batch and it.outcome == "failed"}
        return {name: from_micros(at) for at, name, key in sorted(rows, reverse=True) if key in of_batches}

    def batches(self, run_ids: Iterable[str], which: Literal["builtBatches", "failedBatches"]) -> dict[str, Periods]:
        """Of the runs of dbt microbatch models. Like `parents`, it ignores the viewer's rights."""
        states = stored_states(self._connection, set(run_ids))
        keys = {run_id: it[1] for run_id, state in states.items() if (it := state.run_facets.get("runlink_dbt"))}
        bodies = facet_bodies(self._connection, keys.values())
        stated = {it: facet_models.read(bodies.get(key), dict[str, msgspec.Raw]) or {} for it, key in keys.items()}
        return {it: found for it, facet in stated.items() if (found := facet_models.read(facet.get(which), Periods))}

    def results(self, windows: Iterable[Window]) -> dict[Window, list[tuple[datetime, list[Check]]]]:
        """Each distinct set of results, at the first and the last time that it was reported. Oldest first."""
        found = self._windows.rows(_RESULTS, windows)
        bodies = facet_bodies(self._connection, {row[3] for rows in found.values() for row in rows})
        checks = {key: read_checks(body) for key, body in bodies.items()}
        ends = {window: {(at, row[3]) for row in rows for at in row[1:3]} for window, rows in found.items()}
        return {it: [(from_micros(at), checks.get(key, [])) for at, key in sorted(ends[it])] for it in found}

    def failed_runs(self, windows: Iterable[Window]) -> dict[Window, list[FailedRuns]]:
        """Oldest first."""
        found: dict[Window, list[FailedRuns]] = {}
        for window, rows in self._windows.rows(_ATTEMPTS, windows).items():
            streaks = found[window] = []
            for _, micros, run_id, state, version in sorted(rows, key=lambda row: row[1:3]):
                at, failed = from_micros(micros), state in ("failed", "partial")
                if streaks and at < streaks[-1].until:
                    streaks[-1] = streaks[-1]._replace(last=at) if failed else streaks[-1]._replace(until=at)
                elif failed:
                    streaks.append(FailedRuns(at, at, run_id, NEVER if version is None else from_micros(version)))
        return found

    def crashes(self, since: datetime, at: datetime) -> list[Crash]:
        """Those after each job's last success up to `since`, oldest first."""
        rows = self._connection.execute(_CRASHES, {"since": to_micros(since), "until": to_micros(at)})
        return sorted(Crash(from_micros(row[0]), row[1], Job(row[2], row[3]), row[4]) for row in rows)

    def written_under(self, run_id: str) -> list[tuple[Dataset, datetime]]:
        """The versions that a run and all under it made, oldest first."""
        rows = sorted((row[0], row[1]) for row in self._connection.execute(_WRITTEN_UNDER, {"run_id": run_id}))
        named = self._names.of_keys(key for _, key in rows)
        return [(named[key], from_micros(at)) for at, key in rows]

    def parents(self, run_ids: Collection[str]) -> dict[str, str | None]:
        """Ignores the viewer's rights, since an incident must be the same for every viewer."""
        return dict(tuples_for(self._connection, _PARENTS, run_ids))


def _streak(first: tuple[int, ...], last: tuple[int, ...]) -> Streak:
    (_, began, version, replaced, _), (_, ended, latest, end, _) = first, last
    low, high = (began + 1, ended - 1) if version == latest else (replaced, latest - 1)
    middle = (from_micros(low), from_micros(high)) if low <= high else None
    return Streak(from_micros(began), middle, None if end is None else from_micros(end))
