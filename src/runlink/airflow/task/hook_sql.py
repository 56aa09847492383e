"""The tables behind the SQL that a task ran through database hooks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from runlink.airflow._compat.internals import hook_lineage
from runlink.airflow.task.extractors import Found
from runlink.core import facets, names
from runlink.core.events import dataset_entry
from runlink.core.facets import Json
from runlink.core.redaction import without_values
from runlink.sql.tables import TableName, UnreadableSqlError, statement_tables

_SYSTEM_SCHEMAS = {"information_schema", "pg_catalog", "sys"}
_LONGEST_SQL = 100_000


class Database(NamedTuple):
    namespace: str
    dialect: str
    defaults: tuple[str | None, ...]
    """The parts that complete a bare table name: database and schema, or the database alone."""

    def entries(self, tables: Sequence[TableName]) -> list[Json]:
        whole = [(*self.defaults[: max(0, len(self.defaults) + 1 - len(table))], *table) for table in tables]
        return [
            dataset_entry(names.table(self.namespace, *parts))
            for parts in whole
            if not _SYSTEM_SCHEMAS.intersection(part.lower() for part in parts[:-1] if part)
        ]


def trace_queries(queries: Sequence[Any]) -> Found:
    """`queries` are the `sql_job` extras of hook lineage. Their parameters are never read."""
    found, statements = Found(), dict[str, None]()
    databases: dict[tuple[Any, ...], Database] = {}
    for query in queries:
        hook, sql = query.context, query.value.get("sql")
        if not isinstance(sql, str):
            continue
        key = (hook.get_conn_id(), getattr(hook, "database", None), query.value.get("default_db"))
        database = databases[key] = databases.get(key) or _database(hook, query.value)
        try:
            read, written = statement_tables(sql, database.dialect)
        except UnreadableSqlError as error:
            found.problems.append(str(error))
            continue
        touched = Found(database.entries(read), database.entries(written))
        if touched.inputs or touched.outputs:
            found.add(touched)
            statements[without_values(sql, database.dialect).rstrip("; \n")] = None
    if len(queries) >= getattr(hook_lineage, "MAX_COLLECTED_EXTRA", math.inf):
        found.problems.append(f"Airflow kept only the first {len(queries)} statements of this task.")
    found.job_facets = facets.sql(";\n".join(statements)[:_LONGEST_SQL])
    return found


def _database(hook: Any, query: Json) -> Database:
    connection = hook.get_connection(hook.get_conn_id())
    kind = hook.conn_type
    if kind in ("sqlite", "duckdb"):
        return Database(names.file_namespace(kind, connection.host or connection.schema or ""), kind, ("main",))
    namespace = names.server_namespace(kind, connection.host, connection.port)
    database = getattr(hook, "database", None) or connection.schema
    with suppress(ImportError, AttributeError):  # Hooks describe their server only beside the official provider.
        if info := hook.get_openlineage_database_info(connection):
            namespace = f"{info.scheme}://{info.authority}" if info.authority else info.scheme
            kind, database = info.scheme, info.database
    database = query.get("default_db") or database
    if kind in ("mysql", "clickhouse", "hive"):
        return Database(namespace, kind, (database,))
    return Database(namespace, kind, (database, query.get("default_schema") or hook.get_openlineage_default_schema()))
