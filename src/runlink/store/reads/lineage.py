"""The column lineage of edges, with inputs under the names that edges use."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable

from runlink.core.columns import ColumnInput, ColumnLineage, Wire, Wiring, read_lineage, read_wiring
from runlink.core.names import Dataset, dataset
from runlink.store.reads.facets import Facets, parsed
from runlink.store.reads.names import Names


class StoredLineage:
    """Answers by `Edge.lineage_key`. A malformed facet is left out, and so is a key of another graph."""

    def __init__(self, names: Names, facets: Facets) -> None:
        self._names = names
        self._facets = facets
        self._early: dict[int, bytes] = {}
        self._spellings: set[tuple[str, str]] = set()
        self._renamed: dict[tuple[str, str], Dataset] = {}

    def whole(self, keys: Collection[Hashable]) -> dict[Hashable, ColumnLineage]:
        own = _own(keys)
        bodies = self._facets.bodies(_facet_keys(own))
        read = ((key, read_lineage(parsed(bodies.get(key[0])), parsed(bodies.get(key[1])))) for key in own)
        found: dict[Hashable, ColumnLineage] = {key: lineage for key, lineage in read if lineage is not None}
        if not self._names.joins:
            return found
        inputs = (uses for it in found.values() for uses in (it.rows, it.named, *it.fields.values()))
        self._learn({use.dataset for uses in inputs for use in uses})
        return {key: self._with_shown_names(lineage) for key, lineage in found.items()} if self._renamed else found

    def wiring(self, keys: Collection[Hashable], likely_next: Iterable[Hashable]) -> dict[Hashable, Wiring]:
        own, early = _own(keys), self._early
        early |= self._facets.bodies(_facet_keys(_own(likely_next)))
        wanted = _facet_keys(own)
        bodies = {key: early.pop(key) for key in wanted if key in early}
        bodies |= self._facets.bodies(wanted.difference(bodies))
        found: dict[Hashable, Wiring] = {}
        wires: list[Wire] = []
        for key in own:
            if wiring := read_wiring(bodies.get(key[0], b""), key[1] and parsed(bodies.get(key[1]))):
                found[key] = wiring
                wires += wiring.rows
                wires += wiring.named
                for inputs in wiring.fields.values():
                    wires += inputs
        self._learn({(wire.namespace, wire.name) for wire in wires})
        for wire in wires if self._renamed else ():
            if shown := self._renamed.get((wire.namespace, wire.name)):
                wire.namespace, wire.name = shown
        return found

    def _learn(self, spellings: set[tuple[str, str]]) -> None:
        if named := {spelling: dataset(*spelling) for spelling in spellings - self._spellings}:
            self._spellings.update(named)
            shown = self._names.shown(named.values())
            self._renamed |= {spelling: shown[name] for spelling, name in named.items() if shown[name] != spelling}

    def _with_shown_names(self, lineage: ColumnLineage) -> ColumnLineage:
        def rename(uses: list[ColumnInput]) -> list[ColumnInput]:
            return [use._replace(dataset=self._renamed.get(use.dataset, use.dataset)) for use in uses]

        fields = {column: rename(uses) for column, uses in lineage.fields.items()}
        return ColumnLineage(fields, rename(lineage.rows), lineage.unknown, rename(lineage.named))


def _own(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    """The keys of a `columnLineage` and a `runlink_untraced` facet. The second is mostly None."""
    return [key for key in keys if isinstance(key, tuple) and isinstance(key[0], int)]


def _facet_keys(own: list[tuple[int, int]]) -> set[int]:
    return {key for pair in own for key in pair if key}
