"""Walks upstream from the wrong data and the good data in step, pairing the versions that each read."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from runlink.core.column_index import ColumnIndex, Direction
from runlink.core.names import Dataset
from runlink.lineage.graphs import ListedGraph
from runlink.lineage.history import History
from runlink.lineage.traversal import Walk, walk
from runlink.quality.deadlines.cadence import is_overdue, usual_gap
from runlink.quality.taint.progress import Progress
from runlink.quality.taint.states import State, Tracer
from runlink.store.reads.graph import Edge
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import DAWN, TICK, Window

HISTORY = 28
"""Earlier versions of a dataset that its cadence is learnt from."""
MAX_CHANGES = 100
"""Versions of one dataset, since the good one, that are looked through for the first with a change."""


@dataclass(eq=False)
class Pair:
    bad: State
    good: State | None
    """None where the good data was not built from this dataset, or there is no good data."""
    read_at: datetime
    good_read_at: datetime | None
    patience: timedelta = timedelta()
    """How much later than usual a version may be."""
    before: list[Write] = field(default_factory=list)
    """The good version and those before it, oldest first."""
    after: list[Write] = field(default_factory=list)
    """Those since, up to the bad one."""
    attempts: list[Write] = field(default_factory=list)
    """Since the good version, oldest first."""

    @property
    def dataset(self) -> Dataset:
        return self.bad.dataset

    @property
    def old(self) -> Write | None:
        return self.good.version if self.good else None

    @property
    def last_attempt(self) -> Write | None:
        """A run that should have replaced the version that was read."""
        last = self.attempts[-1] if self.attempts else None
        return last if last and (not self.bad.version or last.at > self.bad.version.at) else None

    @property
    def runs(self) -> list[Write]:
        """The good version and each run since that may have had other code or inputs; or nothing to compare."""
        tried = [self.last_attempt] if self.last_attempt and self.last_attempt.state in ("failed", "partial") else []
        return [self.old, *self.after, *tried] if self.old and (self.after or tried) else []

    @cached_property
    def times(self) -> list[datetime]:
        return [version.at for version in (*self.before, *self.after)][-HISTORY:]

    @cached_property
    def overdue(self) -> bool:
        gap = usual_gap(self.times)
        if not self.bad.is_table or not gap:
            return False
        # Start times wander. A reader that comes as often as the writer, and finds the same version twice, is sure.
        read_twice = self.good_read_at and not self.after and self.read_at - self.good_read_at > 0.9 * gap
        return is_overdue(self.times, self.read_at, self.patience or (-0.1 * gap if read_twice else timedelta()))


class _Compared(ListedGraph):
    def __init__(self, edges: list[Edge], indexes: dict[Hashable, ColumnIndex]) -> None:
        super().__init__(edges, lambda _: None)
        self._indexes = indexes

    def column_indexes(
        self, keys: Collection[Hashable], direction: Direction = "upstream"
    ) -> dict[Hashable, ColumnIndex]:
        return {key: self._indexes[key] for key in keys if key in self._indexes}


class Comparison:
    def __init__(self, history: History, tracer: Tracer, top: Pair) -> None:
        self.top = top
        self.pairs: list[Pair] = []
        """Nearest first. A dataset has several when it was read at several versions."""
        self.readers: dict[Dataset, dict[Dataset, None]] = {top.dataset: {}}
        """What each dataset feeds on the way to the top, the nearest to the top first."""
        self._history = history
        self._tracer = tracer
        seen: set[object] = set()
        listed: set[object] = set()
        level, changes = [top], 0
        progress = Progress(history.versions, "into")
        while level:
            if ahead := progress.enter([pair.dataset for pair in level]):
                self._load_ahead(ahead, max(pair.read_at for pair in level), changes)
            self._load(level)
            changes = max(len(pair.after) + len(pair.attempts) for pair in level)
            for pair in level:
                key = pair.dataset, pair.bad.version, pair.old, pair.bad.fault, pair.last_attempt, pair.overdue
                if key not in listed:
                    listed.add(key)
                    self.pairs.append(pair)
            found = self._inputs(level)
            level = [pair for reading, pair in found.items() if reading not in seen]
            seen.update(found)
        # The walk stops at what is unchanged, but a run beyond that may have failed since.
        for state in top.bad.upstream():
            for input_state in state.inputs:
                self.readers.setdefault(input_state.dataset, {}).setdefault(state.dataset)

    @cached_property
    def derived(self) -> set[Dataset]:
        """Those that are built from others."""
        return {pair.dataset for pair in self.pairs if pair.bad.inputs}

    def feeding(self, starts: Mapping[Dataset, Collection[str] | None]) -> Walk:
        """What upstream can bear on these columns, by the lineage of the very versions that are compared."""
        # The good version's lineage counts too: the fault may be that a column is no longer used.
        writes = {write for pair in self.pairs for write in (pair.bad.version, pair.old) if write}
        edges = [
            Edge(source, write.dataset, write.job, "observed", write.run_id, write.lineage_key)
            for write, sources in self._history.versions.inputs(writes).items()
            for source in sources
        ]
        graph = self._tracer.virtual.graph
        edges += (it for it in graph.edges_into({it.dataset for it in self.pairs if not it.bad.version}) if it.source)
        found = walk(_Compared(edges, {}), dict.fromkeys(starts), "upstream")
        if all(columns is None for columns in starts.values()):
            return found
        keys = {edge.lineage_key for edge in edges if edge.target in found.reached} - {None}
        return walk(_Compared(edges, graph.column_indexes(keys, "upstream")), starts, "upstream")

    def path(self, dataset: Dataset) -> list[Dataset]:
        path = [dataset]
        while path[-1] != self.top.dataset:
            path.append(next(iter(self.readers[path[-1]])))
        return path

    def _load_ahead(self, datasets: set[Dataset], until: datetime, changes: int) -> None:
        """`changes` is how many runs each is likely to have had since its good version."""
        self._history.versions.preload(datasets, until, HISTORY + changes + 1)
        self._history.versions.preload(datasets, until, changes + 1, "attempts")

    def _load(self, pairs: list[Pair]) -> None:
        versions = self._history.versions
        before, after, tried = {}, {}, {}
        for pair in pairs:
            old = pair.old or pair.bad.version
            since = old.at + TICK if old else DAWN
            before[pair] = Window(pair.dataset, until=since - TICK if old else DAWN)
            after[pair] = Window(pair.dataset, since, pair.bad.version.at if pair.bad.version else DAWN)
            tried[pair] = Window(pair.dataset, since, pair.read_at)
        earlier, later = versions.writes(before.values(), HISTORY), versions.writes(after.values(), MAX_CHANGES)
        attempts = versions.writes(tried.values(), MAX_CHANGES, "attempts")
        for pair in pairs:
            pair.before, pair.after = earlier[before[pair]][::-1], later[after[pair]][::-1]
            pair.attempts = attempts[tried[pair]][::-1]

    def _inputs(self, pairs: list[Pair]) -> dict[object, Pair]:
        # A table that was not rebuilt is explained by what its run would have read.
        stalled = {
            pair: (write, pair.last_attempt.started_at if pair.last_attempt else pair.read_at)
            for pair in pairs
            if (pair.last_attempt or pair.overdue) and (write := pair.bad.version or pair.last_attempt)
        }
        names = self._history.versions.inputs(write for write, _ in stalled.values())
        moments = [(name, at) for write, at in stalled.values() for name in names[write]]
        unread = self._tracer.states(moments) if moments else {}
        found: dict[object, Pair] = {}
        for pair in pairs:
            reads = []
            if pair.bad is not pair.good or pair.bad.status != "good":
                reads += [(state, min(pair.bad.reads_at, pair.read_at), False) for state in pair.bad.inputs]
            if pair in stalled:
                write, at = stalled[pair]
                reads += [(unread[name, at], at, True) for name in names[write]]
            good = {state.dataset: state for state in pair.good.inputs} if pair.good else {}
            good_at = pair.good.reads_at if pair.good else None
            for state, at, is_supposed in reads:
                self.readers.setdefault(state.dataset, {})[pair.dataset] = None
                source = Pair(state, good.get(state.dataset), at, good_at, pair.patience * (at == pair.read_at))
                found.setdefault((source.bad, source.good, is_supposed), source)
        return found
