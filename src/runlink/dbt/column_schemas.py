"""The tables that a project's SQL names, and what is known of their columns as it is traced model by model."""

import re
from collections.abc import Iterable, Mapping

from runlink.core import names
from runlink.core.names import Dataset
from runlink.dbt.artifacts import Node
from runlink.dbt.project import Columns, Project, name_key
from runlink.sql.traces import Schema, SchemaOf, TableName, Trace, name_rules

_SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to")
_NOT_A_NAME = re.compile(r"^'|\)$")


class Schemas:
    def __init__(self, project: Project, known: Mapping[str, Columns]) -> None:
        self.project = project
        self.fold = name_rules(project.dialect).fold
        self._known = known
        self._by_name = {name_key(project.parts(node)): node for node in project.nodes.values() if node.is_table}
        self._nodes = {project.dataset(node): node for node in self._by_name.values()}
        self._schemas: dict[Dataset, Schema] = {}

    def node(self, table: Dataset) -> Node | None:
        return self._nodes.get(table)

    def sql(self, node: Node) -> str:
        """A node's SQL, with the source's own name in place of a file or function that it compiled to."""
        sql = node.sql or ""
        for parent in self.project.parents(node):
            if parent.relation_name and _NOT_A_NAME.search(parent.relation_name):
                sql = sql.replace(parent.relation_name, ".".join(f'"{part}"' for part in self.project.parts(parent)))
        return sql

    def table(self, reader: Node, name: TableName) -> Dataset:
        """The dataset that a name in this node's SQL stands for."""
        own = self.project.parts(reader)
        if node := self._by_name.get(name_key(name)) or self._parent_named(reader, name):
            return self.project.dataset(node)
        if len(name) == 1 and re.search(r"[./]", name[0]):  # DuckDB reads a file by its name.
            return names.from_location(name[0]) if re.match(r"/|\w+://", name[0]) else Dataset("file", name[0])
        if len(name) == 1 and (schema := self.project.warehouse.default_schema):  # Others start in the target's.
            name = (schema, *name)
        name = own[: max(len(own) - len(name), 0)] + name
        node = self._by_name.get(name_key(name))
        return self.project.dataset(node) if node else names.table(self.project.namespace, *name)

    def _parent_named(self, reader: Node, name: TableName) -> Node | None:
        """Adapters may leave the database out of a reference, and `--defer` points one at another schema."""
        key = name_key(name)
        parents = [node for node in self.project.parents(reader) if node.is_table]
        alike = [node for node in parents if name_key(self.project.parts(node))[-1] == key[-1]]
        shortened = [node for node in alike if name_key(self.project.parts(node))[-len(key) :] == key[-3:]]
        moved = [node for node in alike if node.relation_name and node.relation_name not in (reader.sql or "")]
        matches = (shortened if len(key) > 1 else []) or moved
        return matches[0] if len(matches) == 1 else None

    def of(self, table: Dataset) -> Schema:
        if table not in self._schemas:
            node = self._nodes.get(table)
            listed = tuple(self.listed(node)) if node else ()
            self._schemas[table] = Schema(listed, True) if listed else Schema(tuple(self.hints(node)) if node else ())
        return self._schemas[table]

    def as_seen_by(self, reader: Node) -> SchemaOf:
        return lambda name: self.of(self.table(reader, name))

    def listed(self, node: Node) -> Columns:
        """The node's columns as the warehouse lists them, without BigQuery's entries for the fields of a struct."""
        columns = self._known.get(node.unique_id) or {}
        return {name: kind for name, kind in columns.items() if "." not in name or name.split(".")[0] not in columns}

    def hints(self, node: Node) -> Columns:
        """The columns that the YAML mentions."""
        columns = (column for column in (node.columns or {}).values() if "." not in column.name)
        return {self._spelled(column.name): column.data_type for column in columns}

    def _spelled(self, name: str) -> str:
        return name[1:-1] if len(name) > 2 and name[0] == name[-1] in '"`' else self.fold(name)

    def added_by_dbt(self, node: Node) -> list[str]:
        """The columns with which a snapshot keeps its history."""
        if node.kind != "snapshot":
            return []
        renames = node.setting("snapshot_meta_column_names") or {}
        deletes = ["dbt_is_deleted"] if node.setting("hard_deletes") == "new_record" else []
        return [self.fold(renames.get(name) or name) for name in (*_SNAPSHOT_COLUMNS, *deletes)]

    def learn(self, node: Node, trace: Trace) -> Schema:
        """Record a node's columns. Its SQL outranks the catalog, which may date from before the last edit."""
        listed = list(self.listed(node))
        columns = [column.name for column in trace.columns]
        columns += self.added_by_dbt(node)
        if listed and (trace.unnamed or node.setting("materialized") in ("incremental", "snapshot")):
            schema = Schema(distinct(listed, columns), True)  # Such a table outlives changes to its SQL.
        elif trace.unnamed:
            schema = Schema(distinct(columns, self.hints(node)))
        else:
            spellings = {name.lower(): name for name in listed} | {name: name for name in listed}
            schema = Schema(tuple(spellings.get(name) or spellings.get(name.lower(), name) for name in columns), True)
        schema = schema._replace(fields=tuple(field.name for field in trace.fields))
        self._schemas[self.project.dataset(node)] = schema
        return schema


def distinct(first: Iterable[str], more: Iterable[str]) -> tuple[str, ...]:
    """The first names, then those of the others that differ from them by more than letter case."""
    first = tuple(first)
    taken = {name.lower() for name in first}
    return first + tuple({name.lower(): name for name in more if name.lower() not in taken}.values())
