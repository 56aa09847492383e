"""What differs between dbt's adapters: the SQL dialect, and how a profile's target becomes a namespace."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runlink.core import names

Target = Mapping[str, Any]


class Warehouse(NamedTuple):
    dialect: str | None = None
    """sqlglot's name for it."""
    namespace: Callable[[Target, Path], str | None] = lambda target, folder: None
    """From a profile's target and dbt's working directory."""
    has_database: bool = True
    """False where a name is schema.table, whatever the manifest gives as the database."""
    fold_unquoted: Callable[[str], str] = str
    """For a warehouse where quoting decides the case, so that the naming table cannot."""
    counts_statements: bool = False
    """Whether creating a table of any size reports one row affected."""


def _server(scheme: str, *host_keys: str, port: int | None = None) -> Callable[[Target, Path], str | None]:
    def namespace(target: Target, folder: Path) -> str | None:
        host = next((str(target[key]) for key in host_keys if target.get(key)), None)
        return host and names.server_namespace(scheme, re.sub(r"^\w+://|/$", "", host), target.get("port") or port)

    return namespace


def _redshift(target: Target, folder: Path) -> str | None:
    if not target.get("host") and target.get("cluster_id") and target.get("region"):
        return names.server_namespace("redshift", f"{target['cluster_id']}.{target['region']}", target.get("port"))
    return _server("redshift", "host")(target, folder)


def _duckdb(target: Target, folder: Path) -> str:
    path = str(target.get("path") or ":memory:").partition("?")[0].replace("\0", "")
    if path == ":memory:" or re.match(r"md:|motherduck:|\w+://", path):
        return f"duckdb://{path}"
    return names.file_namespace("duckdb", folder / Path(path).expanduser())


def _athena(target: Target, folder: Path) -> str | None:
    return target.get("region_name") and f"awsathena://athena.{target['region_name']}.amazonaws.com"


def _spark(target: Target, folder: Path) -> str | None:
    ports = {"http": 443, "odbc": 443, "thrift": 10001}
    return _server("spark", "host", port=ports.get(str(target.get("method"))))(target, folder)


WAREHOUSES = {
    "athena": Warehouse("athena", _athena),
    "bigquery": Warehouse("bigquery", lambda target, folder: "bigquery"),
    "clickhouse": Warehouse("clickhouse", _server("clickhouse", "host"), has_database=False),
    "databricks": Warehouse("databricks", _server("databricks", "host")),
    "duckdb": Warehouse("duckdb", _duckdb),
    "fabric": Warehouse("fabric", _server("fabric-warehouse", "server", "host")),
    "mariadb": Warehouse("mysql", _server("mysql", "server", "host"), has_database=False),
    "mysql": Warehouse("mysql", _server("mysql", "server", "host"), has_database=False),
    "postgres": Warehouse("postgres", _server("postgres", "host"), fold_unquoted=str.lower),
    "redshift": Warehouse("redshift", _redshift),
    "snowflake": Warehouse("snowflake", _server("snowflake", "account"), counts_statements=True),
    "spark": Warehouse("spark", _spark, has_database=False),
    "sqlserver": Warehouse("tsql", _server("mssql", "server", "host")),
    "trino": Warehouse("trino", _server("trino", "host")),
}


def warehouse(adapter: str | None) -> Warehouse:
    return WAREHOUSES.get((adapter or "").lower(), Warehouse())
