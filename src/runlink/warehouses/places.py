"""Where a dbt target, a SQLAlchemy URL or an Airflow connection leads."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from runlink.warehouses.addresses import Settings, first
from runlink.warehouses.namespaces import normalized
from runlink.warehouses.table import KNOWN, Warehouse, warehouse

if TYPE_CHECKING:
    from sqlalchemy.engine import URL


class Place(NamedTuple):
    """A warehouse, and where a session looks for a table that is named in part."""

    namespace: str
    database: str | None = None
    schema: str | None = None

    def full_name(self, parts: Sequence[str]) -> tuple[str | None, ...]:
        levels = (self.database, self.schema) if warehouse(self.namespace).has_database else (self.schema,)
        return (*levels[: max(len(levels) + 1 - len(parts), 0)], *parts)


def namespace_of_target(target: Settings, folder: str | os.PathLike[str]) -> str | None:
    """From a profile's target and dbt's working directory. None when that does not tell."""
    found = KNOWN.get(str(target.get("type")).lower())
    return _namespace(found, {**target, "folder": folder}) if found else None


def place_of_url(url: "URL", default_schema: str | None) -> Place:
    found = warehouse(url.get_backend_name())
    database, _, schema = (url.database or "").partition("/")
    fields = {"host": url.host, "port": url.port, "database": database, "schema": schema}
    if found.is_file:
        fields = {"path": url.database}
    elif not found.has_host:
        fields = {"database": url.host, "schema": database}
    elif found.scheme == "awsathena":
        fields |= {"database": None, "schema": database}
    options = {key: values[0] for key, values in url.normalized_query.items()}
    place = _place(found, options | {key: value for key, value in fields.items() if value})
    return place._replace(schema=place.schema or default_schema)


def place_of_connection(connection: Any, schema_field: str | None = None) -> Place:
    """`schema_field` stands in for the connection's, as a hook's `schema` argument does."""
    extra = connection.extra_dejson
    found = warehouse("redshift" if extra.get("redshift") else connection.conn_type)
    host, schema = connection.host, schema_field or connection.schema
    fields = {"host": host, "port": connection.port, found.connection_schema: schema}
    if found.is_file:
        in_motherduck = found.scheme == "duckdb" and not host and connection.password
        fields = {"path": f"md:{schema or ''}" if in_motherduck else host or schema}
    return _place(found, {**extra, **{key: value for key, value in fields.items() if value}})


def _place(found: Warehouse, settings: Settings) -> Place:
    namespace = _namespace(found, settings) or _namespace(found, {**settings, "host": "localhost"}) or found.scheme
    if found.is_file:  # DuckDB calls a database after its file.
        stem = re.sub(r".*[/:]|\.[^.]*$", "", str(settings.get("path") or "").partition("?")[0])
        return Place(namespace, stem or "memory", found.default_schema)
    database = first(settings, "catalog", "catalog_name", "project", "service_name", "database", "sid")
    if not found.has_database:
        return Place(namespace, None, database)
    return Place(namespace, database or found.default_database, first(settings, "schema", "dataset"))


def _namespace(found: Warehouse, settings: Settings) -> str | None:
    if not found.has_host:
        return found.scheme
    address = found.address(settings)
    return normalized(f"{found.scheme}://{address}")[0] if address else None
