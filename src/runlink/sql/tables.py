"""The real tables that SQL reads and writes."""

import logging
from collections.abc import Iterator

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError, SqlglotError

from runlink.core.errors import RunlinkError

TableName = tuple[str, ...]
"""One to three unquoted parts, as far as the SQL gives them, ending in the table. Case is folded as the dialect does."""

MAX_SQL_LENGTH = 5_000_000
_DIALECT_NAMES = {"postgresql": "postgres", "mssql": "tsql", "sqlserver": "tsql", "mariadb": "mysql"}
_WRITERS = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Create)

# Its warnings quote the SQL, literals included.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class UnreadableSqlError(RunlinkError):
    """The message gives the position but none of the text, which may hold values."""


def tables_read(sql: str, dialect: str | None) -> list[TableName]:
    return statement_tables(sql, dialect)[0]


def tables_written(sql: str, dialect: str | None) -> list[TableName]:
    return statement_tables(sql, dialect)[1]


def statement_tables(sql: str, dialect: str | None) -> tuple[list[TableName], list[TableName]]:
    """What the statements read and what they write, each sorted, from one parse. Raises UnreadableSqlError."""
    grammar = find_dialect(dialect)
    read: set[TableName] = set()
    written: set[TableName] = set()
    for statement in parse(sql, grammar):
        targets = {id(table): table for table in _targets(statement)}
        written.update(table_name(table, grammar) for table in targets.values())
        if targets or isinstance(statement, exp.Query | exp.Copy):
            read.update(table_name(table, grammar) for table in real_tables(statement) if id(table) not in targets)
    return sorted(read), sorted(written)


def find_dialect(name: str | None) -> Dialect:
    """The dialect by sqlglot's, dbt's or SQLAlchemy's name for it; standard SQL for any other."""
    name = (name or "").lower()
    return (Dialect.get(_DIALECT_NAMES.get(name, name)) or Dialect)()


def parse(sql: str, dialect: Dialect) -> list[exp.Expr]:
    if len(sql) > MAX_SQL_LENGTH:
        raise UnreadableSqlError(f"The SQL is longer than {MAX_SQL_LENGTH:,} characters.")
    try:
        statements = sqlglot.parse(sql, dialect=dialect)
    except RecursionError:
        raise UnreadableSqlError("The SQL is nested too deeply to parse.") from None
    except SqlglotError as error:
        place = error.errors[0] if isinstance(error, ParseError) and error.errors else None
        where = f" at line {place['line']}, column {place['col']}" if place else ""
        raise UnreadableSqlError(f"The SQL cannot be parsed{where}.") from None
    return [statement for statement in statements if statement and not isinstance(statement, exp.Semicolon)]


def table_name(table: exp.Table, dialect: Dialect) -> TableName:
    return tuple(
        dialect.normalize_identifier(part).name if isinstance(part, exp.Identifier) else part.name
        for part in table.parts
    )


def real_tables(statement: exp.Expr) -> Iterator[exp.Table]:
    """Tables, without CTEs, table functions and mentions of an alias."""
    for table in statement.find_all(exp.Table):
        if _is_named(table) and not _is_cte(table) and not table.find_ancestor(exp.Lock, exp.Reference, exp.Hint):
            yield table


def _is_named(table: exp.Table) -> bool:
    return isinstance(table.this, exp.Identifier | exp.Dot)


def _is_cte(table: exp.Table) -> bool:
    if table.db:
        return False
    name = table.name.lower()
    inside: exp.Expr = table
    while node := inside.parent:
        if isinstance(node, exp.With):
            visible = node.expressions if node.recursive else node.expressions[: inside.index]
        else:
            ctes = node.args.get("with_")
            visible = ctes.expressions if ctes and ctes is not inside else []
        if any(cte.alias.lower() == name for cte in visible):
            return True
        inside = node
    return False


def _targets(statement: exp.Expr) -> Iterator[exp.Table]:
    for node in statement.find_all(*_WRITERS, exp.Into, exp.Copy, exp.TruncateTable):
        if isinstance(node, exp.TruncateTable):
            yield from node.expressions
            continue
        if isinstance(node, exp.Create) and node.kind not in ("TABLE", "VIEW"):
            continue
        target = node.this
        if isinstance(node, exp.Copy) and not node.args.get("kind"):
            continue
        if isinstance(target, exp.Schema):
            target = target.this
        if isinstance(target, exp.Table) and _is_named(target):
            yield target
