"""What a column becomes on the other side of one edge. Where the lineage cannot say, the answer is the worst case."""

from __future__ import annotations

from functools import lru_cache

from runlink.core.columns import Wire, Wiring
from runlink.core.names import Dataset

# Parts of a dataset other than a column. No warehouse allows a NUL in a column's name.
ROWS = "\0rows"
TABLE = "\0table"

Parts = list[tuple[str, bool]]
"""Parts of the far dataset, each with whether it is only assumed."""

_GAP: Parts = [(TABLE, True)]


class Crossing:
    """Each method takes a column in lower case."""

    __slots__ = ("_by_input", "_by_output", "_sources", "_wiring", "named")

    def __init__(self, wiring: Wiring | None) -> None:
        self._wiring = wiring or Wiring({})
        self.named = self._wiring.named
        self._by_input: dict[str, list[tuple[Wire, str]]] = {}
        self._by_output: dict[str, list[str]] = {}
        self._sources: set[tuple[str, str]] = set()

    def down(self, source: Dataset, column: str) -> Parts:
        if column == ROWS:
            return self._every_column()
        namespace, name = source
        by_input = self._by_input or self._index_inputs()
        outputs = [
            output
            for wire, output in (*by_input.get(_root(column), ()), *by_input.get("*", ()))
            if wire.name == name
            and wire.namespace == namespace
            and (wire.field == column or wire.field == "*" or _overlap(wire.field.lower(), column))
        ]
        if ROWS in outputs:
            return self._every_column()
        if not outputs and not self.mentions(source):
            return _GAP
        parts = [(output, False) for output in outputs]
        if unknown := self._wiring.unknown:
            parts += [(TABLE if output == "*" else output, True) for output in unknown if output not in outputs]
        return parts

    def up(self, source: Dataset, column: str) -> Parts:
        if not self.mentions(source):
            return _GAP
        fields, rows, unknown = self._wiring.fields, self._wiring.rows, self._wiring.unknown
        by_output = self._by_output or self._index_outputs()
        outputs = [name for name in by_output.get(_root(column), ()) if _overlap(name.lower(), column)]
        wires = [*rows, *(wire for name in outputs for wire in fields[name])]
        found = [(TABLE if it.field == "*" else it.field, False) for it in wires if (it.namespace, it.name) == source]
        return found if outputs and not any(_overlap(name.lower(), column) for name in unknown) else found + _GAP

    def only_names(self, source: Dataset, column: str) -> bool:
        """Whether the job takes nothing from this column, and yet fails without it."""
        return any((wire.namespace, wire.name) == source and _root(wire.field) == _root(column) for wire in self.named)

    def mentions(self, source: Dataset) -> bool:
        if not self._sources:
            inputs = (self._wiring.rows, *self._wiring.fields.values())
            self._sources = {(wire.namespace, wire.name) for wires in inputs for wire in wires}
        return source in self._sources

    def _every_column(self) -> Parts:
        return [(ROWS, False), *[(name, False) for name in self._wiring.fields]]

    def _index_inputs(self) -> dict[str, list[tuple[Wire, str]]]:
        """By top-level column: each use of it, and the output that uses it."""
        index = self._by_input
        for output, wires in (*self._wiring.fields.items(), (ROWS, self._wiring.rows)):
            for wire in wires:
                index.setdefault(_root(wire.field), []).append((wire, output))
        return index

    def _index_outputs(self) -> dict[str, list[str]]:
        for name in self._wiring.fields:
            self._by_output.setdefault(_root(name), []).append(name)
        return self._by_output


@lru_cache(maxsize=10_000)
def _root(column: str) -> str:
    return column.partition(".")[0].lower()


def _overlap(one: str, other: str) -> bool:
    """A struct and a field inside it change together."""
    return one == other or one.startswith(f"{other}.") or other.startswith(f"{one}.")
