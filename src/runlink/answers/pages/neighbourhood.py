"""The part of the graph around one dataset that fits in a picture. The rest is counted in folds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from heapq import nsmallest

import msgspec

from runlink.core.column_index import Direction
from runlink.core.names import Dataset
from runlink.lineage.audience import described
from runlink.lineage.graphs import STRENGTH
from runlink.lineage.history import History, HistoryGraph
from runlink.lineage.metadata import profiles
from runlink.lineage.traversal import walk
from runlink.quality.conditions import Condition, conditions
from runlink.quality.taint.states import Tracer
from runlink.store.reads.graph import Edge, Evidence

BOTH: tuple[Direction, ...] = ("upstream", "downstream")
MAX_NODES = 150
_DEPTH = 4
_SIDE = 14
"""How many datasets each side shows before anything is opened."""
_FAN = 6
_OPENED = 12
_MOST_TRACED = 2500
_READER = "\0"
"""Starts the namespace of a job that only reads, which no dataset's can."""


class Place(msgspec.Struct):
    id: str
    """NAMESPACE#NAME."""
    name: str
    kind: str
    """That of a dataset, or `job` for one that only reads."""
    tier: int | None
    condition: Condition | None
    lit: bool | None
    """Whether the chosen column's path goes through it; None with no column, or when that is not known."""
    columns: list[str]
    """Those on that path. `*` is all of them, and `?` unknown ones."""

    @property
    def word(self) -> str:
        """It is called good only on evidence."""
        if not self.condition:
            return "reads only"
        word, status = self.condition.word, self.condition.status
        return "unchecked" if word == "good" and status.checked == "unchecked" and not status.measured_at else word


class Line(msgspec.Struct):
    source: str
    target: str
    evidence: Evidence
    job: str
    lit: bool | None


class Fold(msgspec.Struct):
    """Neighbours of a place that are not shown."""

    of: str
    direction: Direction
    count: int

    @property
    def key(self) -> str:
        """Pass it in `opened` to show some of them, and again for more."""
        return f"{self.direction}:{self.of}"


class Neighbourhood(msgspec.Struct):
    places: list[Place]
    """The start is first."""
    lines: list[Line]
    folds: list[Fold]
    column: str | None

    @property
    def is_full(self) -> bool:
        """No further fold can be opened."""
        return len(self.places) >= MAX_NODES


def neighbourhood(
    history: History,
    start: Dataset,
    column: str | None = None,
    opened: Sequence[str] = (),
    directions: Sequence[Direction] = BOTH,
    tracer: Tracer | None = None,
) -> Neighbourhood:
    graph, tracer = history.graph(), Tracer(history) if tracer is None else tracer
    path = _Path(graph, start, column, directions)
    wrong = {state.dataset for state in tracer.state(start).upstream() if state.status != "good"}
    chooser = _Chooser(history, graph, start, Counter(opened), path.columns or wrong)
    for direction in directions:
        chooser.spread(direction)
    known = profiles(history, (name for name in chooser.shown if not _is_reader(name)), definitions=False)
    judged = conditions(history, tracer, known)
    places = [
        Place(
            str(name),
            name.name,
            known[name].kind if name in known else "job",
            known[name].tier if name in known else None,
            judged.get(name),
            path.lights(name in path.columns),
            path.columns.get(name, []),
        )
        for name in chooser.shown
    ]
    lines = [
        Line(str(source), str(target), edge.evidence, edge.job.name, path.lights((source, target) in path.pairs))
        for (source, target), edge in chooser.edges.items()
        if source in chooser.shown and target in chooser.shown
    ]
    return Neighbourhood(places, lines, chooser.folds(), column)


def _is_reader(name: Dataset) -> bool:
    return name.namespace.startswith(_READER)


def _target(edge: Edge) -> Dataset:
    return edge.target or Dataset(_READER + edge.job.namespace, edge.job.name)


class _Path:
    """Where a column comes from and goes to."""

    def __init__(self, graph: HistoryGraph, start: Dataset, column: str | None, directions: Iterable[Direction]):
        self.columns: dict[Dataset, list[str]] = {}
        self.pairs: set[tuple[Dataset | None, Dataset]] = set()
        walks = [walk(graph, {start: [column]}, way, limit=_MOST_TRACED, by_name=True) for way in directions if column]
        self._whole = bool(walks) and not any(walked.truncated for walked in walks)
        for walked in walks:
            self.pairs |= {(step.edge.source, _target(step.edge)) for step in walked.steps}
            self.columns |= {_target(step.edge): [] for step in walked.steps if step.edge.target is None}
            for name, reached in walked.reached.items():
                listed = sorted(reached.columns.values())
                self.columns[name] = [*listed, "?"] if reached.by_table else ["*"] if reached.rows else listed

    def lights(self, reached: bool) -> bool | None:
        return True if reached else False if self._whole else None


class _Chooser:
    """Picks what to show: nearest first; within a wide fan those that are `wanted`, then the most critical."""

    def __init__(
        self, history: History, graph: HistoryGraph, start: Dataset, opened: Counter[str], wanted: Collection[Dataset]
    ) -> None:
        self.shown = {start: None}
        self.edges: dict[tuple[Dataset, Dataset], Edge] = {}
        self._history = history
        self._graph = graph
        self._start = start
        self._opened = opened
        self._wanted = wanted
        self._neighbours: dict[tuple[Direction, Dataset], set[Dataset]] = {}

    def spread(self, direction: Direction) -> None:
        # What was opened has room of its own, so that opening one fold never closes another.
        level, room, depth = [self._start], _SIDE, 0
        unasked = {self._start}
        while level:
            depth += 1
            self._load(direction, level)
            following = []
            parents = unasked.intersection(level) if depth <= _DEPTH else set()
            offered = self._offered(direction, parents, room)
            for near in level:
                hidden = self._neighbours[direction, near].difference(self.shown)
                count = len(hidden & offered) if near in parents else 0
                free = min(room, count if count <= _FAN + 2 else _FAN)
                asked = _OPENED * self._opened[f"{direction}:{near}"]
                chosen = self._first(hidden, min(free + asked, MAX_NODES - len(self.shown)))
                room -= free
                unasked.update(chosen[:free])
                self.shown |= dict.fromkeys(chosen)
                following += [name for name in chosen if not _is_reader(name)]
            level = following

    def folds(self) -> list[Fold]:
        counts = {key: len(others.difference(self.shown)) for key, others in self._neighbours.items()}
        return [Fold(str(near), direction, count) for (direction, near), count in counts.items() if count]

    def _offered(self, direction: Direction, parents: set[Dataset], room: int) -> set[Dataset]:
        """A part of each of many fans would be a tangle, so a level goes on whole, or where wanted, or not at all."""
        beyond = {far for near in parents for far in self._neighbours[direction, near]}.difference(self.shown)
        choices = beyond, {far for far in beyond if far in self._wanted}
        return next((it for it in choices if len(parents) == 1 or len(it) <= min(room, _FAN + 2)), set())

    def _load(self, direction: Direction, level: list[Dataset]) -> None:
        self._neighbours |= {(direction, name): set() for name in level}
        downstream = direction == "downstream"
        for edge in self._graph.edges_from(level) if downstream else self._graph.edges_into(level):
            if edge.source:
                pair = edge.source, _target(edge)
                near, far = pair if downstream else pair[::-1]
                self._neighbours[direction, near].add(far)
                if pair not in self.edges or STRENGTH[edge.evidence] > STRENGTH[self.edges[pair].evidence]:
                    self.edges[pair] = edge

    def _first(self, names: set[Dataset], count: int) -> list[Dataset]:
        if count <= 0 or len(names) <= 1:
            return list(names)[: max(count, 0)]
        names = wanted if len(wanted := names.intersection(self._wanted)) >= count else names
        known = profiles(self._history, names, definitions=False)
        # Thousands of datasets share a few profiles.
        samples = {id(profile): (name, profile) for name, profile in known.items()}
        urgency = {key: described(*sample).urgency for key, sample in samples.items()}
        return nsmallest(count, names, key=lambda name: (name not in self._wanted, urgency[id(known[name])], name))
