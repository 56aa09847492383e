"""The edges of the graph as it is now, or as it was at a past time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.columns import ColumnInput, ColumnLineage, read_lineage
from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.store.batch import DECLARATION
from runlink.store.bulk import rows_for
from runlink.store.keys import Job, job_key, until
from runlink.store.reads import edge_queries as queries
from runlink.store.reads.edge_queries import Side
from runlink.store.reads.facets import Facets, unpacked
from runlink.store.reads.names import Names
from runlink.store.tables import events

Evidence = Literal["observed", "declared", "inferred", "curated", "confirmed", "stale"]

_DAY = 86_400_000_000
# A job has stopped when it has missed three of its usual runs, and been silent for a week. One that has no rhythm
# yet gets five weeks, so that a monthly job lives to its second run.
_MISSED_RUNS = 3
_LEAST_SILENCE = 7 * _DAY
_SILENCE_WITH_NO_RHYTHM = 35 * _DAY
_QUERIES_BEFORE_LOOKING_AHEAD = 4
_NARROW = 64
_MOST_AHEAD = 5000
_NO_NAME = ("", "")


class Edge(NamedTuple):
    source: Dataset | None
    """None when the job writes from nothing known, as a load does."""
    target: Dataset | None
    """None when the job only reads."""
    job: Job
    evidence: Evidence
    run_id: str | None
    lineage_key: Hashable | None
    """For `column_lineage` of the graph that gave this edge; None when the step has none."""
    note: str | None = None
    """Who stated the edge in the catalog, and when."""


class Graph:
    """For each output of each job, the inputs of its latest successful write, else of its latest attempt."""

    def __init__(self, connection: Connection, names: Names, facets: Facets, at: datetime | None = None) -> None:
        self._connection = connection
        self._names = names
        self._facets = facets
        self._until = until(at)
        # Silence is measured to the newest event, or a history loaded from a file would be stale throughout.
        newest = sa.select(sa.func.max(events.c.at)).where(events.c.at <= min(self._until, until(now())))
        self._newest: int = connection.execute(newest).scalar() or 0
        self._known: dict[Side, dict[Dataset | None, list[Edge]]] = {"from": {}, "into": {}}
        self._queries = 0
        self._edges_ahead: list[Edge] = []
        self._packed: dict[int, bytes] = {}

    def edges_from(self, sources: Iterable[Dataset]) -> list[Edge]:
        """A job that reads its own output gives an edge with no source."""
        return self._adjacent("from", sources)

    def edges_into(self, targets: Iterable[Dataset]) -> list[Edge]:
        return self._adjacent("into", targets)

    def edges_of(self, wanted: Iterable[Job]) -> list[Edge]:
        return self._edges(self._current("of", map(job_key, wanted)))

    def all_edges(self) -> list[Edge]:
        statement = queries.current_edges("all", self._connection.dialect.name)
        return self._edges(self._connection.execute(statement, {"until": self._until}).all())

    def dropped(self) -> set[Dataset]:
        """The datasets that were dropped, and not written since."""
        found = queries.dropped(self._until)
        return set(self._names.of_keys(self._connection.execute(found).scalars().all()).values())

    def column_lineage(self, keys: Collection[Hashable]) -> dict[Hashable, ColumnLineage]:
        """By `lineage_key`, with inputs under the names that edges use. A malformed facet is left out."""
        own, likely = _own(keys), _own(edge.lineage_key for edge in self._edges_ahead)
        self._edges_ahead = []
        packed = self._packed
        packed |= self._facets.packed({key for pair in (*own, *likely) for key in pair if key and key not in packed})
        read = {key: read_lineage(unpacked(packed.get(key[0])), unpacked(packed.get(key[1]))) for key in own}
        found: dict[Hashable, ColumnLineage] = {key: lineage for key, lineage in read.items() if lineage is not None}
        if not self._names.joins:
            return found
        mentioned = {
            use.dataset
            for lineage in found.values()
            for uses in (lineage.rows, *lineage.fields.values())
            for use in uses
        }
        renamed = {name: shown for name, shown in self._names.shown(mentioned).items() if name != shown}
        return {key: _renamed(lineage, renamed) for key, lineage in found.items()} if renamed else found

    def _adjacent(self, side: Side, wanted: Iterable[Dataset]) -> list[Edge]:
        shown, known = sorted(set(self._names.shown(wanted).values())), self._known[side]
        if missing := {name for name in shown if name not in known}:
            self._queries += 1
            ahead = {name for name in self._ahead(side, missing) if name not in known}
            missing |= ahead
            known |= {name: [] for name in missing}
            edges = self._edges(self._current(side, self._names.keys(missing)))
            self._edges_ahead = edges if len(edges) <= 2 * len(ahead) else []
            for edge in edges:
                known[(edge.source or edge.target) if side == "from" else edge.target].append(edge)
        return [edge for name in shown for edge in known[name]]

    def _current(self, which: Side | Literal["of"], keys: Iterable[int]) -> list[Any]:
        statement = queries.current_edges(which, self._connection.dialect.name)
        return rows_for(self._connection, statement, keys, until=self._until)

    def _ahead(self, side: Side, wanted: set[Dataset]) -> set[Dataset]:
        """What a deep walk is likely to ask for next, so that a long chain does not cost a query for each step.

        Never much more than it has asked for already, which bounds the waste when it stops early.
        """
        if self._queries <= _QUERIES_BEFORE_LOOKING_AHEAD or len(wanted) > _NARROW:
            return set()
        most = min(2 * len(self._known[side]) + _NARROW, _MOST_AHEAD)
        statement = queries.reachable(side, self._connection.dialect.name)
        rows = rows_for(self._connection, statement, self._names.keys(wanted), most=most)
        return set(self._names.of_keys(key for (key,) in rows).values())

    def _edges(self, found: Iterable[Any]) -> list[Edge]:
        rows = list(map(tuple, found))
        shown = self._names.of_keys({row[0] for row in rows} | {row[1] for row in rows})
        if self._names.joins:
            rows = self._without_superseded(rows, shown)
        lately, this_month = self._newest - _LEAST_SILENCE, self._newest - _SILENCE_WITH_NO_RHYTHM
        stopped = self._stopped({row[2] for row in rows if row[3] < lately})
        edges = {}
        for source_id, target_id, job_id, at, run_id, state, lineage, untraced, namespace, job in rows:
            source, target = shown.get(source_id), shown.get(target_id)
            evidence: Evidence
            if not run_id.startswith(DECLARATION):
                evidence = "stale" if job_id in stopped else "observed"
            elif state == "inferred":
                evidence, run_id = "stale" if at < this_month else "inferred", None
            else:
                evidence, run_id = "declared", None
            if source == target:  # An incremental job reads its own output.
                source = None
            edge = Edge(source, target, Job(namespace, job), evidence, run_id, lineage and (lineage, untraced))
            edges[*(source or _NO_NAME), *(target or _NO_NAME), namespace, job] = edge
        return [edges[order] for order in sorted(edges)]

    def _without_superseded(self, rows: list[Any], shown: dict[int, Dataset]) -> list[Any]:
        """A job that has written one dataset under two names has still only one latest write of it."""
        targets = self._names.groups(shown[row[1]] for row in rows if row[1] in shown)
        recorded = self._names.of_keys(self._names.keys(name for name, group in targets.items() if len(group) > 1))
        spellings = Counter(recorded.values())
        keys = {key: name for key, name in recorded.items() if spellings[name] > 1}
        rivals = self._current("into", keys)
        rivals.sort(key=lambda row: (row.state == "written", row.at, row.run_id))
        best = {(keys.get(row[1]), row[2]): row.run_id for row in rivals}
        return [row for row in rows if best.get((keys.get(row[1]), row[2]), row[4]) == row[4]]

    def _stopped(self, job_ids: set[int]) -> set[int]:
        starts: dict[int, list[int]] = {}
        for job_id, started_at in rows_for(self._connection, queries.recent_starts(), job_ids, until=self._until):
            starts.setdefault(job_id, []).append(started_at)
        return {job_id for job_id, times in starts.items() if self._newest - max(times) > _allowed_silence(times)}


def _own(keys: Iterable[Hashable]) -> list[tuple[int, Any]]:
    return [key for key in keys if isinstance(key, tuple) and isinstance(key[0], int)]


def _allowed_silence(starts: list[int]) -> int:
    longest_gap = max((later - earlier for earlier, later in pairwise(sorted(starts))), default=0)
    # Retries and mapped tasks start close together, and say nothing of a schedule.
    if len(starts) <= queries.RHYTHM_RUNS and longest_gap < _DAY // 2:
        return _SILENCE_WITH_NO_RHYTHM
    return max(_LEAST_SILENCE, _MISSED_RUNS * longest_gap)


def _renamed(lineage: ColumnLineage, renamed: dict[Dataset, Dataset]) -> ColumnLineage:
    def rename(uses: list[ColumnInput]) -> list[ColumnInput]:
        return [use._replace(dataset=renamed.get(use.dataset, use.dataset)) for use in uses]

    fields = {column: rename(uses) for column, uses in lineage.fields.items()}
    return ColumnLineage(fields, rename(lineage.rows), lineage.unknown)
