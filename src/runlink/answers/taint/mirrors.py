"""Datasets that hold no data of their own, and show that of their inputs as it is when someone looks."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cached_property

from runlink.answers.history import History, HistoryGraph
from runlink.core.names import Dataset
from runlink.store.reads.facets import text
from runlink.store.reads.windows import NEVER, Window

# Such an edge comes from a run, so its target is a table that was tried and never built.
_FROM_RUNS = ("observed", "stale")


class Mirrors:
    """A mirror is a view, or something that is declared and never written, such as a dashboard."""

    def __init__(self, history: History, at: datetime) -> None:
        self._history = history
        self._at = at
        self._is_view: dict[Dataset, bool] = {}
        self._inputs: dict[Dataset, list[Dataset]] = {}
        self._over: dict[Dataset, list[Dataset]] = {}

    @cached_property
    def graph(self) -> HistoryGraph:
        return self._history.graph(None if self._at == NEVER else self._at)

    def views(self, datasets: Collection[Dataset]) -> set[Dataset]:
        if new := {dataset for dataset in datasets if dataset not in self._is_view}:
            facets = self._history.facets.of_datasets(new, ["datasetType"])
            for dataset in new:
                kind = facets.get(dataset, {}).get("datasetType")
                stored = "MATERIALIZED" in (text(kind, "subType") or "").upper()
                self._is_view[dataset] = (text(kind, "datasetType") or "").upper() == "VIEW" and not stored
        return {dataset for dataset in datasets if self._is_view[dataset]}

    def inputs(self, datasets: Collection[Dataset]) -> dict[Dataset, list[Dataset]]:
        """What each one shows. A dataset that is no mirror shows nothing."""
        if new := {dataset for dataset in datasets if dataset not in self._inputs}:
            views = self.views(new)
            versions = self._history.versions.last(Window(dataset, until=self._at) for dataset in new)
            unwritten = {window.dataset for window, version in versions.items() if version is None}
            built_views = [version for version in versions.values() if version and version.dataset in views]
            found = {write.dataset: set(names) for write, names in self._history.versions.inputs(built_views).items()}
            for edge in self.graph.edges_into(unwritten) if unwritten else ():
                if edge.source and edge.target and edge.evidence not in _FROM_RUNS:
                    found.setdefault(edge.target, set()).add(edge.source)
            self._inputs |= {dataset: sorted(found.get(dataset, ())) for dataset in new}
        return {dataset: self._inputs[dataset] for dataset in datasets}

    def over(self, datasets: Collection[Dataset]) -> dict[Dataset, list[Dataset]]:
        """The mirrors that show each dataset directly."""
        if new := {dataset for dataset in datasets if dataset not in self._over}:
            edges = [(edge.source, edge.target, edge.evidence) for edge in self.graph.edges_from(new) if edge.target]
            views = self.views({target for _, target, _ in edges if target})
            possible = {target for _, target, how in edges if target and (target in views or how not in _FROM_RUNS)}
            self._over |= {dataset: [] for dataset in new}
            for mirror, sources in sorted(self.inputs(possible).items()):
                for source in new.intersection(sources):
                    self._over[source].append(mirror)
        return {dataset: self._over[dataset] for dataset in datasets}

    def behind(self, datasets: Iterable[Dataset]) -> dict[Dataset, set[Dataset]]:
        """Each dataset with all that it shows, through any number of mirrors."""
        found = {dataset: {dataset} for dataset in datasets}
        frontiers = {dataset: {dataset} for dataset in found}
        while frontiers:
            inputs = self.inputs(set().union(*frontiers.values()))
            for dataset, frontier in list(frontiers.items()):
                frontiers[dataset] = {source for name in frontier for source in inputs[name]} - found[dataset]
                found[dataset] |= frontiers[dataset]
            frontiers = {dataset: frontier for dataset, frontier in frontiers.items() if frontier}
        return found
