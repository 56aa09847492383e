"""The real tables that SQL reads and writes."""

from collections.abc import Iterator

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from runlink.sql.parsing import UnreadableSqlError, find_dialect, is_snowflake, parse
from runlink.sql.traces import NameRules, TableName, name_rules

__all__ = ["TableName", "UnreadableSqlError", "statement_tables"]

_WRITERS = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Create)
_Ctes = dict[str, tuple[exp.Expr, "_Ctes"]]
"""By lower-case name, the body of each CTE and the CTEs that it can read."""


def statement_tables(sql: str, dialect: str | None) -> tuple[list[TableName], list[TableName]]:
    """What the statements read and what they write, each sorted, from one parse. Raises UnreadableSqlError."""
    grammar = find_dialect(dialect)
    read: set[TableName] = set()
    written: set[TableName] = set()
    for statement in parse(sql, grammar):
        targets = {id(table): table for table in _targets(statement)}
        if not targets and not isinstance(statement, exp.Query | exp.Copy | exp.Export):
            continue
        sources = [table for table in real_tables(statement, name_rules(dialect)) if id(table) not in targets]
        aliases = {table.alias.lower(): table for table in sources if isinstance(statement, exp.Update | exp.Delete)}
        for target in targets.values():
            table = target if target.db else aliases.get(target.name.lower(), target)
            written.add(table_name(table, grammar))
            if target.parent and target.parent.args.get("returning") and isinstance(target.parent, exp.Delete):
                sources.append(table)
        read.update(table_name(table, grammar) for table in sources)
    return sorted(read), sorted(written)


def table_name(table: exp.Table, dialect: Dialect) -> TableName:
    parts = tuple(
        dialect.normalize_identifier(part).name if isinstance(part, exp.Identifier) else part.name
        for part in table.parts
    )
    # Snowflake's `database..table`.
    return (parts[0], "PUBLIC", *parts[1:]) if table.catalog and not table.db and is_snowflake(dialect) else parts


def is_named(table: exp.Table) -> bool:
    return isinstance(table.this, exp.Identifier | exp.Dot)


def reads_itself(cte: exp.CTE) -> bool:
    """Whether it has the form of a recursive CTE."""
    body, name = cte.this.unnest(), cte.alias.lower()
    tables = body.expression.find_all(exp.Table) if isinstance(body, exp.Union) else ()
    return any(not table.db and table.name.lower() == name for table in tables)


def real_tables(statement: exp.Expr, rules: NameRules) -> Iterator[exp.Table]:
    """Tables, without CTEs, table functions and mentions of an alias. A CTE that nothing reads reads nothing."""
    waiting: list[tuple[exp.Expr, _Ctes]] = [(statement, {})]
    entered: set[int] = set()
    while waiting:
        node, ctes = waiting.pop()
        if id(node) in entered or isinstance(node, exp.Lock | exp.Reference | exp.Hint):
            continue
        entered.add(id(node))
        if clause := node.args.get("with_"):
            ctes = dict(ctes)
            for cte in clause.expressions:
                seen_inside = ctes if clause.recursive else dict(ctes)
                ctes[cte.alias.lower()] = body = cte.this, seen_inside
                if rules.implies_recursive and reads_itself(cte):
                    seen_inside[cte.alias.lower()] = body
                if not isinstance(cte.this, exp.Query) or cte.args.get("scalar"):
                    waiting.append(body)  # One that changes data runs whether or not it is read.
        if isinstance(node, exp.Table) and is_named(node):
            if not node.db and node.name.lower() in ctes:
                waiting.append(ctes[node.name.lower()])
            else:
                yield node
        waiting += ((part, ctes) for part in node.iter_expressions() if part is not clause)


def _targets(statement: exp.Expr) -> Iterator[exp.Table]:
    for node in statement.find_all(*_WRITERS, exp.Into, exp.Copy, exp.TruncateTable):
        if isinstance(node, exp.TruncateTable):
            yield from node.expressions
            continue
        if isinstance(node, exp.Create) and node.kind not in ("TABLE", "VIEW"):
            continue
        target = node.this or next(iter(node.args.get("tables") or ()), None)  # BigQuery's DELETE needs no FROM.
        if isinstance(node, exp.Copy) and not node.args.get("kind"):
            continue
        if isinstance(target, exp.Schema):
            target = target.this
        if isinstance(target, exp.Table) and is_named(target):
            yield target
