"""The real tables that SQL reads and writes."""

from collections.abc import Iterator

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from runlink.sql.parsing import UnreadableSqlError, find_dialect, parse
from runlink.sql.traces import TableName

__all__ = ["TableName", "UnreadableSqlError", "statement_tables", "tables_read", "tables_written"]

_WRITERS = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Create)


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
        if not targets and not isinstance(statement, exp.Query | exp.Copy):
            continue
        sources = [table for table in _real_tables(statement) if id(table) not in targets]
        aliases = {table.alias.lower(): table for table in sources if isinstance(statement, exp.Update | exp.Delete)}
        for target in targets.values():
            table = target if target.db else aliases.get(target.name.lower(), target)
            written.add(table_name(table, grammar))
            if target.parent and target.parent.args.get("returning") and isinstance(target.parent, exp.Delete):
                sources.append(table)
        read.update(table_name(table, grammar) for table in sources)
    return sorted(read), sorted(written)


def table_name(table: exp.Table, dialect: Dialect) -> TableName:
    return tuple(
        dialect.normalize_identifier(part).name if isinstance(part, exp.Identifier) else part.name
        for part in table.parts
    )


def _real_tables(statement: exp.Expr) -> Iterator[exp.Table]:
    """Tables, without CTEs, table functions and mentions of an alias."""
    for table in statement.find_all(exp.Table):
        if is_named(table) and not _is_cte(table) and not table.find_ancestor(exp.Lock, exp.Reference, exp.Hint):
            yield table


def is_named(table: exp.Table) -> bool:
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
        if isinstance(target, exp.Table) and is_named(target):
            yield target
