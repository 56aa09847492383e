"""How two `schema` facets of one dataset differ."""

from __future__ import annotations

import re
from typing import NamedTuple

from runlink.core.facets import Json
from runlink.core.wording import listing
from runlink.store.reads.facets import schema_fields, text

# Tools spell one type in different ways.
_SPELLINGS = {
    "bool": "boolean",
    "character varying": "text",
    "decimal": "numeric",
    "double precision": "double",
    "float8": "double",
    "int": "integer",
    "int4": "integer",
    "int64": "bigint",
    "int8": "bigint",
    "long": "bigint",
    "number": "numeric",
    "string": "text",
    "timestamp with time zone": "timestamptz",
    "timestamp without time zone": "timestamp",
    "varchar": "text",
}
_WIDENINGS = {("smallint", "integer"), ("smallint", "bigint"), ("integer", "bigint"), ("float", "double")}
_UNKNOWN = {"", "unknown", "null"}


class SchemaChange(NamedTuple):
    dropped: list[str]
    retyped: dict[str, tuple[str, str]]
    added: list[str]

    @property
    def broken(self) -> list[str]:
        """The columns that a reader can no longer rely on."""
        return [*self.dropped, *self.retyped]

    def __str__(self) -> str:
        parts = {
            "lost": self.dropped,
            "changed": [f"{name} from {old} to {new}" for name, (old, new) in self.retyped.items()],
            "gained": self.added,
        }
        return "; ".join(f"{how} {listing(columns)}" for how, columns in parts.items() if columns)


def schema_change(before: Json, after: Json) -> SchemaChange | None:
    """None when they are alike, or either lists no columns."""
    old, new = (
        {field["name"].lower(): (field["name"], text(field, "type") or "") for field in schema_fields(facet)}
        for facet in (before, after)
    )
    change = SchemaChange(
        [name for key, (name, _) in old.items() if key not in new],
        {name: (kind, new[key][1]) for key, (name, kind) in old.items() if key in new and _breaks(kind, new[key][1])},
        [name for key, (name, _) in new.items() if key not in old],
    )
    return change if old and new and any(change) else None


def _breaks(old: str, new: str) -> bool:
    (old_base, old_sizes), (new_base, new_sizes) = _read_type(old), _read_type(new)
    if old_base != new_base:
        return _UNKNOWN.isdisjoint((old_base, new_base)) and (old_base, new_base) not in _WIDENINGS
    return any(after < before for before, after in zip(old_sizes, new_sizes, strict=False))


def _read_type(spelling: str) -> tuple[str, list[int]]:
    base, _, sizes = spelling.lower().partition("(")
    return _SPELLINGS.get(base.strip(), base.strip()), [int(size) for size in re.findall(r"\d{1,18}", sizes)]
