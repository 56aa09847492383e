"""What a project's tables are called in production, when it was compiled under CI's database or schema.

Of a table's name, only the last part and the custom schema are the same for every target.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from runlink.catalog.patterns import Pattern, qualified
from runlink.core.names import Dataset
from runlink.dbt.artifacts import Node
from runlink.warehouses.table import warehouse


class _Name(NamedTuple):
    database: str
    schema: str
    table: str


def _split(name: str) -> _Name:
    return _Name(*["", "", *name.lower().split(".")][-3:])


def is_for_tables(pattern: Pattern, namespace: str | None, adapter: str) -> bool:
    """Whether it states a schema, in a warehouse that may be the project's."""
    if pattern.name.count(".") not in (1, 2) or "/" in pattern.name:
        return False
    if (stated := qualified(pattern.text)) is None or "*" in stated.namespace:
        return True
    return stated.namespace == namespace if namespace else _is_of(adapter, stated.namespace)


def possible_namespaces(patterns: Iterable[Pattern], adapter: str) -> list[str]:
    """A rule for a table of the same name applies in any warehouse, but not one for all of another kind of system."""
    stated = {name for pattern in patterns if (name := qualified(pattern.text))}
    whole = {name.namespace for name in stated if name.name == "*" and not _is_of(adapter, name.namespace)}
    return sorted({name.namespace for name in stated} - whole)


def _is_of(adapter: str, namespace: str) -> bool:
    scheme = namespace.partition(":")[0]
    return "*" in scheme or warehouse(adapter).scheme in scheme


class Production:
    """A database or a schema that the catalog spells out is production's. Any other may be CI's."""

    def __init__(self, built: Mapping[Dataset, Node], matches: Mapping[Dataset, Iterable[Pattern]]) -> None:
        self._tables = {name: (_split(name.name), _custom_schema(node)) for name, node in built.items()}
        self._by_table: dict[str, list[Dataset]] = {}
        self._databases: set[str] = set()
        self._schemas: set[str] = set()
        self._is_target_known = False
        self.names: dict[Dataset, set[Dataset]] = {}
        """What each table is taken to be called."""
        for name, (own, custom) in self._tables.items():
            self._by_table.setdefault(own.table, []).append(name)
            for stated in (_split(pattern.name) for pattern in matches.get(name, ())):
                if stated.schema == own.schema:
                    self._schemas.add(own.schema)
                    self._is_target_known |= own.schema != custom
                if own.database == (stated.database or (stated.schema != own.schema and stated.schema)):
                    self._databases.add(own.database)

    def place(self, pattern: Pattern) -> None:
        """Name the tables that a pattern, which matches nothing, would match under another target."""
        stated, namespace = _split(pattern.name), (qualified(pattern.text) or ("",))[0]
        for name in self._tables if "*" in stated.table else self._by_table.get(stated.table, {}):
            own, custom = self._tables[name]
            if fnmatchcase(own.table, stated.table) and self._fits(stated, own, custom):
                guess = ".".join(filter(None, stated._replace(table=own.table)))
                self.names.setdefault(name, set()).add(Dataset(namespace or name.namespace, guess))

    def may_mean(self, pattern: Pattern, name: Dataset) -> bool:
        """Whether a pattern for a whole schema could be for the target's own, of which nothing tells the name."""
        if name not in self._tables or self._is_target_known:
            return False
        stated, (own, custom) = _split(pattern.name), self._tables[name]
        return stated.table == "*" and not custom and self._database_fits(stated, own)

    def _database_fits(self, stated: _Name, own: _Name) -> bool:
        return own.database not in self._databases or fnmatchcase(own.database, stated.database or "*")

    def _fits(self, stated: _Name, own: _Name, custom: str) -> bool:
        if not self._database_fits(stated, own):
            return False
        if self._is_target_known or own.schema in self._schemas:
            return fnmatchcase(own.schema, stated.schema)
        if custom:  # dbt puts it after the target's schema, and many projects use it alone.
            return fnmatchcase(custom, stated.schema) or stated.schema.endswith(f"_{custom}")
        return stated.table != "*" or stated.schema in ("*", own.schema)


def _custom_schema(node: Node) -> str:
    return str(node.setting("schema") or node.setting("target_schema") or "").lower()
