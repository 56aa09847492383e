"""Walks a graph downstream or upstream, by table or by column, nearest first."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Mapping
from typing import Literal

import msgspec

from runlink.answers.crossing import ROWS, TABLE, Crossing, Parts
from runlink.answers.graphs import NO_JOB, STRENGTH, EdgeSource
from runlink.core.names import Dataset
from runlink.store.keys import Job
from runlink.store.reads.graph import Edge, Evidence

Direction = Literal["downstream", "upstream"]

_WHOLE: Parts = [(TABLE, False)]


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
    columns: set[tuple[str, str]]
    """Pairs of a source's and a target's column, in a column walk. `*` stands for every column."""
    gap: bool = False
    """Column lineage is missing or partial here, so the walk assumed the worst."""


class Walk(msgspec.Struct):
    reached: dict[Dataset, Reached]
    """Nearest first, with the starts at depth 0."""
    steps: list[Step]
    jobs: dict[Job, int]
    """Each job on the way, with its depth."""
    truncated: bool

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
) -> Walk:
    """Walk from these columns of each start; None is the whole table. `limit` bounds the datasets reached."""
    walker = _Walker(graph, direction == "downstream", depth, limit, starts)
    frontier: _Frontier = {
        start: dict.fromkeys([TABLE] if columns is None else [column.lower() for column in columns], "observed")
        for start, columns in starts.items()
    }
    level = 0
    while frontier:
        level += 1
        frontier = walker.advance(frontier, level)
    return Walk(walker.reached, walker.steps, walker.jobs, walker.truncated)


# What is new of each dataset: columns in lower case, ROWS or TABLE, each with the weakest evidence on its path.
_Frontier = dict[Dataset, dict[str, Evidence]]


def _echoes(edges: list[Edge]) -> set[Edge]:
    """A query log also sees the queries of jobs that report their columns. Its edge there is no gap."""
    logged = [edge for edge in edges if edge.run_id is None and edge.evidence in ("inferred", "stale")]
    traced = {edge[:2] for edge in edges if edge.lineage_key} if logged else ()
    return {edge for edge in logged if edge.lineage_key is None and edge[:2] in traced}


class _Walker:
    def __init__(
        self,
        graph: EdgeSource,
        downstream: bool,
        depth: int | None,
        limit: int | None,
        starts: Mapping[Dataset, Collection[str] | None],
    ) -> None:
        self.reached = {
            start: Reached(0, None, None, "observed", {c.lower(): c for c in columns or ()}, by_table=columns is None)
            for start, columns in starts.items()
        }
        self.steps: list[Step] = []
        self.jobs: dict[Job, int] = {}
        self.truncated = False
        self._graph = graph
        self._downstream = downstream
        self._depth = sys.maxsize if depth is None else depth
        self._room = sys.maxsize if limit is None else limit + len(starts)
        self._edges: dict[Dataset | None, list[Edge]] = {}
        self._walked: dict[int, Step] = {}
        self._crossings: dict[Hashable, Crossing] = {None: Crossing(None)}

    def advance(self, frontier: _Frontier, level: int) -> _Frontier:
        self._load(frontier)
        following: _Frontier = {}
        for near in sorted(frontier):
            parts = frontier[near]
            if ROWS in parts:  # Its columns can reach nothing more.
                parts = {part: parts[part] for part in (ROWS, TABLE) if part in parts}
            echoes = _echoes(self._edges[near]) if parts.keys() != {TABLE} else ()
            for edge in self._edges[near]:
                for part, evidence in parts.items():
                    if part != TABLE and edge in echoes:
                        continue
                    far, beyond = self._cross(edge, near, part)
                    if not beyond or not self._has_room(far, level):
                        continue
                    step = self._walked.get(id(edge)) or self._record(edge, level)
                    if part != TABLE:
                        self._light(step, self.reached[near].columns.get(part, "*"), beyond)
                    if far is not None:
                        weakest = evidence if STRENGTH[evidence] < STRENGTH[edge.evidence] else edge.evidence
                        self._arrive(far, beyond, Reached(level, near, edge.job, weakest, {}), following)
        return following

    def _load(self, frontier: _Frontier) -> None:
        if new := [name for name in frontier if name not in self._edges]:
            self._edges |= {name: [] for name in new}
            for edge in self._graph.edges_from(new) if self._downstream else self._graph.edges_into(new):
                # With no source, the job has read its own output.
                near = (edge.source or edge.target) if self._downstream else edge.target
                self._edges.setdefault(near, []).append(edge)
        by_column = (name for name, parts in frontier.items() if len(parts) > 1 or TABLE not in parts)
        wanted = {edge.lineage_key for name in by_column for edge in self._edges[name]}
        if keys := [key for key in wanted if key not in self._crossings]:
            found = self._graph.column_lineage(keys)
            self._crossings |= {key: Crossing(found.get(key)) for key in keys}

    def _cross(self, edge: Edge, near: Dataset, part: str) -> tuple[Dataset | None, Parts]:
        far = edge.target if self._downstream else edge.source
        if part == TABLE:
            return far, _WHOLE
        crossing = self._crossings[edge.lineage_key]
        if edge.source:
            return far, crossing.down(near, part) if self._downstream else crossing.up(edge.source, part)
        # A job that reads its own output mostly just appends to it, so missing lineage is no gap here.
        if self._downstream:
            return near, crossing.down(near, part) if crossing.mentions(near) else []
        own: Parts = [(name, assumed) for name, assumed in crossing.up(near, part) if not assumed]
        return (near, own) if own else (None, _WHOLE)

    def _has_room(self, far: Dataset | None, level: int) -> bool:
        if far in self.reached or (level <= self._depth and (far is None or len(self.reached) < self._room)):
            return True
        self.truncated = True
        return False

    def _record(self, edge: Edge, level: int) -> Step:
        step = self._walked[id(edge)] = Step(edge, set())
        self.steps.append(step)
        if edge.job != NO_JOB:
            self.jobs.setdefault(edge.job, level)
        return step

    def _light(self, step: Step, column: str, beyond: Parts) -> None:
        for part, assumed in beyond:
            other = "*" if part in (ROWS, TABLE) else part
            step.columns.add((column, other) if self._downstream else (other, column))
            step.gap |= assumed
            if part == ROWS:
                return  # Every column follows, which `*` has said.

    def _arrive(self, far: Dataset, beyond: Parts, arrival: Reached, following: _Frontier) -> None:
        """A part goes on if it is new, or has stronger evidence than another path of this length gave it."""
        node, evidence = self.reached.setdefault(far, arrival), arrival.evidence
        if node.depth == arrival.depth and STRENGTH[evidence] > STRENGTH[node.evidence]:
            node.parent, node.job, node.evidence = arrival.parent, arrival.job, evidence
        for spelling, _ in beyond:
            part = spelling.lower()
            if part == TABLE:
                known, node.by_table = node.by_table, True
            elif part == ROWS:
                known, node.rows = node.rows, True
            else:
                known = part in node.columns
                node.columns.setdefault(part, spelling)
            rival = following[far].get(part) if known and far in following else None
            if not known or (rival is not None and STRENGTH[evidence] > STRENGTH[rival]):
                following.setdefault(far, {})[part] = evidence
