"""The one spelling of a namespace, and the way between a table's name and its asset URI."""

import re
from functools import lru_cache
from urllib.parse import unquote

from runlink.warehouses.table import KNOWN, Warehouse, warehouse

URI = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)

_LOOPBACK = {"127.0.0.1", "[::1]", "::1", "0.0.0.0", "localhost."}
_HOST_AND_PORT = re.compile(r"(.*?)(?::(\d+))?", re.DOTALL)
# Up to the last @ ahead of the path, or past a slash that stands in a password.
_CREDENTIALS = re.compile(r"^(?:[^/:]*:(?!\d+/)[^@]*@)?(?:[^/]*@)?")
_ESCAPES = {ord(character): f"%{ord(character):X}" for character in "%/?#;"}
_DATABASE_FILES = (".db", ".duckdb", ".ddb", ".sqlite", ".sqlite3")


@lru_cache(maxsize=4096)
def normalized(namespace: str) -> tuple[str, Warehouse]:
    """Without credentials and with the default port. It depends on the text alone, so every machine agrees on it."""
    uri = URI.fullmatch(namespace)
    if not uri:
        return namespace, Warehouse(namespace)
    found = warehouse(uri[1])
    if found.is_file:
        return f"{found.scheme}://{uri[2].partition('?')[0]}", found
    authority, slash, path = _without_secrets(found, uri[2]).rstrip("/").partition("/")
    if found.scheme == "file" and not authority and not path:
        return "file", found
    if found.scheme == "postgres" and re.search(r"\.redshift(-serverless)?\.amazonaws\.com", authority.lower()):
        found = KNOWN["redshift"]  # It speaks PostgreSQL's protocol.
    servers = ",".join(_server(server, found) for server in authority.split(","))
    return f"{found.scheme}://{servers}{slash}{path}", found


def split_uri(scheme: str, rest: str) -> tuple[str, str]:
    """The namespace and name in a URI such as s3://bucket/key or postgres://host/database/schema/table."""
    found = warehouse(scheme)
    authority, _, path = (rest.partition("?")[0] if found.is_file else _without_secrets(found, rest)).partition("/")
    namespace, parts = f"{found.scheme}://{authority}", path.split("/")
    if found.is_bucket or found.scheme not in KNOWN:
        return namespace, f"/{path}"
    if not found.has_host:
        namespace, parts = found.scheme, [authority, *parts]
    elif found.is_file and len(parts) >= found.depth and not path.endswith(_DATABASE_FILES):
        namespace, parts = "/".join([namespace, *parts[: -found.depth]]), parts[-found.depth :]
    elif found.scheme == "mssql":  # Its instance may come first.
        parts = parts[-found.depth :]
    return namespace, ".".join(unquote(part) for part in parts if part)


def asset_uri(namespace: str, name: str) -> str:
    """A table as Airflow's providers write it. `split_uri` is the way back."""
    parts = name.split(".", warehouse(namespace).depth - 1)
    return namespace + ("/" if "://" in namespace else "://") + "/".join(part.translate(_ESCAPES) for part in parts)


def _without_secrets(found: Warehouse, rest: str) -> str:
    if found.scheme in ("abfss", "wasbs"):  # Here the part before the @ is a container.
        rest = re.sub(r"^([^/:@]*):[^@]*@", r"\1@", rest)
    else:
        rest = _CREDENTIALS.sub("", rest, count=1)
    return re.split(r"[?;]", rest, maxsplit=1)[0]


def _server(text: str, found: Warehouse) -> str:
    parts = _HOST_AND_PORT.fullmatch(text.lower())
    assert parts is not None
    host = found.short_host("localhost" if parts[1] in _LOOPBACK else parts[1])
    port = parts[2] or found.port
    return f"{host}:{port}" if host and port and found.has_port else host
