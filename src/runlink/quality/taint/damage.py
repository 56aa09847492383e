"""All the wrong data of a period, worked out from the faults, so that its cost does not grow with the graph."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta

from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.taint.faults import find_faults, lapse_before
from runlink.quality.taint.spread import TaintedVersion, spread
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.windows import DAWN, NEVER

MEMORY = timedelta(days=35)
"""How long after a fault ended its traces are still looked for: enough for a monthly job to have run again."""


class Damage:
    def __init__(
        self, history: History, since: datetime, at: datetime, reaching: Iterable[Dataset] | None = None
    ) -> None:
        """With `reaching`, only what could have come to those datasets."""
        self.mirrors = VirtualDatasets(history, at)
        self.extent = history.versions.extent(at)
        self.failed_writes = history.versions.last_failed_writes(at)
        # Measured to the newest event, or a history loaded from a file would have been forgiven everything.
        horizon = max(min(since, self.extent[1]) if self.extent else since, DAWN + MEMORY) - MEMORY
        starts: dict[Dataset, datetime] = {}
        for dataset, last in [*history.versions.last_failed_checks(at).items(), *self.failed_writes.items()]:
            starts[dataset] = min(horizon, lapse_before(last), starts.get(dataset, NEVER))
        within = self._ever_upstream(history, reaching) if starts and reaching is not None else None
        starts = {dataset: start for dataset, start in starts.items() if within is None or dataset in within}
        found = find_faults(history, self.mirrors, starts, at)
        faults = [fault for faults in found.values() for fault in faults if fault.until > horizon]
        self.stains: dict[Dataset, list[TaintedVersion]] = {}
        for stain in spread(history, self.mirrors, faults, at, within):
            self.stains.setdefault(stain.dataset, []).append(stain)

    def _ever_upstream(self, history: History, datasets: Iterable[Dataset]) -> set[Dataset]:
        found, level = set[Dataset](), set(datasets)
        while level:
            level |= history.versions.ever_reached(level, "into") - found
            found |= level
            # The store's own edges were followed to their end, but for those of second names and of the catalog.
            renamed = [name for name, names in history.names.groups(level).items() if names[1:]]
            stated = self.mirrors.inputs(level).values() if history.catalog.links else ()
            level = history.versions.ever_reached(renamed, "into").union(*stated) - found
        return found

    def covering(self, dataset: Dataset, time: datetime) -> list[TaintedVersion]:
        return [stain for stain in self.stains.get(dataset, ()) if stain.since <= time < stain.until]
