"""Reads and writes many rows in one call, with plain tuples."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.engine import Connection

_T = TypeVar("_T")
_KEYS_IN_A_QUERY = 10_000

KEYS: Any = sa.bindparam("keys", expanding=True)
"""Write `column.in_(KEYS)` in a statement for `for_keys`."""


def chunks(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def for_keys(connection: Connection, statement: Any, keys: Iterable[Any], **parameters: Any) -> list[Any]:
    """Run a statement over any number of keys, and return its rows, if it has any."""
    rows: list[Any] = []
    for chunk in chunks(keys, _KEYS_IN_A_QUERY):
        result = connection.execute(statement, {"keys": chunk, **parameters})
        if result.returns_rows:
            rows += result.all()
    return rows


def insert(
    connection: Connection, table: sa.Table, rows: Collection[tuple[Any, ...]], on_conflict: str = "DO NOTHING"
) -> int:
    """Insert rows in the table's column order, and return how many were new."""
    if not rows:
        return 0
    source, values = _source(connection, list(table.columns), rows)
    return connection.exec_driver_sql(f"INSERT INTO {table.name} {source} ON CONFLICT {on_conflict}", values).rowcount


def delete(connection: Connection, table: sa.Table, rows: Collection[tuple[Any, ...]]) -> None:
    """Delete by primary key, which each row starts with."""
    if rows:
        key = list(table.primary_key)
        source, values = _source(connection, key, [row[: len(key)] for row in rows])
        names = ", ".join(column.name for column in key)
        connection.exec_driver_sql(f"DELETE FROM {table.name} WHERE ({names}) IN ({source})", values)


def _source(connection: Connection, columns: list[Any], rows: Collection[tuple[Any, ...]]) -> tuple[str, Any]:
    if connection.dialect.name == "sqlite":
        return f"VALUES ({', '.join('?' * len(columns))})", list(rows)
    # An array for each column makes one round trip, with either driver.
    kinds = [column.type.compile(connection.dialect).partition(" ")[0] for column in columns]
    marker = "%b" if connection.dialect.driver == "psycopg" else "%s"  # Binary arrays need no escaping.
    arrays = ", ".join(f"{marker}::{kind}[]" for kind in kinds)
    return f"SELECT * FROM unnest({arrays})", [tuple(map(list, zip(*rows, strict=True)))]


def replace_rest(table: sa.Table, where: str = "true") -> str:
    """The `on_conflict` that overwrites every column outside the primary key."""
    key = ", ".join(column.name for column in table.primary_key)
    rest = ", ".join(f"{column.name} = excluded.{column.name}" for column in table.columns if not column.primary_key)
    return f"({key}) DO UPDATE SET {rest} WHERE {where}"
