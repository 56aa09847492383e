"""All the wrong data of a period. It is worked out from the faults, so its cost follows them and not the history."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cached_property

from runlink.core.names import Dataset
from runlink.core.reach import reachable
from runlink.lineage.history import History
from runlink.quality.figures.judge import Judge
from runlink.quality.figures.readings import look_back
from runlink.quality.taint.episodes import Episode, find_episodes
from runlink.quality.taint.faults import Taint, unusual_faults
from runlink.quality.taint.kept_rows import KeptRows
from runlink.quality.taint.spread import Spread, downstream
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.quality.verdict_cache import all_stretches
from runlink.store.reads.windows import DAWN, Window


class Damage:
    def __init__(
        self,
        history: History,
        since: datetime,
        at: datetime,
        reaching: Iterable[Dataset] | None = None,
        judge: Judge | None = None,
    ) -> None:
        """With `reaching`, only what could have come to those datasets."""
        self.virtual = VirtualDatasets(history, at)
        self.judge = judge or Judge(history, at)
        self.kept = KeptRows(history, self.judge.readings, at)
        self.extent = history.versions.extent(at)
        self.failed_writes = history.versions.last_failed_writes(at)
        self._history, self._at = history, at
        self._reaching = None if reaching is None else set(reaching)
        # A fault that ended before this is followed only where a table still holds its rows.
        # It is measured to the newest event, or a history loaded from a file would have been forgiven everything.
        self.horizon = look_back(min(since, self.extent[1]) if self.extent else since)

    @cached_property
    def bad(self) -> dict[Episode, list[Taint]]:
        """Each episode of failed checks or partial writes, with its own taints, from which `downstream` leads on."""
        failed = self._history.versions.last_failed_checks(self._at).keys() | self.failed_writes.keys()
        failed = failed & self._within if failed and self._within is not None else failed
        keepers = self._keeping_rows(failed) if failed and self.extent and self.extent[0] < self.horizon else {}
        feeding = self._ever_upstream(keepers) if keepers else set()
        oldest = look_back(min(keepers.values(), default=self.horizon))
        horizons = {name: oldest if name in feeding else self.horizon for name in failed}
        found = find_episodes(self._history, self.virtual, horizons, self._at)
        old = self._spread([it for it in found if it.faults[-1].until <= self.horizon], feeding)
        gone = {it for it, own in old.items() if all(t.until <= self.horizon for t in downstream(own))}
        return self._spread([it for it in found if it not in gone], self._within)

    @cached_property
    def unusual(self) -> dict[Episode, list[Taint]]:
        """The same for figures that moved."""
        history, judge, within = self._history, self.judge, self._within
        stretches = all_stretches(history, judge, self._at) if within is None else judge.stretches(within)
        faults = unusual_faults(history, stretches, self._at)
        return self._spread([Episode([fault], fault.until) for fault in faults], self._within)

    @cached_property
    def taints(self) -> dict[Dataset, list[Taint]]:
        """When each dataset was bad or tainted. Unusual figures are left out."""
        return _by_dataset(self.bad)

    def covering(self, dataset: Dataset, time: datetime) -> list[Taint]:
        return [taint for taint in self.taints.get(dataset, ()) if taint.covers(time)]

    def is_wrong(self, dataset: Dataset, time: datetime) -> bool:
        """Whether it was bad, tainted or unusual."""
        return any(it.covers(time) for it in (*self.taints.get(dataset, ()), *self._unusual_taints.get(dataset, ())))

    @cached_property
    def _unusual_taints(self) -> dict[Dataset, list[Taint]]:
        return _by_dataset(self.unusual)

    def _spread(self, episodes: list[Episode], within: set[Dataset] | None) -> dict[Episode, list[Taint]]:
        if episodes and self._within is not None:
            self.virtual.keep_to(self._within)
        owners = {fault: episode for episode in episodes for fault in episode.faults}
        found: dict[Episode, list[Taint]] = {episode: [] for episode in episodes}
        for taint in Spread(self._history, self.virtual, self.kept, self._at, within).of(owners):
            if taint.parent is None:
                found[owners[taint.fault]].append(taint)
        return found

    def _keeping_rows(self, failed: Collection[Dataset]) -> dict[Dataset, datetime]:
        """The tables downstream that may hold rows from before the horizon, with the time of their last rebuild."""
        versions = self._history.versions
        reached = self._within if self._within is not None else versions.ever_reached(failed, "from")
        last = versions.last(Window(name, until=self.horizon) for name in reached)
        after = versions.last(Window(name, self.horizon, self._at) for name in reached)
        keeping = {it.dataset for it in (*last.values(), *after.values()) if it and it.keeps_rows}
        idle = {it.dataset for it in last.values() if it} - {it.dataset for it in after.values() if it}
        keeping |= idle - self.virtual.views(idle)
        whole = versions.last((Window(name, until=self.horizon) for name in keeping), "whole")
        in_parts = dict.fromkeys(reached & self._history.partitions.datasets, DAWN)
        return {window.dataset: it.at if it else DAWN for window, it in whole.items()} | in_parts

    @cached_property
    def _within(self) -> set[Dataset] | None:
        return None if self._reaching is None else self._ever_upstream(self._reaching)

    def _ever_upstream(self, datasets: Iterable[Dataset]) -> set[Dataset]:
        def upstream(level: set[Dataset]) -> set[Dataset]:
            stated = self.virtual.inputs(level).values() if self._history.catalog.links else ()
            return self._history.versions.ever_reached(level, "into").union(*stated)

        return reachable(datasets, upstream)


def _by_dataset(episodes: dict[Episode, list[Taint]]) -> dict[Dataset, list[Taint]]:
    found: dict[Dataset, list[Taint]] = {}
    for taint in downstream(taint for own in episodes.values() for taint in own):
        found.setdefault(taint.dataset, []).append(taint)
    return found
