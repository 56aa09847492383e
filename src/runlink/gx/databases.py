"""Names the tables behind a SQLAlchemy connection."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.engine import URL, Engine

from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset, file_namespace, server_namespace, table

_FIND_IN_SEARCH_PATH = text(
    "select current_database(), n.nspname from pg_catalog.pg_class c"
    " join pg_catalog.pg_namespace n on n.oid = c.relnamespace where c.oid = to_regclass(quote_ident(:name))"
)


class Place(NamedTuple):
    """Where a connection looks for a table that is named in part."""

    namespace: str
    levels: tuple[str | None, ...]
    """What stands before the table in a full name, such as database and schema."""

    def table(self, parts: Sequence[str]) -> Dataset:
        absent = max(len(self.levels) + 1 - len(parts), 0)
        return table(self.namespace, *self.levels[:absent], *parts)


def find_table(engine: Engine, parts: Sequence[str]) -> Dataset:
    place = place_of(engine.url, engine.dialect.default_schema_name)
    if len(parts) == 1 and place.namespace.startswith("postgres:"):
        # The table may be in any schema of the search path, and only the catalog knows which.
        with engine.connect() as connection:
            parts = [*(connection.execute(_FIND_IN_SEARCH_PATH, {"name": parts[0]}).first() or ()), *parts]
    return place.table(parts)


def place_of(url: URL, default_schema: str | None) -> Place:
    return _BACKENDS.get(url.get_backend_name(), _server)(url, default_schema)


def _server(url: URL, schema: str | None) -> Place:
    database, _, named_schema = (url.database or "").partition("/")
    return Place(_namespace(url), (database, named_schema or schema))


def _server_without_schemas(url: URL, schema: str | None) -> Place:
    return Place(_namespace(url), (url.database or schema,))


def _athena(url: URL, schema: str | None) -> Place:
    return Place(f"awsathena://{url.host}", (_option(url, "catalog_name") or "awsdatacatalog", url.database or schema))


def _bigquery(url: URL, schema: str | None) -> Place:
    return Place("bigquery", (url.host, url.database or schema))


def _databricks(url: URL, schema: str | None) -> Place:
    return Place(f"databricks://{url.host}", (_option(url, "catalog"), _option(url, "schema") or schema))


def _snowflake(url: URL, schema: str | None) -> Place:
    database, named_schema = _server(url, _option(url, "schema") or schema).levels
    return Place(server_namespace("snowflake", url.host), (database or _option(url, "database"), named_schema))


def _sqlite(url: URL, schema: str | None) -> Place:
    return Place(file_namespace("sqlite", _file(url)), ("main",))


def _duckdb(url: URL, schema: str | None) -> Place:
    return Place(file_namespace("duckdb", _file(url)), (_file(url).stem, "main"))


def _namespace(url: URL) -> str:
    host, port = url.host or _option(url, "host"), url.port or _option(url, "port")
    return server_namespace(url.get_backend_name(), host, port)


def _file(url: URL) -> Path:
    if not url.database or ":memory:" in url.database:
        raise RunlinkError("its database is in memory")
    return Path(url.database.removeprefix("file:"))


def _option(url: URL, key: str) -> str | None:
    return next(iter(url.normalized_query.get(key, ())), None)


_BACKENDS: dict[str, Callable[[URL, str | None], Place]] = {
    "awsathena": _athena,
    "bigquery": _bigquery,
    "clickhouse": _server_without_schemas,
    "databricks": _databricks,
    "duckdb": _duckdb,
    "mariadb": _server_without_schemas,
    "mysql": _server_without_schemas,
    "snowflake": _snowflake,
    "sqlite": _sqlite,
}
