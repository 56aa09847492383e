"""Asks for many numeric keys through a single parameter.

A placeholder for each key costs more than the look-up does, and makes every statement a new one to plan.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Connection
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement


class _Among(FunctionElement):  # type: ignore[type-arg]
    inherit_cache = True


@compiles(_Among)
def _among_json(element: _Among, compiler: Any, **options: Any) -> str:
    column, keys = (compiler.process(clause, **options) for clause in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({keys}))"


@compiles(_Among, "postgresql")
def _among_array(element: _Among, compiler: Any, **options: Any) -> str:
    column, keys = (compiler.process(clause, **options) for clause in element.clauses)
    # The subquery hides how many keys there are. Given hundreds, the planner would scan tables that grow with history.
    return f"{column} = ANY(CAST((SELECT CAST({keys} AS BIGINT[])) AS BIGINT[]))"


def among(column: Any) -> Any:
    """The condition to write in a statement for `rows_for`."""
    return _Among(column, sa.bindparam("key_set"))


def rows_for(connection: Connection, statement: Any, keys: Iterable[int], **parameters: Any) -> list[Any]:
    listed = msgspec.json.encode(sorted(keys)).decode()[1:-1]
    if not listed:
        return []
    key_set = f"[{listed}]" if connection.dialect.name == "sqlite" else f"{{{listed}}}"
    return list(connection.execute(statement, {"key_set": key_set, **parameters}).all())
