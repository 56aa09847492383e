"""Walks upstream through the versions that each run really read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from runlink.answers.history import History
from runlink.answers.taint.faults import Fault, find_faults, lapse_before
from runlink.answers.taint.mirrors import Mirrors
from runlink.core.names import Dataset
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import DAWN, NEVER, Window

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
    found_through: State | None
    inputs: list[State] = field(default_factory=list)
    source: Fault | None = None
    """The earliest fault upstream."""

    @property
    def status(self) -> Literal["good", "bad", "tainted"]:
        return "bad" if self.fault else "tainted" if self.source else "good"

    def upstream(self, *, through_tables: bool = True) -> list[State]:
        """This state and all that it was built from, nearest first."""
        found, seen = [self], {self}
        for state in found:
            for source in state.inputs if through_tables or not state.is_table else ():
                if source not in seen:
                    seen.add(source)
                    found.append(source)
        return found


class _Read(NamedTuple):
    reader: State | None
    dataset: Dataset
    at: datetime


class Tracer:
    """Knows only what had been recorded by `at`. Each step upstream costs a few queries, however wide it is."""

    def __init__(self, history: History, at: datetime | None = None) -> None:
        self.at = at or NEVER
        self.mirrors = Mirrors(history, self.at)
        self._history = history
        self._states: dict[object, State] = {}
        self._met: set[Dataset] = set()
        self._faults: dict[Dataset, tuple[datetime, list[Fault]]] = {}

    def __len__(self) -> int:
        return len(self._states)

    def states(self, moments: Iterable[Moment]) -> dict[Moment, State]:
        """Each dataset as it was at its time, with everything upstream."""
        reads = [_Read(None, *moment) for moment in dict.fromkeys(moments)]
        roots, level = self._find(reads)
        added: list[State] = []
        while level:
            added += level
            _, level = self._find(list(self._reads_of(level)))
        _pass_on_faults(added)
        return {(read.dataset, read.at): state for read, state in zip(reads, roots, strict=True)}

    def state(self, dataset: Dataset, at: datetime | None = None) -> State:
        return self.states([(dataset, at or self.at)])[dataset, at or self.at]

    def _reads_of(self, states: list[State]) -> Iterator[_Read]:
        built = self._history.versions.inputs(state.version for state in states if state.version)
        declared = self.mirrors.inputs({state.dataset for state in states if not state.version})
        for state in states:
            for source in built[state.version] if state.version else declared[state.dataset]:
                yield _Read(state, source, state.reads_at)

    def _find(self, reads: list[_Read]) -> tuple[list[State], list[State]]:
        """The state of each read, and those among them that are new."""
        windows = [Window(read.dataset, until=read.at) for read in reads]
        versions = self._history.versions.last(windows)
        views = self.mirrors.views({window.dataset for window, version in versions.items() if version})
        self._load_faults(versions)
        found, new = [], []
        for (reader, dataset, at), window in zip(reads, windows, strict=True):
            version, fault = versions[window], self._fault(dataset, at)
            table = version if dataset not in views else None
            key = (dataset, table.run_id, fault and fault.since) if table else (dataset, at)
            if key not in self._states:
                if dataset in self._met and _is_downstream(dataset, reader):
                    continue  # A loop is followed once round, or one bad version would taint it for ever.
                self._met.add(dataset)
                reads_at = table.started_at if table else at
                self._states[key] = State(dataset, version, table is not None, reads_at, fault, reader)
                new.append(self._states[key])
            found.append(self._states[key])
            if reader:
                reader.inputs.append(self._states[key])
        return found, new

    def _load_faults(self, versions: dict[Window, Write | None]) -> None:
        checked = self._history.versions.last_checked(window for window, version in versions.items() if not version)
        starts: dict[Dataset, datetime] = {}
        for window, version in versions.items():
            start = version.at if version else lapse_before(checked[window] or DAWN)
            if window.dataset not in self._faults or start < self._faults[window.dataset][0]:
                starts[window.dataset] = min(start, starts.get(window.dataset, start))
        for dataset, faults in find_faults(self._history, self.mirrors, starts, self.at).items():
            self._faults[dataset] = starts[dataset], faults

    def _fault(self, dataset: Dataset, at: datetime) -> Fault | None:
        faults = self._faults[dataset][1]
        return next((f for f in faults if f.since <= at and (at < f.until or f.until == NEVER)), None)


def _is_downstream(dataset: Dataset, reader: State | None) -> bool:
    while reader and reader.dataset != dataset:
        reader = reader.found_through
    return reader is not None


def _pass_on_faults(states: list[State]) -> None:
    readers: dict[State, list[State]] = {}
    seeds = []
    for state in states:
        for source in state.inputs:
            readers.setdefault(source, []).append(state)
            seeds += [(fault, state) for fault in (source.source, source.fault) if fault]
    for fault, start in sorted(seeds, key=lambda seed: seed[0].order):
        pending = [start]
        while pending:
            state = pending.pop()
            if state.source is None and state.dataset != fault.dataset:
                state.source = fault
                pending += readers.get(state, ())
