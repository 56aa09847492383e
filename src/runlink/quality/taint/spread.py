"""Walks downstream from wrong data, through the runs that read it while it was there."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import groupby

from runlink.core.names import Dataset
from runlink.core.reach import nearest_first
from runlink.lineage.history import History
from runlink.quality.figures.model import wrong_columns
from runlink.quality.taint.faults import Fault, Taint, WrongParts, as_of
from runlink.quality.taint.kept_rows import KeptRows
from runlink.quality.taint.progress import Progress
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, TICK, Window

_LONGEST_AHEAD = timedelta(days=3)
"""Loading ahead reads every version in a span, where a direct query reads the first and the last."""


def downstream(taints: Iterable[Taint], known: Container[Taint] = ()) -> list[Taint]:
    """These and all that they reached, nearest first, without going through any that is `known`."""
    return nearest_first(taints, lambda taint: (it for it in taint.children if it not in known))


def spread(
    history: History,
    virtual: VirtualDatasets,
    kept: KeptRows,
    faults: Iterable[Fault],
    at: datetime,
    within: set[Dataset] | None = None,
) -> list[Taint]:
    """The faults themselves and all that they reached, nearest first."""
    level = [
        Taint(f.dataset, f.write, f.since, f.until, f, parts=f.parts)
        for f in sorted(faults, key=lambda fault: fault.order)
    ]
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
                spans = taint.parts.spans if taint.parts else (taint.since, taint.until)
                key = taint.dataset, taint.write and taint.write.run_id, spans
                level += [] if key in seen else [taint]
                taint.parent.children.append(seen.setdefault(key, taint))
    return found


class _Readers:
    """For each job that read a dataset while it was wrong, the versions that it made.

    Only the first and the last are sure to be there, unless the dataset read or written is in parts.
    """

    def __init__(self, history: History, virtual: VirtualDatasets, at: datetime, within: set[Dataset] | None) -> None:
        self._versions = history.versions
        self._partitions = history.partitions
        self._virtual = virtual
        self._at = at
        self._within = within
        self._ahead: dict[Dataset, tuple[Window, list[Write]]] = {}

    def of(self, taints: list[Taint]) -> dict[Taint, list[list[Write]]]:
        windows = {taint: Window(taint.dataset, taint.since, min(self._at, taint.until - TICK)) for taint in taints}
        known = {window: found for window in windows.values() if (found := self._foreseen(window)) is not None}
        unknown = (it for it in windows.values() if it not in known)
        known |= self._versions.readers(unknown, self._within, ends_by=self._at)
        in_parts = self._partitions.datasets
        every = [it for taint, it in windows.items() if taint.parts or any(w.dataset in in_parts for w in known[it])]
        known |= self._versions.readers(every, self._within)
        self._partitions.load(write.run_id for window in every for write in known[window])
        return {taint: self._stretches(taint, known[window]) for taint, window in windows.items()}

    def _stretches(self, taint: Taint, writes: list[Write]) -> list[list[Write]]:
        def read_it(write: Write) -> bool:
            return not taint.parts or taint.covers(write.started_at, self._partitions.read(write, taint.dataset))

        by_job: dict[object, list[Write]] = {}
        for write in sorted((it for it in writes if it.at <= self._at), key=lambda it: (it.started_at, it.at)):
            by_job.setdefault((write.dataset, write.job, write.inputs_key), []).append(write)
        return [list(found) for made in by_job.values() for did, found in groupby(made, read_it) if did]

    def load_ahead(self, datasets: set[Dataset], taints: list[Taint]) -> None:
        # A taint ends later with each step, since each job runs after the one before.
        since = min(it.since for it in taints)
        until = min(self._at, max(it.until + min(it.until - it.since, NEVER - it.until) for it in taints))
        _, newest = self._versions.extent(self._at) or (NEVER, NEVER)
        is_short = min(until, newest) - since <= _LONGEST_AHEAD
        found = self._versions.readers((Window(name, since, until) for name in datasets if is_short), self._within)
        self._ahead |= {window.dataset: (window, writes) for window, writes in found.items()}
        built = {(write.dataset, write.at) for writes in found.values() for write in writes}
        self._versions.replaced(built)
        self._versions.replaced(built, "whole")
        self._virtual.over(datasets)
        self._virtual.views({dataset for dataset, _ in built})

    def _foreseen(self, window: Window) -> list[Write] | None:
        wider, writes = self._ahead.get(window.dataset, (None, []))
        if wider and wider.since <= window.since and window.until <= wider.until:
            return [write for write in writes if window.since <= write.started_at <= window.until]
        return None


def _built_from(
    history: History,
    virtual: VirtualDatasets,
    kept: KeptRows,
    readers: dict[Taint, list[list[Write]]],
    at: datetime,
) -> Iterator[Taint]:
    ends = [(writes[0], writes[-1]) for found in readers.values() for writes in found]
    moments, partitions = [(last.dataset, last.at) for _, last in ends], history.partitions
    views = virtual.views({dataset for dataset, _ in moments})
    shown = virtual.inputs(views)
    replaced, rebuilt = history.versions.replaced(moments), history.versions.replaced(moments, "whole")
    kept.load((a.dataset, a.at, b.at) for a, b in ends if rebuilt[b.dataset, b.at] > replaced[b.dataset, b.at])
    for taint, found in readers.items():
        for writes in found:
            first, last = writes[0], writes[-1]
            name, end = last.dataset, replaced[last.dataset, last.at]
            if name in partitions.datasets:
                written = ((part, it.at) for it in writes for part in partitions.written(it))
                wrong = WrongParts(((*it, partitions.rewritten(name, *it)) for it in written), at)
                yield Taint(name, first, first.at, wrong.until, taint.fault, taint, last, is_kept=True, parts=wrong)
            elif name not in views:
                until = end
                if end <= at and (whole := rebuilt[name, last.at]) > end:
                    until = kept.rewritten(name, taint.fault, first.at, last.at, whole)
                yield Taint(name, first, first.at, as_of(at, until), taint.fault, taint, last, is_kept=until > end)
            elif taint.dataset not in shown[name] and first.at < taint.until:  # It has since been redefined.
                yield Taint(name, None, first.at, min(as_of(at, end), taint.until), taint.fault, taint)


def _shown_by(virtual: VirtualDatasets, taints: list[Taint], within: set[Dataset] | None) -> Iterator[Taint]:
    over = virtual.over({taint.dataset for taint in taints})
    for taint in taints:
        for name in over[taint.dataset]:
            wrong = taint.fault.dataset, wrong_columns(taint.fault.anomalies)
            if (within is None or name in within) and not virtual.is_spared(name, *wrong):
                yield Taint(name, None, taint.since, taint.until, taint.fault, taint)
