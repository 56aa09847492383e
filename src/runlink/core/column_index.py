"""Column lineage, indexed for a walk: what a column becomes on the other side of one edge.

Where the lineage cannot say, the answer is the worst case.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Literal

import msgspec

from runlink.core.names import Dataset

Direction = Literal["downstream", "upstream"]

# Parts of a dataset other than a column. No warehouse allows a NUL in a column's name.
ROWS = "\0rows"
TABLE = "\0table"

Crossing = tuple[tuple[str, ...], bool]
"""Parts of the far dataset, and whether any of them is only assumed."""

_GAP: Crossing = ((TABLE,), True)
_ANY = "\0any"
_INSIDE = "\0"
_DEEPEST = 16
"""Fields of a struct that are nested deeper than this count as one."""

_encode = msgspec.msgpack.Encoder().encode
_decode_names = msgspec.msgpack.Decoder(tuple[str, ...]).decode
# A column that is passed on under its own name packs to the same bytes in table after table.
_decode_links = lru_cache(maxsize=256)(msgspec.msgpack.Decoder(dict[int, tuple[str, ...]]).decode)


class ColumnEdge(msgspec.Struct, gc=False):
    """An input column, with no word on how it is used."""

    namespace: str
    name: str
    field: str


class ColumnIndex(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """For walks in one direction. Each method takes a column in lower case.

    A walk reads a column or two of each table, so the others stay packed. The store keeps these: a change to the
    fields, or to how they are filled, needs a migration that discards them.
    """

    sources: dict[tuple[str, str], tuple[int, ...]]
    """The number of each, or several once its names are joined. One that is known to be unused has none."""
    links: dict[str, bytes]
    """By the keys that near columns are filed under: the far columns, by the number of their source."""
    packed_fields: bytes
    unknown: tuple[str, ...] = ()
    named: tuple[ColumnEdge, ...] = ()

    @property
    def fields(self) -> tuple[str, ...]:
        """The output columns."""
        return _decode_names(self.packed_fields)

    def down(self, source: Dataset, column: str) -> Crossing:
        if self.sources.get(source) == ():
            return (), False
        if column != ROWS:
            outputs, _ = self._beyond(source, column)
            if outputs is None:
                return _GAP
            if ROWS not in outputs:
                if not self.unknown:
                    return outputs, False
                assumed = [TABLE if name == "*" else name for name in self.unknown if name not in outputs]
                return (*outputs, *assumed), bool(assumed)
        return (ROWS, *self.fields), False

    def up(self, source: Dataset, column: str) -> Crossing:
        if self.sources.get(source) == ():
            return (), False
        inputs, is_traced = self._beyond(source, column)
        if inputs is None:
            return _GAP
        if self.unknown and any(key in _sought_under(column) for name in self.unknown for key in _filed_under(name)):
            is_traced = False
        return (inputs, False) if is_traced else ((*inputs, TABLE), True)

    def only_names(self, source: Dataset, column: str) -> bool:
        """Whether the job takes nothing from this column, and yet fails without it."""
        root = column.partition(".")[0]
        return any((edge.namespace, edge.name) == source and edge.field == root for edge in self.named)

    def datasets(self) -> Iterable[tuple[str, str]]:
        return [*self.sources, *[(edge.namespace, edge.name) for edge in self.named]] if self.named else self.sources

    def rename(self, shown: Mapping[tuple[str, str], Dataset]) -> None:
        recorded, self.sources = self.sources, {}
        for source, numbers in recorded.items():
            name = shown.get(source, source)
            self.sources[name] = self.sources.get(name, ()) + numbers
        for edge in self.named:
            edge.namespace, edge.name = shown.get(source := (edge.namespace, edge.name), source)

    def _beyond(self, source: Dataset, column: str) -> tuple[tuple[str, ...] | None, bool]:
        """The far columns, or None if the source is not mentioned; and whether the near column is."""
        numbers, links = self.sources.get(source), self.links
        if numbers is None:
            return None, False
        found: tuple[str, ...] = ()
        is_mentioned = False
        for key in _sought_under(column):
            if key in links:
                by_source, is_mentioned = _decode_links(links[key]), is_mentioned or key != _ANY
                for number in numbers:
                    found += by_source.get(number, ())
        return found, is_mentioned


def index_edges(
    direction: Direction,
    fields: Mapping[str, Iterable[ColumnEdge]],
    rows: Iterable[ColumnEdge] = (),
    unknown: Iterable[str] = (),
    named: Iterable[ColumnEdge] = (),
    unused: Iterable[tuple[str, str]] = (),
    itemized: Collection[str] = (),
) -> ColumnIndex:
    """The arguments are as the fields of a `ColumnLineage`."""
    downstream = direction == "downstream"
    numbers: dict[tuple[str, str], int] = {}
    finest = {name: edges for name, edges in fields.items() if name not in itemized} if itemized else fields
    # A constant has no inputs, and yet is traced.
    links: dict[str, dict[int, list[str]]] = {
        key: {} for name in (() if downstream else finest) for key in _filed_under(name)
    }
    for output, edges in (*finest.items(), (ROWS, rows)):
        for edge in edges:
            number = numbers.setdefault((edge.namespace, edge.name), len(numbers))
            column = TABLE if edge.field == "*" else edge.field
            near, far = (column, output) if downstream else (output, column)
            for key in _filed_under(near):
                links.setdefault(key, {}).setdefault(number, []).append(far)
    return ColumnIndex(
        dict.fromkeys(unused, ()) | {source: (number,) for source, number in numbers.items()},
        {key: _encode(far) for key, far in links.items()},
        _encode(list(fields)),
        tuple(unknown),
        tuple(
            ColumnEdge(edge.namespace, edge.name, edge.field.partition(".")[0].lower()) for edge in named if downstream
        ),
    )


# A struct and a field inside it change together. So `a.b` is filed under its own name and as inside `a`, and a search
# for it looks for `a`, for `a.b`, and inside `a.b`.
@lru_cache(maxsize=10_000)
def _filed_under(column: str) -> tuple[str, ...]:
    if column in (ROWS, TABLE):
        return (_ANY,)
    *outer, own = _enclosing(column)
    return own, *(name + _INSIDE for name in outer)


@lru_cache(maxsize=10_000)
def _sought_under(column: str) -> tuple[str, ...]:
    names = _enclosing(column)
    return *names, names[-1] + _INSIDE, _ANY


def _enclosing(column: str) -> list[str]:
    return list(accumulate(column.lower().split(".", _DEEPEST)[:_DEEPEST], "{}.{}".format))
