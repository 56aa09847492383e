"""What a column becomes on the other side of one edge. Where the lineage cannot say, the answer is the worst case."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from runlink.core.columns import ColumnLineage
from runlink.core.names import Dataset

# Parts of a dataset other than a column. No warehouse allows a NUL in a column's name.
ROWS = "\0rows"
TABLE = "\0table"

Parts = list[tuple[str, bool]]
"""Parts of the far dataset, each with whether it is only assumed."""

_GAP: Parts = [(TABLE, True)]


class Crossing:
    """Each method takes a column in lower case."""

    def __init__(self, lineage: ColumnLineage | None) -> None:
        self._lineage = lineage or ColumnLineage({})

    def down(self, source: Dataset, column: str) -> Parts:
        if column == ROWS:
            return self._every_column
        uses = self._uses.get(source)
        if uses is None:
            return _GAP
        outputs = [output for used, output in uses.get(_root(column), ()) if _overlap(used, column)]
        outputs += [output for _, output in uses.get("*", ())]
        if ROWS in outputs:
            return self._every_column
        unknown = [TABLE if name == "*" else name for name in self._lineage.unknown if name not in outputs]
        return [(output, False) for output in outputs] + [(name, True) for name in unknown]

    def mentions(self, source: Dataset) -> bool:
        return source in self._uses

    def up(self, source: Dataset, column: str) -> Parts:
        if not self.mentions(source):
            return _GAP
        outputs = [name for name in self._outputs.get(_root(column), ()) if _overlap(name.lower(), column)]
        uses = [*self._lineage.rows, *(use for name in outputs for use in self._lineage.fields[name])]
        found = [(TABLE if use.column == "*" else use.column, False) for use in uses if use.dataset == source]
        unknown = not outputs or any(_overlap(name.lower(), column) for name in self._lineage.unknown)
        return found + _GAP if unknown else found

    @cached_property
    def _every_column(self) -> Parts:
        return [(ROWS, False), *((name, False) for name in self._lineage.fields)]

    @cached_property
    def _uses(self) -> dict[Dataset, dict[str, list[tuple[str, str]]]]:
        """For each source and top-level column: the column as it is used, and the output that uses it."""
        uses: dict[Dataset, dict[str, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
        for output, inputs in (*self._lineage.fields.items(), (ROWS, self._lineage.rows)):
            for source, spelling, _, _ in inputs:
                column = spelling.lower()
                uses[source][_root(column)].append((column, output))
        return uses

    @cached_property
    def _outputs(self) -> dict[str, list[str]]:
        outputs: dict[str, list[str]] = {}
        for name in self._lineage.fields:
            outputs.setdefault(_root(name.lower()), []).append(name)
        return outputs


def _root(column: str) -> str:
    return column.partition(".")[0]


def _overlap(one: str, other: str) -> bool:
    """A struct and a field inside it change together."""
    return one == other or one.startswith(f"{other}.") or other.startswith(f"{one}.")
