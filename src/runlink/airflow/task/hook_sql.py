"""The tables behind the SQL that a task ran through database hooks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from runlink.airflow._compat.internals import hook_lineage
from runlink.airflow.task.extractors import Found
from runlink.core import facets, names
from runlink.core.events import dataset_entry
from runlink.core.facets import Json
from runlink.core.redaction import without_values
from runlink.sql.tables import TableName, UnreadableSqlError, statement_tables
from runlink.warehouses.places import Place, place_of_connection
from runlink.warehouses.table import warehouse

_SYSTEM_SCHEMAS = {"information_schema", "pg_catalog", "sys"}
_LONGEST_SQL = 100_000


def trace_queries(queries: Sequence[Any]) -> Found:
    """`queries` are the `sql_job` extras of hook lineage. Their parameters are never read."""
    found, statements = Found(), dict[str, None]()
    places: dict[tuple[Any, ...], Place] = {}
    for query in queries:
        hook, sql = query.context, query.value.get("sql")
        if not isinstance(sql, str):
            continue
        chosen = (getattr(hook, name, None) for name in ("database", "schema", "catalog"))
        key = (hook.get_conn_id(), *chosen, *map(query.value.get, ("default_db", "default_schema")))
        place = places[key] = places.get(key) or _place(hook, query.value)
        dialect = warehouse(place.namespace).dialect or hook.conn_type
        try:
            read, written = statement_tables(sql, dialect)
        except UnreadableSqlError as error:
            found.problems.append(str(error))
            continue
        touched = Found(_entries(place, read), _entries(place, written))
        if touched.inputs or touched.outputs:
            found.add(touched)
            statements[without_values(sql, dialect).rstrip("; \n")] = None
    if len(queries) >= getattr(hook_lineage, "MAX_COLLECTED_EXTRA", math.inf):
        found.problems.append(f"Airflow kept only the first {len(queries)} statements of this task.")
    found.job_facets = facets.sql(";\n".join(statements)[:_LONGEST_SQL])
    return found


def _entries(place: Place, tables: Sequence[TableName]) -> list[Json]:
    return [
        dataset_entry(names.table(place.namespace, *parts))
        for parts in map(place.full_name, tables)
        if not _SYSTEM_SCHEMAS.intersection(part.lower() for part in parts[:-1] if part)
    ]


def _place(hook: Any, query: Json) -> Place:
    """The query's own defaults come first, then the hook's, then the connection's."""
    connection = hook.get_connection(hook.get_conn_id())
    place = place_of_connection(connection, getattr(hook, "schema", None))
    if warehouse(place.namespace).is_file:
        return place
    namespace, database = place.namespace, getattr(hook, "database", None) or getattr(hook, "catalog", None)
    with suppress(ImportError, AttributeError):  # Hooks describe their server only beside the official provider.
        if info := hook.get_openlineage_database_info(connection):
            database = info.database or database
            namespace = f"{info.scheme}://{info.authority}" if info.authority else info.scheme
    database = query.get("default_db") or database
    if not warehouse(namespace).has_database:
        return Place(namespace, schema=database or place.schema)
    schema = query.get("default_schema") or place.schema or hook.get_openlineage_default_schema()
    return Place(namespace, database or place.database, schema)
