"""Walks upstream through the versions that each run really read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from runlink.core.names import Dataset
from runlink.core.reach import nearest_first
from runlink.lineage.history import History
from runlink.quality.figures.judge import Judge
from runlink.quality.figures.model import wrong_columns
from runlink.quality.figures.readings import look_back
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.faults import Fault, Taint, failed_versions, lapse_before, unusual_faults
from runlink.quality.taint.lasting_faults import lasting_faults
from runlink.quality.taint.progress import Progress
from runlink.quality.taint.spread import downstream
from runlink.quality.taint.virtual_datasets import VirtualDatasets, lowest
from runlink.store.reads.partitions import WHOLE
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

Moment = tuple[Dataset, datetime]


@dataclass(eq=False, slots=True, repr=False)
class State:
    """A dataset as a reader found it. All readers of one version of a table share a state."""

    dataset: Dataset
    version: Write | None
    is_table: bool
    """Whether its version fixes its data. That of a view, a dashboard or an unwritten source moves."""
    reads_at: datetime
    """The time whose data it holds of its inputs."""
    fault: Fault | None
    parent: State | None
    """The reader through which it was found."""
    parts: frozenset[str] = WHOLE
    """Those that the reader read."""
    inputs: list[State] = field(default_factory=list)
    source: Fault | None = None
    """The first fault upstream, by `Fault.order`."""

    @property
    def cause(self) -> Fault | None:
        """Its own fault, unless that is only unusual and a check has failed upstream."""
        return min(filter(None, (self.fault, self.source)), key=lambda fault: fault.unusual, default=None)

    @property
    def status(self) -> Literal["good", "unusual", "bad", "tainted"]:
        cause = self.cause
        return "good" if not cause else "unusual" if cause.unusual else "bad" if cause is self.fault else "tainted"

    @property
    def written_at(self) -> datetime | None:
        """For a view or a dashboard, that of the oldest table behind it."""
        shown = {state: [] if state.is_table else state.inputs for state in self.upstream(through_tables=False)}
        written = {state: state.version.at for state in shown if state.version}
        return min((written[state] for state in lowest(shown, written)), default=None)

    def faults_upstream(self) -> list[Fault]:
        """By `Fault.order`."""
        found = {fault for it in self.upstream()[1:] for fault in (it.fault, it.source) if fault}
        return sorted(found, key=lambda fault: fault.order)

    def upstream(self, *, through_tables: bool = True) -> list[State]:
        """This state and all that it was built from, nearest first."""
        return nearest_first([self], lambda it: it.inputs if through_tables or not it.is_table else ())


class _Read(NamedTuple):
    reader: State | None
    dataset: Dataset
    at: datetime
    parts: frozenset[str]


class Tracer:
    """Knows only what had been recorded by `at`. A step upstream costs at most a few queries, however wide."""

    def __init__(
        self, history: History, at: datetime | None = None, parts: Mapping[Dataset, str] | None = None
    ) -> None:
        """With `parts`, a question about one of those datasets is about that part of it."""
        self._asked = parts or {}
        self.at = at or NEVER
        self.virtual = VirtualDatasets(history, self.at)
        self.judge = Judge(history, self.at)
        self._history = history
        self._lasting: dict[Dataset, list[Fault]] = {}
        self._kept: dict[Dataset, tuple[datetime, list[Taint]]] = {}
        self._states: dict[object, State] = {}
        self._faults: dict[Dataset, tuple[datetime, list[Fault]]] = {}

    def __len__(self) -> int:
        return len(self._states)

    def states(self, moments: Iterable[Moment]) -> dict[Moment, State]:
        """Each dataset as it was at its time, with everything upstream."""
        reads = [_Read(None, name, at, frozenset([self._asked.get(name, "")])) for name, at in dict.fromkeys(moments)]
        progress = Progress(self._history.versions, "into")
        roots, level = self._find(reads, progress)
        added: list[State] = []
        while level:
            added += level
            _, level = self._find(self._reads_of(level), progress)
        _pass_on_faults(added, self._kept_faults(added))
        for state in added:
            if not state.version and state.source and not self._reaches(state.source, state):
                state.source = next((it for it in state.faults_upstream() if self._reaches(it, state)), None)
        return {(read.dataset, read.at): state for read, state in zip(reads, roots, strict=True)}

    def state(self, dataset: Dataset, at: datetime | None = None) -> State:
        return self.states([(dataset, at or self.at)])[dataset, at or self.at]

    def _reaches(self, fault: Fault, state: State) -> bool:
        return not self.virtual.is_spared(state.dataset, fault.dataset, wrong_columns(fault.anomalies))

    def _reads_of(self, states: list[State]) -> list[_Read]:
        versions, partitions = self._history.versions, self._history.partitions
        versions.load_inputs([state.version for state in states if state.version])
        declared = self.virtual.inputs({state.dataset for state in states if not state.version})
        reads = []
        for state in states:
            write, at = state.version, state.reads_at
            if write and write.keeps_rows and not versions.inputs_of(write):
                # It came from its own temporary table, whose write has the inputs.
                before = Window(state.dataset, until=write.started_at - TICK)
                write = versions.last([before])[before] or write
                versions.load_inputs([write])
                at = write.started_at
            for source in versions.inputs_of(write) if write else declared[state.dataset]:
                reads.append(_Read(state, source, at, partitions.read(write, source) if write else WHOLE))
        return reads

    def _find(self, reads: list[_Read], progress: Progress) -> tuple[list[State], list[State]]:
        """The state of each read, and those among them that are new."""
        datasets = {read.dataset for read in reads}
        if ahead := progress.enter(datasets):
            self._load_ahead(ahead, {read.at for read in reads})
        windows = [Window(dataset, DAWN, at) for _, dataset, at, _ in reads]
        versions = self._history.versions.last(windows)
        views = self.virtual.views(datasets)
        self._load_faults(versions)
        self._load_lasting(datasets | ahead)
        found, new = [], []
        for (reader, dataset, at, parts), window in zip(reads, windows, strict=True):
            version = versions[window] if parts == WHOLE else self._history.partitions.last(dataset, parts, at)
            fault = self._fault(dataset, at, parts)
            table = version if dataset not in views else None
            key = (dataset, parts, table.run_id, fault and fault.since) if table else (dataset, parts, at)
            state = self._states.get(key)
            if state is None:
                if progress.closes_loop(dataset, reader, levels_back=1):
                    continue  # A loop is followed once round, or one bad version would taint it for ever.
                reads_at = table.started_at if table else at
                state = self._states[key] = State(dataset, version, table is not None, reads_at, fault, reader, parts)
                new.append(state)
            found.append(state)
            if reader:
                reader.inputs.append(state)
        return found, new

    def _load_ahead(self, datasets: set[Dataset], times: set[datetime]) -> None:
        versions = self._history.versions.preload(datasets, max(times), len(times) + 1)
        self._history.versions.load_inputs(versions)
        self.virtual.views(datasets)
        self._load_faults_since({version.dataset: version.at for version in versions})

    def _load_faults(self, versions: dict[Window, Write | None]) -> None:
        unwritten = [window for window, version in versions.items() if not version]
        checked = self._history.versions.last_checked(unwritten) if unwritten else {}
        starts: dict[Dataset, datetime] = {}
        for window, version in versions.items():
            start = version.at if version else lapse_before(checked[window] or DAWN)
            starts[window.dataset] = min(start, starts.get(window.dataset, start))
        self._load_faults_since(starts)

    def _load_faults_since(self, starts: dict[Dataset, datetime]) -> None:
        known = self._faults
        earlier = (name for name, start in starts.items() if name not in known or start < known[name][0])
        if new := [Window(name, starts[name], self.at) for name in earlier]:
            known |= {it.dataset: (it.since, []) for it in new}
            for fault in failed_versions(self._history, self.virtual, new, self.at):
                known[fault.dataset][1].append(fault)

    def _load_lasting(self, datasets: set[Dataset]) -> None:
        """The faults that can have begun any number of versions ago."""
        if new := datasets.difference(self._lasting):
            self._lasting |= {dataset: [] for dataset in new}
            unusual = unusual_faults(self._history, self.judge.stretches(new), self.at)
            for fault in (*lasting_faults(self._history, new, self.at), *unusual):
                self._lasting[fault.dataset].append(fault)

    def _kept_faults(self, states: list[State]) -> list[tuple[Fault, State]]:
        """Those that an earlier version took in, and whose rows are still there. The walk upstream cannot see them."""
        in_parts = self._history.partitions.datasets
        keeping = [
            (it, it.version.at) for it in states if it.version and (it.version.keeps_rows or it.dataset in in_parts)
        ]
        known = self._kept
        if new := [(it.dataset, at) for it, at in keeping if it.dataset not in known or at < known[it.dataset][0]]:
            since = min(at for _, at in new)
            known |= {name: (look_back(since), []) for name, _ in new}
            damage = Damage(self._history, since, self.at, wanted := {name for name, _ in new}, self.judge)
            for taint in downstream(it for own in (damage.bad | damage.unusual).values() for it in own):
                if taint.is_kept and taint.dataset in wanted:
                    known[taint.dataset][1].append(taint)
        return [(taint.fault, it) for it, at in keeping for taint in known[it.dataset][1] if taint.covers(at, it.parts)]

    def _fault(self, dataset: Dataset, at: datetime, parts: frozenset[str]) -> Fault | None:
        found = (it for it in (*self._faults[dataset][1], *self._lasting[dataset]) if it.covers(at, parts))
        return min(found, key=lambda fault: fault.order, default=None)


def _pass_on_faults(states: list[State], seeds: list[tuple[Fault, State]]) -> None:
    readers: dict[State, list[State]] = {}
    for state in states:
        for source in state.inputs:
            readers.setdefault(source, []).append(state)
            if source.source or source.fault:
                seeds += [(fault, state) for fault in (source.source, source.fault) if fault]
    for fault, start in sorted(seeds, key=lambda seed: seed[0].order):
        pending = [start]
        while pending:
            state = pending.pop()
            if state.source is None and state.dataset != fault.dataset:
                state.source = fault
                pending += readers.get(state, ())
