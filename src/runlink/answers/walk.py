"""Walks a graph downstream or upstream, by table or by column, nearest first."""

from __future__ import annotations

import sys
from collections.abc import Collection, Hashable, Mapping
from typing import Any, Literal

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
    walker = _Walker(graph, direction == "downstream", depth, limit, starts)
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


def _without_echoes(edges: list[Edge]) -> list[Edge]:
    """A query log also sees the queries of jobs that report their columns. Its edge there is no gap."""
    logged = {
        edge for edge in edges if not (edge.lineage_key or edge.run_id) and edge.evidence in ("inferred", "stale")
    }
    if not logged:
        return edges
    traced = {edge[:2] for edge in edges if edge.lineage_key}
    return [edge for edge in edges if edge not in logged or edge[:2] not in traced]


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
        self.steps: dict[int, Step] = {}
        self.jobs: dict[Job, int] = {}
        self.truncated = self.by_name = False
        self.naming: set[Dataset] = set()
        self._graph = graph
        self._downstream = downstream
        self._depth = sys.maxsize if depth is None else depth
        self._room = sys.maxsize if limit is None else limit + len(starts)
        self._edges: dict[Dataset | None, list[Edge]] = {}
        self._level = 0
        self._following: _Frontier = {}
        self._crossings: dict[Hashable, Crossing] = {None: Crossing(None)}

    def advance(self, frontier: _Frontier, level: int) -> _Frontier:
        frontier = {near: frontier[near] for near in sorted(frontier)} if len(frontier) > 1 else frontier
        self._load(frontier)
        self._level, self._following = level, {}
        for near, parts in frontier.items():
            edges = self._edges[near]
            if TABLE in parts:
                evidence, end = parts[TABLE], 1 if self._downstream else 0
                for edge in edges:
                    self._take(edge, near, edge[end], _WHOLE, evidence)
                if len(parts) == 1:
                    continue
            self._follow_columns(near, edges, parts)
        return self._following

    def _load(self, frontier: _Frontier) -> None:
        known = self._edges
        if new := [name for name in frontier if name not in known]:
            for name in new:
                known[name] = []
            for edge in self._graph.edges_from(new) if self._downstream else self._graph.edges_into(new):
                # With no source, the job has read its own output.
                known.setdefault((edge.source or edge.target) if self._downstream else edge.target, []).append(edge)
        if by_column := [name for name, parts in frontier.items() if len(parts) > 1 or TABLE not in parts]:
            wanted = {edge.lineage_key for name in by_column for edge in known[name]}
            if keys := wanted.difference(self._crossings):
                found = self._graph.wiring(keys)
                self._crossings |= {key: Crossing(found.get(key)) for key in keys}

    def _follow_columns(self, near: Dataset, edges: list[Edge], parts: dict[str, Evidence]) -> None:
        spellings, edges = self.reached[near].columns, _without_echoes(edges)
        # Once its rows are reached, its columns can reach nothing more.
        for part, evidence in [(ROWS, parts[ROWS])] if ROWS in parts else parts.items():
            for edge in () if part == TABLE else edges:
                far, beyond = self._cross(edge, near, part)
                if beyond and (step := self._take(edge, near, far, beyond, evidence)):
                    self._light(step, spellings.get(part, "*"), beyond)

    def _cross(self, edge: Edge, near: Dataset, part: str) -> tuple[Dataset | None, Parts]:
        far = edge.target if self._downstream else edge.source
        crossing = self._crossings[edge.lineage_key]
        if edge.source:
            if crossing.named and self.by_name and far and crossing.only_names(near, part):
                self.naming.add(far)
                part = ROWS
            return far, crossing.down(near, part) if self._downstream else crossing.up(edge.source, part)
        # A job that reads its own output mostly just appends to it, so missing lineage is no gap here.
        if self._downstream:
            return near, crossing.down(near, part) if crossing.mentions(near) else []
        own: Parts = [(name, assumed) for name, assumed in crossing.up(near, part) if not assumed]
        return (near, own) if own else (None, _WHOLE)

    def _take(self, edge: Edge, near: Dataset, far: Any, beyond: Parts, evidence: Evidence) -> Step | None:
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

    def _light(self, step: Step, column: str, beyond: Parts) -> None:
        for part, assumed in beyond:
            other = "*" if part in (ROWS, TABLE) else part
            step.columns.append((column, other) if self._downstream else (other, column))
            step.gap |= assumed
            if part == ROWS:
                return  # Every column follows, which `*` has said.

    def _arrive(self, far: Dataset, node: Reached, beyond: Parts, evidence: Evidence) -> None:
        """A part goes on if it is new, or has stronger evidence than another path of this length gave it."""
        following = self._following.get(far)
        for part, _ in beyond:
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
