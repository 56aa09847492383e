"""Walks a graph downstream or upstream, by table or by column, nearest first."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Literal

import msgspec

from runlink.answers.crossing import ROWS, TABLE, Crossing
from runlink.answers.graphs import NO_JOB, STRENGTH, EdgeSource
from runlink.core.names import Dataset
from runlink.store.keys import Job
from runlink.store.reads.graph import Edge, Evidence

Direction = Literal["downstream", "upstream"]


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
    return Walk(walker.reached, list(walker.steps.values()), walker.jobs, walker.truncated)


# What is new of each dataset: columns in lower case, ROWS or TABLE, each with the weakest evidence on its path.
_Frontier = dict[Dataset, dict[str, Evidence]]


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
        self.steps: dict[Edge, Step] = {}
        self.jobs: dict[Job, int] = {}
        self.truncated = False
        self._graph = graph
        self._downstream = downstream
        self._depth = float("inf") if depth is None else depth
        self._room = float("inf") if limit is None else limit + len(starts)
        self._edges: dict[Dataset | None, list[Edge]] = {}
        self._crossings: dict[Hashable, Crossing] = {None: Crossing(None)}

    def advance(self, frontier: _Frontier, level: int) -> _Frontier:
        self._load(frontier)
        following: _Frontier = {}
        for near in sorted(frontier):
            parts = frontier[near]
            for edge in self._edges[near]:
                far = edge.target if self._downstream else edge.source
                for part, far_part, gap in self._cross(edge, near, parts):
                    if far is not None and far not in self.reached and self._is_full(level):
                        self.truncated = True
                    elif far is not None or level <= self._depth:
                        self._record(edge, near, part, far_part, gap, level)
                        evidence = parts[part] if STRENGTH[parts[part]] < STRENGTH[edge.evidence] else edge.evidence
                        if far is not None and self._arrive(far, far_part, near, edge, evidence, level, following):
                            following.setdefault(far, {})[far_part.lower()] = evidence
                    else:
                        self.truncated = True
        return following

    def _is_full(self, level: int) -> bool:
        return level > self._depth or len(self.reached) >= self._room

    def _load(self, frontier: _Frontier) -> None:
        if new := [name for name in frontier if name not in self._edges]:
            self._edges |= {name: [] for name in new}
            for edge in self._graph.edges_from(new) if self._downstream else self._graph.edges_into(new):
                # With no source, the job has read its own output.
                near = (edge.source or edge.target) if self._downstream else edge.target
                self._edges.setdefault(near, []).append(edge)
        by_column = (name for name, parts in frontier.items() if len(parts) > 1 or TABLE not in parts)
        if keys := {edge.lineage_key for name in by_column for edge in self._edges[name]} - self._crossings.keys():
            found = self._graph.column_lineage(keys)
            self._crossings |= {key: Crossing(found.get(key)) for key in keys}

    def _cross(self, edge: Edge, near: Dataset, parts: Collection[str]) -> Iterator[tuple[str, str, bool]]:
        for part in parts:
            if part == TABLE:
                yield TABLE, TABLE, False
            elif self._downstream:
                for far_part, gap in self._crossings[edge.lineage_key].down(near, part):
                    yield part, far_part, gap
            else:
                for far_part, gap in self._crossings[edge.lineage_key].up(edge.source, part):
                    yield part, far_part, gap

    def _record(self, edge: Edge, near: Dataset, part: str, far_part: str, gap: bool, level: int) -> None:
        step = self.steps.get(edge)
        if step is None:
            step = self.steps[edge] = Step(edge, set())
            if edge.job != NO_JOB:
                self.jobs.setdefault(edge.job, level)
        if part != TABLE:
            pair = self.reached[near].columns.get(part, "*"), "*" if far_part in (ROWS, TABLE) else far_part
            step.columns.add(pair if self._downstream else pair[::-1])
            step.gap |= gap and edge.source is not None

    def _arrive(
        self, far: Dataset, part: str, near: Dataset, edge: Edge, evidence: Evidence, level: int, following: _Frontier
    ) -> bool:
        """Whether this part of the dataset is new, or has stronger evidence than another path of this length gave."""
        node = self.reached.get(far)
        if node is None:
            node = self.reached[far] = Reached(level, near, edge.job, evidence, {})
        elif node.depth == level and STRENGTH[evidence] > STRENGTH[node.evidence]:
            node.parent, node.job, node.evidence = near, edge.job, evidence
        if part == TABLE:
            known, node.by_table = node.by_table, True
        elif part == ROWS:
            known, node.rows = node.rows, True
        else:
            known = part.lower() in node.columns
            node.columns.setdefault(part.lower(), part)
        rival = following[far].get(part.lower()) if known and far in following else None
        return not known or (rival is not None and STRENGTH[evidence] > STRENGTH[rival])
