"""The one place where a dataset gets its name, by the OpenLineage naming spec."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from runlink.core.errors import RunlinkError


class Dataset(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}#{self.name}"


class Scheme(NamedTuple):
    default_port: int | None = None
    fold: Callable[[str], str] = str
    """How the system folds the letter case of names. PostgreSQL does not: a quoted name keeps its case."""
    is_bucket: bool = False
    has_port: bool = True


SCHEMES = {
    "abfss": Scheme(is_bucket=True),
    "awsathena": Scheme(fold=str.lower),
    "cassandra": Scheme(9042),
    "clickhouse": Scheme(8123),
    "databricks": Scheme(fold=str.lower, has_port=False),
    "duckdb": Scheme(fold=str.lower),
    "gs": Scheme(is_bucket=True),
    "hive": Scheme(fold=str.lower),
    "kafka": Scheme(9092),
    "mssql": Scheme(1433),
    "mysql": Scheme(3306),
    "oracle": Scheme(1521, str.upper),
    "postgres": Scheme(5432),
    "presto": Scheme(8080, str.lower),
    "redshift": Scheme(5439, str.lower),
    "s3": Scheme(is_bucket=True),
    "snowflake": Scheme(fold=str.upper, has_port=False),
    "spark": Scheme(fold=str.lower),
    "sqlserver": Scheme(1433),
    "trino": Scheme(8080, str.lower),
    "unitycatalog": Scheme(fold=str.lower),
    "wasbs": Scheme(is_bucket=True),
}
_SPELLINGS = {
    "abfs": "abfss",
    "gcs": "gs",
    "mariadb": "mysql",
    "postgresql": "postgres",
    "s3a": "s3",
    "s3n": "s3",
    "wasb": "wasbs",
}
_LOOPBACK = {"127.0.0.1", "[::1]", "::1", "0.0.0.0", "localhost."}
# Endpoints that the spec names by a part of the host: a Redshift cluster and region, or a Snowflake account.
_ENDPOINTS = {
    "redshift": (re.compile(r"^([\w-]+)\.\w+\.([\w-]+)\.redshift(?:-serverless)?\.amazonaws\.com(?:\.cn)?$"), r"\1.\2"),
    "snowflake": (re.compile(r"(?:\.privatelink)?\.snowflakecomputing\.com$|\.privatelink$"), ""),
}
_FILE_DATABASES = {"duckdb", "sqlite"}
_URI = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
_HOST_AND_PORT = re.compile(r"(.*?)(?::(\d+))?", re.DOTALL)
# Up to the last @ ahead of the path, or past a slash that stands in a password.
_CREDENTIALS = re.compile(r"^(?:[^/:]*:(?!\d+/)[^@]*@)?(?:[^/]*@)?")


def dataset(namespace: str, name: str) -> Dataset:
    """Name a dataset. The result depends on the arguments alone, so every machine agrees on it."""
    namespace, scheme = _namespace(namespace)
    return Dataset(namespace, (name.strip("/") or "/") if scheme.is_bucket else scheme.fold(name))


def table(namespace: str, *parts: str | None) -> Dataset:
    """Name a table from its unquoted database, schema and table; absent parts are left out."""
    return dataset(namespace, ".".join(part for part in parts if part))


def server_namespace(scheme: str, host: str | None, port: int | str | None = None) -> str:
    if not host or host.startswith("/"):  # A Unix socket is on this machine.
        host = "localhost"
    elif host.count(":") > 1 and not host.startswith("["):
        host = f"[{host}]"
    namespace = _namespace(f"{scheme}://{host}:{port}" if port else f"{scheme}://{host}")[0]
    return _snowflake_account(namespace) if namespace.startswith("snowflake://") else namespace


def file_namespace(scheme: str, path: str | os.PathLike[str]) -> str:
    """The namespace of a database that lives in one file. A relative path starts at the working directory."""
    return f"{scheme}://{os.path.realpath(path)}"


def from_location(location: str | os.PathLike[str]) -> Dataset:
    """Name a local path, or a URI such as s3://bucket/key or postgres://host/database/schema/table."""
    text = os.fspath(location)
    uri = _URI.fullmatch(text)
    if not uri:
        return Dataset("file", os.path.realpath(os.path.expanduser(text)))  # noqa: PTH111
    scheme = _scheme_name(uri[1])
    authority, _, path = _without_secrets(scheme, uri[2]).partition("/")
    if scheme == "file" and authority in ("", "localhost"):
        return from_location(f"/{path}")
    if scheme == "bigquery":
        return table("bigquery", authority, *path.split("/"))
    if scheme in SCHEMES and not SCHEMES[scheme].is_bucket:
        return table(f"{scheme}://{authority}", *path.split("/"))
    return dataset(f"{scheme}://{authority}", f"/{path}")


def parse_dataset(text: str) -> Dataset:
    """Read NAMESPACE#NAME."""
    namespace, _, name = text.strip().partition("#")
    if not namespace or not name:
        raise RunlinkError("A dataset is written NAMESPACE#NAME, like postgres://db:5432#shop.public.orders.")
    return from_location(name) if namespace == "file" else dataset(namespace, name)


def _snowflake_account(namespace: str) -> str:
    """`org-account` stands alone. An account locator takes the region and cloud that Snowflake assumes for it."""
    account, *place = namespace.split(".")
    return account if "-" in account else ".".join([account, *place, *("us-west-1", "aws")[len(place) :]])


def _scheme_name(spelling: str) -> str:
    name = spelling.lower().partition("+")[0]
    return _SPELLINGS.get(name, name)


def _without_secrets(scheme: str, rest: str) -> str:
    if scheme in ("abfss", "wasbs"):  # Here the part before the @ is a container.
        rest = re.sub(r"^([^/:@]*):[^@]*@", r"\1@", rest)
    else:
        rest = _CREDENTIALS.sub("", rest, count=1)
    return re.split(r"[?;]", rest, maxsplit=1)[0]


@lru_cache(maxsize=4096)
def _namespace(text: str) -> tuple[str, Scheme]:
    uri = _URI.fullmatch(text)
    if not uri:
        return text, Scheme()
    name = _scheme_name(uri[1])
    scheme = SCHEMES.get(name, Scheme())
    if name in _FILE_DATABASES:
        return f"{name}://{uri[2].partition('?')[0]}", scheme
    authority, slash, path = _without_secrets(name, uri[2]).rstrip("/").partition("/")
    if name == "file" and not authority and not path:
        return "file", scheme
    servers = ",".join(_server(server, name, scheme) for server in authority.split(","))
    return f"{name}://{servers}{slash}{path}", scheme


def _server(text: str, name: str, scheme: Scheme) -> str:
    parts = _HOST_AND_PORT.fullmatch(text.lower())
    assert parts is not None
    host = "localhost" if parts[1] in _LOOPBACK else parts[1]
    if name in _ENDPOINTS:
        pattern, short = _ENDPOINTS[name]
        host = pattern.sub(short, host)
    port = parts[2] or scheme.default_port
    return f"{host}:{port}" if host and port and scheme.has_port else host
