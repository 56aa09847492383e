"""What a walk needs of a graph, and the graphs that are made from others: lists, and the catalog's overlay."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from runlink.catalog.model import EVENTS, NAMESPACE, TAGS, Catalog, Link
from runlink.catalog.patterns import Pattern, endings, qualified
from runlink.core.column_index import ColumnIndex, Direction
from runlink.core.columns import ColumnInput, ColumnLineage, column_index_of
from runlink.core.names import Dataset
from runlink.core.near_names import missing_columns
from runlink.core.times import as_utc, now
from runlink.store.keys import Job
from runlink.store.reads.graph import Edge, Evidence

STRENGTH: dict[Evidence, int] = {"stale": 0, "inferred": 1, "curated": 2, "declared": 3, "confirmed": 4, "observed": 5}
NO_JOB = Job(NAMESPACE, "")
"""Of a catalog edge that names no manual step."""


class EdgeSource(Protocol):
    def edges_from(self, sources: Iterable[Dataset]) -> list[Edge]: ...

    def edges_into(self, targets: Iterable[Dataset]) -> list[Edge]: ...

    def column_lineage(self, keys: Collection[Hashable]) -> dict[Hashable, ColumnLineage]:
        """By `Edge.lineage_key`. A key of another graph is left out."""

    def column_indexes(
        self, keys: Collection[Hashable], direction: Direction = "downstream"
    ) -> dict[Hashable, ColumnIndex]:
        """The part of `column_lineage` that a walk in this direction needs."""


class ListedGraph:
    """Edges held in memory, such as a dbt project's. Use strings as lineage keys."""

    def __init__(self, edges: Iterable[Edge], lineage: Callable[[Hashable], ColumnLineage | None]) -> None:
        """`lineage` is asked only for the steps that a walk reaches."""
        self._lineage = lineage
        self._keys: set[Hashable] = set()
        self._from: dict[Dataset | None, list[Edge]] = {}
        self._into: dict[Dataset | None, list[Edge]] = {}
        for edge in edges:
            self._keys.add(edge.lineage_key)
            self._from.setdefault(edge.source, []).append(edge)
            self._into.setdefault(edge.target, []).append(edge)

    def edges_from(self, sources: Iterable[Dataset]) -> list[Edge]:
        return [edge for source in sources for edge in self._from.get(source, ())]

    def edges_into(self, targets: Iterable[Dataset]) -> list[Edge]:
        return [edge for target in targets for edge in self._into.get(target, ())]

    def column_lineage(self, keys: Collection[Hashable]) -> dict[Hashable, ColumnLineage]:
        return {key: lineage for key in keys if key in self._keys and (lineage := self._lineage(key))}

    def column_indexes(
        self, keys: Collection[Hashable], direction: Direction = "downstream"
    ) -> dict[Hashable, ColumnIndex]:
        return {key: column_index_of(lineage, direction) for key, lineage in self.column_lineage(keys).items()}


class Directory(Protocol):
    """The datasets that a catalog's patterns can point at."""

    def matching(self, pattern: Pattern) -> list[Dataset]:
        """Under the names that edges use."""

    def groups(self, wanted: Iterable[Dataset]) -> Mapping[Dataset, tuple[Dataset, ...]]:
        """All the names of each dataset, the one that edges use first."""

    def columns(self, wanted: Collection[Dataset]) -> Mapping[Dataset, Collection[str]]:
        """In lower case. A dataset whose columns are not all known is left out."""


class ListedDirectory:
    """Finds patterns among datasets held in memory."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self._datasets = {name: name.name.lower() for name in sorted(datasets)}

    def matching(self, pattern: Pattern) -> list[Dataset]:
        if not pattern.is_wild:
            return [name for name in self._by_ending.get(pattern.name, ()) if pattern.matches(name)]
        piece = pattern.longest_piece
        return [name for name, lower in self._datasets.items() if piece in lower and pattern.matches(name)]

    @cached_property
    def _by_ending(self) -> dict[str, list[Dataset]]:
        found: dict[str, list[Dataset]] = {}
        for name, lower in self._datasets.items():
            for ending in set(endings(lower)):
                found.setdefault(ending, []).append(name)
        return found


class _LinkKey(NamedTuple):
    source: Dataset
    position: int


class CuratedGraph:
    """A graph with the catalog's edges added, and its retired assets left out."""

    def __init__(self, base: EdgeSource, catalog: Catalog, directory: Directory, at: datetime | None = None) -> None:
        self._base = base
        self._catalog = catalog
        self._directory = directory
        self._at = as_utc(at) if at else now()
        self._ends: dict[str, Collection[Dataset]] = {}
        self.misnamed: set[str] = set()
        """A sentence for each column that an edge of the catalog names, and that its source was found to lack."""

    def edges_from(self, sources: Iterable[Dataset]) -> list[Edge]:
        wanted = list(sources)
        stated = [
            self._edge(names[0], target, position)
            for names in (self._directory.groups(wanted).values() if self._catalog.links else ())
            for position in self._catalog.links_from.matching(names)
            if self._means(self._catalog.links[position].source, names[0])
            for target in self._datasets(self._catalog.links[position].target)
        ]
        # What a retired dataset still feeds is worth knowing, to one who asks about that dataset.
        return self._curate(self._base.edges_from(wanted), stated, keep=wanted)

    def edges_into(self, targets: Iterable[Dataset]) -> list[Edge]:
        wanted = list(targets)
        stated = [
            self._edge(source, names[0], position)
            for names in (self._directory.groups(wanted).values() if self._catalog.links else ())
            for position in self._catalog.links_into.matching(names)
            if self._means(self._catalog.links[position].target, names[0])
            for source in self._datasets(self._catalog.links[position].source)
        ]
        return self._curate(self._base.edges_into(wanted), stated, keep=wanted)

    def column_lineage(self, keys: Collection[Hashable]) -> dict[Hashable, ColumnLineage]:
        return self._base.column_lineage(keys) | self._stated_lineage(keys)

    def column_indexes(
        self, keys: Collection[Hashable], direction: Direction = "downstream"
    ) -> dict[Hashable, ColumnIndex]:
        stated = {key: column_index_of(lineage, direction) for key, lineage in self._stated_lineage(keys).items()}
        return self._base.column_indexes(keys, direction) | stated

    def retired(self, datasets: Iterable[Dataset]) -> set[Dataset]:
        groups = self._directory.groups(datasets) if self._catalog.retirements else {}
        dates = {name: self._catalog.retirements.matching(names) for name, names in groups.items()}
        return {name for name, since in dates.items() if since and since[-1] <= self._at}

    def _stated_lineage(self, keys: Collection[Hashable]) -> dict[Hashable, ColumnLineage]:
        links = {key: self._catalog.links[key.position] for key in keys if isinstance(key, _LinkKey)}
        known = self._directory.columns({key.source for key in links}) if links else {}
        found: dict[Hashable, ColumnLineage] = {}
        for key, link in links.items():
            # A misspelt column must not hide the edge from a change to the one that was meant.
            faults = missing_columns(key.source, link.columns, known)
            self.misnamed.update(f"{link.where}: {fault} Any change to it counts there." for fault in faults)
            found[key] = _lineage(key.source, link, ["*"] if faults else [])
        return found

    def _stated_edges(self) -> list[Edge]:
        return [
            self._edge(source, target, position)
            for position, link in enumerate(self._catalog.links)
            for source in self._datasets(link.source)
            for target in self._datasets(link.target)
        ]

    def _means(self, pattern: Pattern, match: Dataset) -> bool:
        return match.namespace not in (NAMESPACE, TAGS, EVENTS) or match in self._datasets(pattern)

    def _datasets(self, pattern: Pattern) -> Collection[Dataset]:
        if pattern.text not in self._ends:
            found = link_ends(self._directory, pattern)
            if not found and not pattern.is_wild:
                unseen = self._catalog.stand_in(pattern)
                found = [self._directory.groups([unseen])[unseen][0]]
            self._ends[pattern.text] = dict.fromkeys(found)
        return self._ends[pattern.text]

    def _edge(self, source: Dataset, target: Dataset, position: int) -> Edge:
        link = self._catalog.links[position]
        key = _LinkKey(source, position) if link.fields or link.reads else None
        note = " ".join(filter(None, (link.by and f"by {link.by}", link.date and f"on {link.date}"))) or None
        return Edge(source, target, Job(NAMESPACE, link.via or ""), link.evidence, None, key, note)

    def _curate(self, edges: list[Edge], stated: list[Edge], keep: Iterable[Dataset] = ()) -> list[Edge]:
        if stated:
            between_two = (edge for edge in stated if edge.source != edge.target)
            edges = _overlay(edges, sorted(between_two, key=attrgetter("ends", "job", "evidence")))
        if not self._catalog.retirements:
            return edges
        ends = {*map(attrgetter("source"), edges), *map(attrgetter("target"), edges)}
        retired = self.retired(ends.difference(keep, [None]))
        return [it for it in edges if it.source not in retired and it.target not in retired] if retired else edges


def link_ends(directory: Directory, pattern: Pattern) -> list[Dataset]:
    """Dashboards and web events are often named after their tables, so a bare name means the table first."""
    found = directory.matching(pattern)
    if qualified(pattern.text):
        return found
    found = [name for name in found if name.namespace not in (TAGS, EVENTS)]
    return [name for name in found if name.namespace != NAMESPACE] or found


def _overlay(edges: list[Edge], stated: list[Edge]) -> list[Edge]:
    """Stating an edge that is already known vouches for it, and does not hide its column lineage."""
    vouched = {edge.ends: edge for edge in sorted(stated, key=lambda edge: STRENGTH[edge.evidence])}
    known = {edge.ends for edge in edges}
    explained = {edge.ends for edge in stated if edge.lineage_key}
    result = []
    for edge in edges:
        if word := vouched.get(edge.ends):
            if STRENGTH[word.evidence] > STRENGTH[edge.evidence]:
                edge = replace(edge, evidence=word.evidence, note=word.note)
            if edge.lineage_key is None and edge.ends in explained:
                edge = replace(edge, lineage_key=word.lineage_key)
        result.append(edge)
    return result + [edge for edge in stated if edge.ends not in known or edge.lineage_key or edge.job != NO_JOB]


def _lineage(source: Dataset, link: Link, unknown: list[str]) -> ColumnLineage:
    fields = {name: [ColumnInput(source, column) for column in columns] for name, columns in link.fields.items()}
    return ColumnLineage(fields, [ColumnInput(source, column, "INDIRECT") for column in link.reads], unknown)
