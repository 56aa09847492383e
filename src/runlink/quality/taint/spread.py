"""Walks downstream from wrong data, through the runs that read it while it was there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.taint.faults import Fault
from runlink.quality.taint.kept_rows import KeptRows
from runlink.quality.taint.progress import Progress
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, TICK, Window

_LONGEST_AHEAD = timedelta(days=3)
"""Loading ahead reads every version in a span, where a direct query reads the first and the last."""


@dataclass(eq=False, slots=True, repr=False)
class Taint:
    """A stretch of time, over any number of versions, in which a dataset gave its readers wrong data."""

    dataset: Dataset
    write: Write | None
    """The first version that holds it. A view or a dashboard has none."""
    since: datetime
    until: datetime
    fault: Fault
    """The first that reached it."""
    parent: Taint | None = None
    last: Write | None = None
    """The last version that read the wrong data."""
    is_kept: bool = False
    """Whether later versions kept the wrong rows."""
    children: list[Taint] = field(default_factory=list)
    """What it reached directly. Two faults that meet share all that lies beyond."""

    def covers(self, time: datetime) -> bool:
        return self.since <= time and (time < self.until or self.until == NEVER)


def downstream(taints: Iterable[Taint], seen: set[Taint] | None = None) -> list[Taint]:
    """These and all that they reached, nearest first. Those already in `seen` are left out, and the others added."""
    found, seen = list(taints), set() if seen is None else seen
    seen.update(found)
    for taint in found:
        new = [it for it in dict.fromkeys(taint.children) if it not in seen]
        seen.update(new)
        found += new
    return found


def spread(
    history: History,
    virtual: VirtualDatasets,
    kept: KeptRows,
    faults: Iterable[Fault],
    at: datetime,
    within: set[Dataset] | None = None,
) -> list[Taint]:
    """The faults themselves and all that they reached, nearest first."""
    level = [Taint(f.dataset, f.write, f.since, f.until, f) for f in sorted(faults, key=lambda fault: fault.order)]
    found: list[Taint] = []
    seen: dict[object, Taint] = {}
    progress, readers = Progress(history.versions, "from"), _Readers(history, virtual, at, within)
    while level:
        found += level
        if ahead := progress.enter([taint.dataset for taint in level]):
            readers.load_ahead(ahead if within is None else ahead & within, level)
        reached = [*_built_from(history, virtual, kept, readers.of(level), at), *_shown_by(virtual, level, within)]
        level = []
        for taint in sorted(reached, key=lambda taint: taint.fault.order):
            # A loop is followed once round, as it is upstream.
            if taint.parent and not progress.closes_loop(taint.dataset, taint.parent):
                key = taint.dataset, taint.write and taint.write.run_id, taint.since, taint.until
                level += [] if key in seen else [taint]
                taint.parent.children.append(seen.setdefault(key, taint))
    return found


class _Readers:
    """For each job that read a dataset while it was wrong, the first and the last version that it made."""

    def __init__(self, history: History, virtual: VirtualDatasets, at: datetime, within: set[Dataset] | None) -> None:
        self._versions = history.versions
        self._virtual = virtual
        self._at = at
        self._within = within
        self._ahead: dict[Dataset, dict[Window, list[Write]]] = {}

    @cached_property
    def _newest(self) -> datetime:
        return (self._versions.extent(self._at) or (NEVER, NEVER))[1]

    def of(self, taints: list[Taint]) -> dict[Taint, list[tuple[Write, Write]]]:
        windows = {taint: Window(taint.dataset, taint.since, min(self._at, taint.until - TICK)) for taint in taints}
        known = {window: found for window in windows.values() if (found := self._foreseen(window)) is not None}
        unknown = (it for it in windows.values() if it not in known)
        known |= self._versions.readers(unknown, self._within, ends_by=self._at)
        return {taint: _ends(it for it in known[window] if it.at <= self._at) for taint, window in windows.items()}

    def load_ahead(self, datasets: set[Dataset], taints: list[Taint]) -> None:
        # A taint ends later with each step, since each job runs after the one before.
        spans = {(it.since, it.until + min(it.until - it.since, NEVER - it.until)) for it in taints}
        short = [
            (since, until) for since, until in _merged(spans) if min(until, self._newest) - since <= _LONGEST_AHEAD
        ]
        found = self._versions.readers(
            (Window(name, since, min(until, self._at)) for name in datasets for since, until in short), self._within
        )
        for window, writes in found.items():
            self._ahead.setdefault(window.dataset, {})[window] = writes
        built = {(write.dataset, write.at) for writes in found.values() for write in writes}
        self._versions.replaced(built)
        self._versions.replaced(built, "whole")
        self._virtual.over(datasets)
        self._virtual.views({dataset for dataset, _ in built})

    def _foreseen(self, window: Window) -> list[Write] | None:
        for wider, writes in self._ahead.get(window.dataset, {}).items():
            if wider.since <= window.since and window.until <= wider.until:
                return [write for write in writes if window.since <= write.started_at <= window.until]
        return None


def _ends(writes: Iterable[Write]) -> list[tuple[Write, Write]]:
    ends: dict[object, tuple[Write, Write]] = {}
    for write in sorted(writes, key=lambda write: (write.started_at, write.at)):
        key = write.dataset, write.job, write.inputs_key
        ends[key] = ends.get(key, (write,))[0], write
    return list(ends.values())


def _merged(spans: Iterable[tuple[datetime, datetime]]) -> list[tuple[datetime, datetime]]:
    merged: list[tuple[datetime, datetime]] = []
    for since, until in sorted(spans):
        if merged and since <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(until, merged[-1][1])
        else:
            merged.append((since, until))
    return merged


def _built_from(
    history: History,
    virtual: VirtualDatasets,
    kept: KeptRows,
    readers: dict[Taint, list[tuple[Write, Write]]],
    at: datetime,
) -> Iterator[Taint]:
    moments = [(last.dataset, last.at) for found in readers.values() for _, last in found]
    views = virtual.views({dataset for dataset, _ in moments})
    shown = virtual.inputs(views)
    replaced, rebuilt = history.versions.replaced(moments), history.versions.replaced(moments, "whole")
    ends = (pair for found in readers.values() for pair in found)
    kept.load((a.dataset, a.at, b.at) for a, b in ends if rebuilt[b.dataset, b.at] > replaced[b.dataset, b.at])
    for taint, found in readers.items():
        for first, last in found:
            name, end = last.dataset, replaced[last.dataset, last.at]
            if name not in views:
                until = end
                if end <= at and (whole := rebuilt[name, last.at]) > end:
                    until = kept.rewritten(name, taint.fault, first.at, last.at, whole)
                yield Taint(
                    name, first, first.at, until if until <= at else NEVER, taint.fault, taint, last, until > end
                )
            elif taint.dataset not in shown[name] and first.at < taint.until:  # It has since been redefined.
                yield Taint(name, None, first.at, min(end if end <= at else NEVER, taint.until), taint.fault, taint)


def _shown_by(virtual: VirtualDatasets, taints: list[Taint], within: set[Dataset] | None) -> Iterator[Taint]:
    over = virtual.over({taint.dataset for taint in taints})
    for taint in taints:
        for name in over[taint.dataset]:
            if within is None or name in within:
                yield Taint(name, None, taint.since, taint.until, taint.fault, taint)
