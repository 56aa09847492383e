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
    values: Any
    if connection.dialect.name == "sqlite":
        source, values = f"VALUES ({', '.join('?' * len(table.columns))})", list(rows)
    else:
        # An array for each column makes one round trip, with either driver.
        kinds = [column.type.compile(connection.dialect).partition(" ")[0] for column in table.columns]
        source = f"SELECT * FROM unnest({', '.join(f'%s::{kind}[]' for kind in kinds)})"
        values = tuple(map(list, zip(*rows, strict=True)))
    return connection.exec_driver_sql(f"INSERT INTO {table.name} {source} ON CONFLICT {on_conflict}", values).rowcount


def replace_rest(table: sa.Table, where: str = "true") -> str:
    """The `on_conflict` that overwrites every column outside the primary key."""
    key = ", ".join(column.name for column in table.primary_key)
    rest = ", ".join(f"{column.name} = excluded.{column.name}" for column in table.columns if not column.primary_key)
    return f"({key}) DO UPDATE SET {rest} WHERE {where}"
