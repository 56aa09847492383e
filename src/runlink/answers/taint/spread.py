"""Walks downstream from wrong data, through the runs that read it while it was there."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from runlink.answers.history import History
from runlink.answers.taint.faults import Fault
from runlink.answers.taint.mirrors import Mirrors
from runlink.core.names import Dataset
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import NEVER, TICK, Window


@dataclass(eq=False, slots=True, repr=False)
class Stain:
    """A stretch of time in which a dataset gave its readers wrong data."""

    dataset: Dataset
    write: Write | None
    """The version that holds it. A mirror has none."""
    since: datetime
    until: datetime
    fault: Fault
    """Where it came from."""
    parent: Stain | None = None

    def follows(self, dataset: Dataset) -> bool:
        stain: Stain | None = self
        while stain and stain.dataset != dataset:
            stain = stain.parent
        return stain is not None


def spread(
    history: History, mirrors: Mirrors, faults: Iterable[Fault], at: datetime, within: Container[Dataset] | None = None
) -> list[Stain]:
    """The faults themselves and all that they reached, nearest first. Each stain is put down to one fault."""
    level = [Stain(f.dataset, f.write, f.since, f.until, f) for f in sorted(faults, key=lambda fault: fault.order)]
    found: list[Stain] = []
    seen: set[object] = set()
    while level:
        found += level
        reached = [*_built_from(history, mirrors, level, at), *_shown_by(mirrors, level)]
        reached = [stain for stain in reached if within is None or stain.dataset in within]
        level = []
        for stain in sorted(reached, key=lambda stain: stain.fault.order):
            key = stain.dataset, stain.write and stain.write.run_id, stain.since, stain.until
            # A loop is followed once round, as it is upstream.
            if key not in seen and not (stain.parent and stain.parent.follows(stain.dataset)):
                seen.add(key)
                level.append(stain)
    return found


def _built_from(history: History, mirrors: Mirrors, stains: list[Stain], at: datetime) -> Iterator[Stain]:
    windows = {stain: Window(stain.dataset, stain.since, min(at, stain.until - TICK)) for stain in stains}
    readers = history.versions.readers(windows.values())
    writes = {write for found in readers.values() for write in found if write.at <= at}
    views = mirrors.views({write.dataset for write in writes})
    shown = mirrors.inputs(views)
    ends = history.versions.replaced((write.dataset, write.at) for write in writes)
    for stain, window in windows.items():
        for write in (write for write in readers[window] if write in writes):
            end = ends[write.dataset, write.at] if ends[write.dataset, write.at] <= at else NEVER
            if write.dataset not in views:
                yield Stain(write.dataset, write, write.at, end, stain.fault, stain)
            elif stain.dataset not in shown[write.dataset] and write.at < stain.until:  # It has since been redefined.
                yield Stain(write.dataset, None, write.at, min(end, stain.until), stain.fault, stain)


def _shown_by(mirrors: Mirrors, stains: list[Stain]) -> Iterator[Stain]:
    over = mirrors.over({stain.dataset for stain in stains})
    for stain in stains:
        for mirror in over[stain.dataset]:
            yield Stain(mirror, None, stain.since, stain.until, stain.fault, stain)
