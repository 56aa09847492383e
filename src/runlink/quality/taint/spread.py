"""Walks downstream from wrong data, through the runs that read it while it was there."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from operator import itemgetter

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


@dataclass
class Spread:
    """With `within`, it keeps to those datasets."""

    history: History
    virtual: VirtualDatasets
    kept: KeptRows
    at: datetime
    within: set[Dataset] | None = None
    _ahead: dict[Dataset, tuple[Window, list[Write]]] = field(default_factory=dict)

    def of(self, faults: Iterable[Fault]) -> list[Taint]:
        """The faults themselves and all that they reached, nearest first."""
        in_order = sorted(faults, key=lambda fault: fault.order)
        level = [Taint(it.dataset, it.write, it.since, it.until, it, parts=it.parts) for it in in_order]
        found: list[Taint] = []
        seen: dict[object, Taint] = {}
        progress = Progress(self.history.versions, "from")
        while level:
            found += level
            if ahead := progress.enter([taint.dataset for taint in level]):
                self._load_ahead(ahead if self.within is None else ahead & self.within, level)
            reached, level = [*self._built_from(level), *self._shown_by(level)], []
            for taint in sorted(reached, key=lambda taint: taint.fault.order):
                # A loop is followed once round, as it is upstream.
                if taint.parent and not progress.closes_loop(taint.dataset, taint.parent):
                    spans = taint.parts.spans if taint.parts else (taint.since, taint.until)
                    key = taint.dataset, taint.write and taint.write.run_id, spans
                    level += [] if key in seen else [taint]
                    taint.parent.children.append(seen.setdefault(key, taint))
        return found

    def _built_from(self, taints: list[Taint]) -> Iterator[Taint]:
        at, versions, partitions = self.at, self.history.versions, self.history.partitions
        readers = list(self._readers(taints))
        ends = [(writes[0].at, (writes[-1].dataset, writes[-1].at)) for _, writes in readers]
        replaced = versions.replaced(end for _, end in ends)
        rebuilt = versions.replaced(replaced, "whole")
        self.kept.load((end[0], first, end[1]) for first, end in ends if rebuilt[end] > replaced[end])
        shown = self.virtual.inputs(self.virtual.views({name for name, _ in replaced}))
        for taint, writes in readers:
            first, last = writes[0], writes[-1]
            name, end = last.dataset, replaced[last.dataset, last.at]
            if name in partitions.datasets:
                written = ((part, it.at) for it in writes for part in partitions.written(it))
                wrong = WrongParts(((*it, partitions.rewritten(name, *it)) for it in written), at)
                yield Taint(name, first, first.at, wrong.until, taint.fault, taint, last, is_kept=True, parts=wrong)
            elif name not in shown:
                until = end
                if end <= at and (whole := rebuilt[name, last.at]) > end:
                    until = self.kept.rewritten(name, taint.fault, first.at, last.at, whole)
                yield Taint(name, first, first.at, as_of(at, until), taint.fault, taint, last, is_kept=until > end)
            elif taint.dataset not in shown[name] and first.at < taint.until:  # A view that has since been redefined.
                yield Taint(name, None, first.at, min(as_of(at, end), taint.until), taint.fault, taint)

    def _shown_by(self, taints: list[Taint]) -> Iterator[Taint]:
        over = self.virtual.over({taint.dataset for taint in taints})
        for taint, name in ((it, name) for it in taints for name in over[it.dataset]):
            wrong = taint.fault.dataset, wrong_columns(taint.fault.anomalies)
            if (self.within is None or name in self.within) and not self.virtual.is_spared(name, *wrong):
                yield Taint(name, None, taint.since, taint.until, taint.fault, taint)

    def _readers(self, taints: list[Taint]) -> Iterator[tuple[Taint, list[Write]]]:
        """For each job that read a dataset while it was wrong, the versions that it made.

        Only the first and the last are sure to be there, unless the dataset read or written is in parts.
        """
        versions, partitions = self.history.versions, self.history.partitions
        windows = {taint: Window(taint.dataset, taint.since, min(self.at, taint.until - TICK)) for taint in taints}
        known = {window: found for window in windows.values() if (found := self._foreseen(window)) is not None}
        known |= versions.readers((it for it in windows.values() if it not in known), self.within, ends_by=self.at)
        in_parts = partitions.datasets
        every = [it for taint, it in windows.items() if taint.parts or any(w.dataset in in_parts for w in known[it])]
        known |= versions.readers(every, self.within)
        partitions.load(write.run_id for window in every for write in known[window])
        for taint, window in windows.items():
            by_job: dict[object, list[tuple[bool, Write]]] = {}
            for it in sorted((it for it in known[window] if it.at <= self.at), key=lambda it: (it.started_at, it.at)):
                did_read = not taint.parts or taint.covers(it.started_at, partitions.read(it, taint.dataset))
                by_job.setdefault((it.dataset, it.job, it.inputs_key), []).append((did_read, it))
            for did_read, made in (group for runs in by_job.values() for group in groupby(runs, itemgetter(0))):
                if did_read:
                    yield taint, [write for _, write in made]

    def _load_ahead(self, datasets: set[Dataset], taints: list[Taint]) -> None:
        versions, since = self.history.versions, min(it.since for it in taints)
        # A taint ends later with each step, since each job runs after the one before.
        until = min(self.at, max(it.until + min(it.until - it.since, NEVER - it.until) for it in taints))
        _, newest = versions.extent(self.at) or (NEVER, NEVER)
        is_short = min(until, newest) - since <= _LONGEST_AHEAD
        found = versions.readers((Window(name, since, until) for name in datasets if is_short), self.within)
        self._ahead |= {window.dataset: (window, writes) for window, writes in found.items()}
        built = {(write.dataset, write.at) for writes in found.values() for write in writes}
        versions.replaced(built)
        versions.replaced(built, "whole")
        self.virtual.over(datasets)
        self.virtual.views({dataset for dataset, _ in built})

    def _foreseen(self, window: Window) -> list[Write] | None:
        wider, writes = self._ahead.get(window.dataset, (None, []))
        if wider and wider.since <= window.since and window.until <= wider.until:
            return [write for write in writes if window.since <= write.started_at <= window.until]
        return None
