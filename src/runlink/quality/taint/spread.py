"""Walks downstream from wrong data, through the runs that read it while it was there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.taint.faults import Fault
from runlink.quality.taint.progress import Progress
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, TICK, Window


@dataclass(eq=False, slots=True, repr=False)
class TaintedVersion:
    """A stretch of time in which a dataset gave its readers wrong data."""

    dataset: Dataset
    write: Write | None
    """The version that holds it. A mirror has none."""
    since: datetime
    until: datetime
    fault: Fault
    """Where it came from."""
    parent: TaintedVersion | None = None


def spread(
    history: History,
    mirrors: VirtualDatasets,
    faults: Iterable[Fault],
    at: datetime,
    within: set[Dataset] | None = None,
) -> list[TaintedVersion]:
    """The faults themselves and all that they reached, nearest first. Each stain is put down to one fault."""
    level = [
        TaintedVersion(f.dataset, f.write, f.since, f.until, f) for f in sorted(faults, key=lambda fault: fault.order)
    ]
    if level and within is not None:
        mirrors.keep_to(within)
    found: list[TaintedVersion] = []
    seen: set[object] = set()
    progress, readers = Progress(history.versions, "from"), _Readers(history, mirrors, at, within)
    while level:
        found += level
        if ahead := progress.enter([stain.dataset for stain in level]):
            readers.load_ahead(ahead if within is None else ahead & within, level)
        reached = [*_built_from(history, mirrors, readers.of(level), at), *_shown_by(mirrors, level)]
        level = []
        for stain in sorted(reached, key=lambda stain: stain.fault.order):
            key = stain.dataset, stain.write and stain.write.run_id, stain.since, stain.until
            # A loop is followed once round, as it is upstream.
            if key not in seen and not progress.closes_loop(stain.dataset, stain.parent):
                seen.add(key)
                level.append(stain)
    return found


class _Readers:
    """The versions made from a dataset while it was stained."""

    def __init__(self, history: History, mirrors: VirtualDatasets, at: datetime, within: set[Dataset] | None) -> None:
        self._versions = history.versions
        self._mirrors = mirrors
        self._at = at
        self._within = within
        self._ahead: dict[Dataset, dict[Window, list[Write]]] = {}

    def of(self, stains: list[TaintedVersion]) -> dict[TaintedVersion, list[Write]]:
        windows = {stain: Window(stain.dataset, stain.since, min(self._at, stain.until - TICK)) for stain in stains}
        known = {window: found for window in windows.values() if (found := self._foreseen(window)) is not None}
        known |= self._versions.readers((it for it in windows.values() if it not in known), self._within)
        return {stain: [write for write in known[window] if write.at <= self._at] for stain, window in windows.items()}

    def load_ahead(self, datasets: set[Dataset], stains: list[TaintedVersion]) -> None:
        # A stain ends later with each step, since each job runs after the one before.
        spans = {(it.since, it.until + min(it.until - it.since, NEVER - it.until)) for it in stains}
        windows = (Window(name, since, min(until, self._at)) for name in datasets for since, until in _merged(spans))
        found = self._versions.readers(windows, self._within)
        for window, writes in found.items():
            self._ahead.setdefault(window.dataset, {})[window] = writes
        built = {(write.dataset, write.at) for writes in found.values() for write in writes}
        self._versions.replaced(built)
        self._mirrors.over(datasets)
        self._mirrors.views({dataset for dataset, _ in built})

    def _foreseen(self, window: Window) -> list[Write] | None:
        for wider, writes in self._ahead.get(window.dataset, {}).items():
            if wider.since <= window.since and window.until <= wider.until:
                return [write for write in writes if window.since <= write.started_at <= window.until]
        return None


def _merged(spans: Iterable[tuple[datetime, datetime]]) -> list[tuple[datetime, datetime]]:
    merged: list[tuple[datetime, datetime]] = []
    for since, until in sorted(spans):
        if merged and since <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(until, merged[-1][1])
        else:
            merged.append((since, until))
    return merged


def _built_from(
    history: History, mirrors: VirtualDatasets, readers: dict[TaintedVersion, list[Write]], at: datetime
) -> Iterator[TaintedVersion]:
    writes = [write for found in readers.values() for write in found]
    views = mirrors.views({write.dataset for write in writes})
    shown = mirrors.inputs(views)
    ends = history.versions.replaced((write.dataset, write.at) for write in writes)
    for stain, found in readers.items():
        for write in found:
            end = ends[write.dataset, write.at] if ends[write.dataset, write.at] <= at else NEVER
            if write.dataset not in views:
                yield TaintedVersion(write.dataset, write, write.at, end, stain.fault, stain)
            elif stain.dataset not in shown[write.dataset] and write.at < stain.until:  # It has since been redefined.
                yield TaintedVersion(write.dataset, None, write.at, min(end, stain.until), stain.fault, stain)


def _shown_by(mirrors: VirtualDatasets, stains: list[TaintedVersion]) -> Iterator[TaintedVersion]:
    over = mirrors.over({stain.dataset for stain in stains})
    for stain in stains:
        for mirror in over[stain.dataset]:
            yield TaintedVersion(mirror, None, stain.since, stain.until, stain.fault, stain)
