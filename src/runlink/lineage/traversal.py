"""Walks a graph downstream or upstream, by table or by column, nearest first."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Mapping
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from runlink.core.column_index import ROWS, TABLE, ColumnIndex, Crossing, Direction, index_edges
from runlink.core.names import Dataset
from runlink.lineage.graphs import NO_JOB, STRENGTH, EdgeSource
from runlink.store.keys import Job
from runlink.store.reads.graph import Edge, Evidence

_Parts = tuple[str, ...]
_WHOLE = (TABLE,)
_LINEAGE_KEY = attrgetter("lineage_key")
_NO_INDEX = index_edges("downstream", {})


class Reached(msgspec.Struct, gc=False):
    """A dataset on the walk. Following `parent` gives a shortest path back to a start."""

    depth: int
    parent: Dataset | None
    job: Job | None
    """The job between it and its parent."""
    evidence: Evidence
    """The weakest on that path."""
    columns: dict[str, str]
    """The columns reached, by their names in lower case."""
    rows: bool = False
    """A filter or a join is affected, and with it every column."""
    by_table: bool = False
    """It was reached as a whole table: as asked, or past a step with no column lineage."""


class Step(msgspec.Struct, gc=False):
    """An edge that was walked."""

    edge: Edge
    columns: list[tuple[str, str]]
    """Pairs of a source's and a target's column, in a column walk. `*` is every column. Some repeat."""
    gap: bool = False
    """Column lineage is missing or partial here, so the walk assumed the worst."""


class Walk(msgspec.Struct):
    reached: dict[Dataset, Reached]
    """Nearest first, with the starts at depth 0."""
    steps: list[Step]
    jobs: dict[Job, int]
    """Each job on the way, with its depth."""
    truncated: bool
    naming: set[Dataset] = set()
    """Those whose SQL names a column of the walk and takes nothing from it."""

    def readers(self) -> list[Job]:
        """The jobs on the way that write nothing."""
        return sorted({step.edge.job for step in self.steps if step.edge.target is None})

    def path(self, dataset: Dataset) -> list[Dataset]:
        """From a start to this dataset."""
        path = [dataset]
        while parent := self.reached[path[-1]].parent:
            path.append(parent)
        return path[::-1]


def walk(
    graph: EdgeSource,
    starts: Mapping[Dataset, Collection[str] | None],
    direction: Direction = "downstream",
    *,
    depth: int | None = None,
    limit: int | None = None,
    by_name: bool = False,
) -> Walk:
    """Walk from these columns of each start; None is the whole table. `limit` bounds the datasets reached.

    A walk follows values. `by_name` also goes down to all that would fail if a column went.
    """
    walker = _Walker(graph, direction, depth, limit, starts)
    walker.by_name = by_name and direction == "downstream"
    frontier: _Frontier = {
        start: dict.fromkeys([TABLE] if columns is None else [column.lower() for column in columns], "observed")
        for start, columns in starts.items()
    }
    level = 0
    while frontier:
        level += 1
        frontier = walker.advance(frontier, level)
    walker.jobs.pop(NO_JOB, None)
    return Walk(walker.reached, list(walker.steps.values()), walker.jobs, walker.truncated, walker.naming)


# What is new of each dataset: columns in lower case, ROWS or TABLE, each with the weakest evidence on its path.
_Frontier = dict[Dataset, dict[str, Evidence]]


def _logged_twice(edges: list[Edge]) -> set[int]:
    """A query log also sees the queries of jobs that report their columns. Its edges there are no gaps."""
    logged = [
        edge for edge in edges if not (edge.lineage_key or edge.run_id) and edge.evidence in ("inferred", "stale")
    ]
    traced = {edge.ends for edge in edges if edge.lineage_key} if logged else ()
    return {id(edge) for edge in logged if edge.ends in traced}


class _Walker:
    def __init__(
        self,
        graph: EdgeSource,
        direction: Direction,
        depth: int | None,
        limit: int | None,
        starts: Mapping[Dataset, Collection[str] | None],
    ) -> None:
        self.reached = {
            start: Reached(0, None, None, "observed", {c.lower(): c for c in columns or ()}, by_table=columns is None)
            for start, columns in starts.items()
        }
        self.steps: dict[int, Step] = {}
        self.jobs: dict[Job, int] = {}
        self.truncated = self.by_name = False
        self.naming: set[Dataset] = set()
        self._graph = graph
        self._direction = direction
        self._downstream = direction == "downstream"
        self._depth = sys.maxsize if depth is None else depth
        self._room = sys.maxsize if limit is None else limit + len(starts)
        self._edges: dict[Dataset | None, list[Edge]] = {}
        self._level = 0
        self._following: _Frontier = {}
        self._indexes: dict[Hashable, ColumnIndex] = {None: _NO_INDEX}
        self._logged_twice: set[int] = set()

    def advance(self, frontier: _Frontier, level: int) -> _Frontier:
        frontier = {near: frontier[near] for near in sorted(frontier)} if len(frontier) > 1 else frontier
        self._load(frontier)
        self._level, self._following = level, {}
        for near, parts in frontier.items():
            edges = self._edges[near]
            if TABLE in parts:
                for edge in edges:
                    self._take(edge, near, edge.target if self._downstream else edge.source, _WHOLE, parts[TABLE])
            # Once its rows are reached, its columns can reach nothing more.
            for part in (ROWS,) if ROWS in parts else parts:
                if part != TABLE:
                    self._follow_column(near, edges, part, parts[part])
        return self._following

    def _load(self, frontier: _Frontier) -> None:
        known = self._edges
        if new := [name for name in frontier if name not in known]:
            for name in new:
                known[name] = []
            for edge in self._graph.edges_from(new) if self._downstream else self._graph.edges_into(new):
                # With no source, the job has read its own output.
                known.setdefault((edge.source or edge.target) if self._downstream else edge.target, []).append(edge)
        by_column = [known[name] for name, parts in frontier.items() if len(parts) > 1 or TABLE not in parts]
        if by_column:
            edges = list(chain.from_iterable(by_column))
            self._logged_twice = _logged_twice(edges)
            if keys := set(map(_LINEAGE_KEY, edges)).difference(self._indexes):
                self._indexes |= self._graph.column_indexes(keys, self._direction)

    def _follow_column(self, near: Dataset, edges: list[Edge], part: str, evidence: Evidence) -> None:
        column = self.reached[near].columns.get(part, "*")
        for edge in [edge for edge in edges if id(edge) not in self._logged_twice] if self._logged_twice else edges:
            end = edge.target if self._downstream else edge.source
            if self.truncated and len(self.reached) >= self._room and end and end not in self.reached:
                continue  # Of thousands of readers, most may lie past the limit.
            far, (beyond, assumed) = self._cross(edge, near, part)
            if beyond and (step := self._take(edge, near, far, beyond, evidence)):
                step.gap |= assumed
                for name in beyond:
                    other = "*" if name in (ROWS, TABLE) else name
                    step.columns.append((column, other) if self._downstream else (other, column))
                    if name == ROWS:
                        break  # Every column follows, which `*` has said.

    def _cross(self, edge: Edge, near: Dataset, part: str) -> tuple[Dataset | None, Crossing]:
        index = self._indexes.get(edge.lineage_key, _NO_INDEX)
        if edge.source and not self._downstream:
            return edge.source, index.up(edge.source, part)
        if edge.source:
            if index.named and self.by_name and edge.target and index.only_names(near, part):
                self.naming.add(edge.target)
                part = ROWS
            return edge.target, index.down(near, part)
        # A job that reads its own output mostly just appends to it, so missing lineage is no gap here.
        if self._downstream:
            return near, index.down(near, part) if near in index.sources else ((), False)
        own, assumed = index.up(near, part)
        own = own[:-1] if assumed else own
        return (near, (own, False)) if own else (None, (_WHOLE, False))

    def _take(self, edge: Edge, near: Dataset, far: Any, beyond: _Parts, evidence: Evidence) -> Step | None:
        """Walk an edge, unless that goes past the depth or the limit."""
        level, node = self._level, self.reached.get(far)
        if node is None and (level > self._depth or (far is not None and len(self.reached) >= self._room)):
            self.truncated = True
            return None
        step = self.steps.get(id(edge))
        if step is None:
            step = self.steps[id(edge)] = Step(edge, [])
            self.jobs.setdefault(edge.job, level)
        if far is None or (node is not None and node.depth < level and node.by_table and beyond is _WHOLE):
            return step
        if STRENGTH[edge.evidence] < STRENGTH[evidence]:
            evidence = edge.evidence
        if node is None:
            node = self.reached[far] = Reached(level, near, edge.job, evidence, {})
        elif node.depth == level and STRENGTH[evidence] > STRENGTH[node.evidence]:
            node.parent, node.job, node.evidence = near, edge.job, evidence
        self._arrive(far, node, beyond, evidence)
        return step

    def _arrive(self, far: Dataset, node: Reached, beyond: _Parts, evidence: Evidence) -> None:
        """A part goes on if it is new, or has stronger evidence than another path of this length gave it."""
        following = self._following.get(far)
        for part in beyond:
            if part == TABLE:
                known, node.by_table = node.by_table, True
            elif part == ROWS:
                known, node.rows = node.rows, True
            else:
                spelling, part = part, part.lower()
                known = part in node.columns
                node.columns.setdefault(part, spelling)
            if not known or (following and part in following and STRENGTH[evidence] > STRENGTH[following[part]]):
                if following is None:
                    following = self._following[far] = {}
                following[part] = evidence
