"""Reads and writes many rows in one call, with plain tuples."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

_T = TypeVar("_T")
_ROWS_IN_AN_INSERT = 64
"""On SQLite, starting a statement takes longer than inserting a row."""


def chunks(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


class _Listed(FunctionElement):  # type: ignore[type-arg]
    """The members of a JSON array, as a table."""

    name = "listed"
    inherit_cache = True


class _Among(FunctionElement):  # type: ignore[type-arg]
    inherit_cache = True


@compiles(_Listed)
def _compile_listed(element: _Listed, compiler: Any, **options: Any) -> str:
    call = "json_each({})" if compiler.dialect.name == "sqlite" else "json_array_elements_text(CAST({} AS json))"
    return call.format(compiler.process(element.clauses, **options))


@compiles(_Among)
def _compile_among(element: _Among, compiler: Any, **options: Any) -> str:
    column, listed = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM {listed})"
    kind = _type_name(next(iter(element.clauses)), compiler.dialect)
    # The subquery hides how many keys there are. Given hundreds, the planner would scan tables that grow with history.
    return f"{column} = ANY(ARRAY(SELECT CAST({listed} AS {kind})))"


def among(column: Any) -> Any:
    """The condition to write, on an indexed column, in a statement for `tuples_for`."""
    return _Among(column, _Listed(sa.bindparam("keys")))


def each_key() -> Any:
    """The whole numbers given to `tuples_for`, as the column `id` of a table."""
    listed = _Listed(sa.bindparam("keys")).table_valued("value")
    return sa.select(sa.cast(listed.c.value, sa.BigInteger).label("id")).subquery()


def tuples_for(connection: Connection, statement: Any, keys: Iterable[Any], **parameters: Any) -> list[Any]:
    """Any number of keys go in one parameter: a placeholder for each would cost more than the look-up does."""
    listed = list(keys)
    return tuples(connection, statement, keys=msgspec.json.encode(listed).decode(), **parameters) if listed else []


def tuples(connection: Connection, statement: Any, **parameters: Any) -> list[Any]:
    """Rows as the driver gives them, with no names. Wrapping thousands takes as long as finding them."""
    with closing(connection.execute(statement, parameters, execution_options={"runlink_bulk": True})) as result:
        return list(result.cursor.fetchall())


def stream(connection: Connection, statement: Any, **parameters: Any) -> Iterator[Any]:
    """For rows that together may not fit in memory."""
    with closing(connection.execute(statement, parameters, execution_options={"stream_results": True})) as result:
        yield from chain.from_iterable(result.partitions(500))


def fetch_in_binary(cursor: Any, context: Any, **_: Any) -> None:
    """For psycopg 3, before it runs a statement. As text, each byte of a stored facet would travel as two digits."""
    if context.execution_options.get("runlink_bulk"):
        from psycopg.pq import Format

        cursor.format = Format.BINARY


def insert(
    connection: Connection, table: sa.Table, rows: Collection[tuple[Any, ...]], on_conflict: str = "DO NOTHING"
) -> int:
    """Insert rows in the table's column order, and return how many were new."""
    # With OR FAIL, SQLite keeps no journal to undo just this statement. An error ends the whole transaction anyway.
    verb = "INSERT OR FAIL" if connection.dialect.name == "sqlite" else "INSERT"
    statement = f"{verb} INTO {table.name} {{}} ON CONFLICT {on_conflict}"
    return _write(connection, statement, list(table.columns), list(rows), _ROWS_IN_AN_INSERT)


def delete(connection: Connection, table: sa.Table, rows: Collection[tuple[Any, ...]]) -> None:
    """Delete by primary key, which each row starts with."""
    key = list(table.primary_key)
    statement = f"DELETE FROM {table.name} WHERE ({', '.join(column.name for column in key)}) IN ({{}})"
    # Given several rows, SQLite would scan the table.
    _write(connection, statement, key, [row[: len(key)] for row in rows], at_once=1)


def _write(connection: Connection, statement: str, columns: list[Any], rows: list[Any], at_once: int) -> int:
    """The rows take the place of `{}` in the statement."""
    calls: list[tuple[str, list[Any]]] = []
    if connection.dialect.name == "sqlite":
        whole, row = len(rows) - len(rows) % at_once, f"({', '.join('?' * len(columns))})"
        groups = [tuple(chain.from_iterable(group)) for group in chunks(rows[:whole], at_once)]
        calls = [(f"VALUES {', '.join([row] * at_once)}", groups), (f"VALUES {row}", rows[whole:])]
    elif rows:
        # An array for each column makes one round trip, with either driver.
        marker = "%b" if connection.dialect.driver == "psycopg" else "%s"  # Binary arrays need no escaping.
        arrays = ", ".join(f"{marker}::{_type_name(column, connection.dialect)}[]" for column in columns)
        calls = [(f"SELECT * FROM unnest({arrays})", [tuple(map(list, zip(*rows, strict=True)))])]
    return sum(connection.exec_driver_sql(statement.format(it), values).rowcount for it, values in calls if values)


def _type_name(column: Any, dialect: Any) -> str:
    """Without its collation."""
    return str(column.type.compile(dialect)).partition(" ")[0]


def replace_rest(table: sa.Table, where: str = "true") -> str:
    """The `on_conflict` that overwrites every column outside the primary key."""
    key = ", ".join(column.name for column in table.primary_key)
    rest = ", ".join(f"{column.name} = excluded.{column.name}" for column in table.columns if not column.primary_key)
    return f"({key}) DO UPDATE SET {rest} WHERE {where}"
