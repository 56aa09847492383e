"""SQL text to sqlglot's syntax trees."""

import logging
import re

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError

from runlink.core.errors import RunlinkError
from runlink.sql.traces import dialect_name

MAX_SQL_LENGTH = 5_000_000
# Snowflake's ways to give a name as a string.
TABLE_LITERAL = re.compile(r"\b(?:identifier|table)\s*\(\s*'([\w$.\"]+)'\s*\)", re.IGNORECASE)

# Its warnings quote the SQL, literals included.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class UnreadableSqlError(RunlinkError):
    """The message gives the position but none of the text, which may hold values."""


def find_dialect(name: str | None) -> Dialect:
    """The dialect by sqlglot's, dbt's or SQLAlchemy's name for it; standard SQL for any other."""
    return (Dialect.get(dialect_name(name)) or Dialect)()


def is_snowflake(dialect: Dialect) -> bool:
    return type(dialect).__name__ == "Snowflake"  # Comparing dialects would import this one.


def function_key(node: exp.Expr) -> str:
    """The function's name in small letters and without underscores, whether or not this sqlglot has a class for it."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower().replace("_", "")
    return node.key if isinstance(node, exp.Func) else ""


def parse(sql: str, dialect: Dialect) -> list[exp.Expr]:
    if len(sql) > MAX_SQL_LENGTH:
        raise UnreadableSqlError(f"The SQL is longer than {MAX_SQL_LENGTH:,} characters.")
    try:
        statements = sqlglot.parse(TABLE_LITERAL.sub(r"\1", sql) if is_snowflake(dialect) else sql, dialect=dialect)
    except RecursionError:
        raise UnreadableSqlError("The SQL is nested too deeply to parse.") from None
    except Exception as error:  # noqa: BLE001  On odd input sqlglot's builders raise whatever they run into.
        place = error.errors[0] if isinstance(error, ParseError) and error.errors else None
        where = f" at line {place['line']}, column {place['col']}" if place else ""
        raise UnreadableSqlError(f"The SQL cannot be parsed{where}.") from None
    return [statement for statement in statements if statement and not isinstance(statement, exp.Semicolon)]
