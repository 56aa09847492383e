"""The column lineage of statements that write. Each is recast as the queries that give the rows which it writes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.names import Dataset
from runlink.dbt.column_lineage import column_inputs
from runlink.sql.lineage import summary, walk_tree
from runlink.sql.parsing import UnreadableSqlError, find_dialect, parse
from runlink.sql.tables import table_name
from runlink.sql.traces import Schema, SchemaOf, TableName, Trace

UNKNOWN = ColumnLineage({}, unknown=["*"])


class Write(NamedTuple):
    table: exp.Table
    query: exp.Query | None
    """None when the rows come from no table."""
    columns: Sequence[str] | None = ()
    """Names for the query's columns. Empty keeps their own, and None takes the table's, by position."""


def trace_writes(
    sql: str, dialect: str | None, dataset_of: Callable[[TableName], Dataset], schema_of: SchemaOf
) -> Iterator[tuple[Dataset, ColumnLineage]]:
    """`schema_of` may ask the warehouse, so it is used only where the SQL alone does not tell."""
    grammar = find_dialect(dialect)
    for write in (write for statement in parse(sql, grammar) for write in _writes(statement)):
        if write.query is None:
            continue
        name = table_name(write.table, grammar)
        columns = schema_of(name).columns if write.columns is None else write.columns
        lineage = UNKNOWN
        try:
            for known in (lambda _: Schema(), schema_of) if columns or write.columns is not None else ():
                trace = summary(*walk_tree(_renamed(write.query, columns), dialect, known))
                lineage = _lineage(trace, list(map(dataset_of, trace.tables)), dataset_of(name))
                if not lineage.unknown:
                    break
        except UnreadableSqlError:
            lineage = UNKNOWN
        yield dataset_of(name), lineage


def united(parts: Sequence[ColumnLineage]) -> ColumnLineage:
    """Of a table that several statements wrote."""
    fields: dict[str, list[ColumnInput]] = {}
    for name, inputs in (field for part in parts for field in part.fields.items()):
        fields[name] = list(dict.fromkeys([*fields.get(name, ()), *inputs]))
    rows = dict.fromkeys(use for part in parts for use in part.rows)
    return ColumnLineage(fields, list(rows), sorted({name for part in parts for name in part.unknown}))


def _writes(statement: exp.Expr) -> Iterator[Write]:
    target, source = statement.this, statement.args.get("expression")
    listed = [column.name for column in target.expressions] if isinstance(target, exp.Schema) else []
    table = target.this if isinstance(target, exp.Schema) else target
    if isinstance(statement, exp.Select) and (into := statement.args.get("into")):
        yield Write(into.this, statement)
    elif not isinstance(table, exp.Table):
        return
    elif isinstance(statement, exp.Insert | exp.Create) and isinstance(source, exp.Query):
        by_position = isinstance(statement, exp.Insert) and not statement.args.get("by_name")
        yield Write(table, _with_ctes(source, statement), listed or (None if by_position else ()))
    elif isinstance(statement, exp.Update):
        yield _assignments(statement, table, statement.expressions, statement.args.get("where"))
    elif isinstance(statement, exp.Merge):
        on = exp.Where(this=statement.args["on"]) if statement.args.get("on") else None
        for action in (when.args.get("then") for when in statement.find_all(exp.When)):
            if isinstance(action, exp.Update):
                yield _assignments(statement, table, action.expressions, on)
            elif isinstance(action, exp.Insert):
                values = action.expression.expressions if action.expression else [exp.Star()]
                names = [column.name for column in action.this.expressions] if action.this else []
                query = exp.select(*values).from_(statement.args["using"])
                yield Write(table, _with_ctes(query, statement), names or None)


def _assignments(statement: exp.Expr, table: exp.Table, sets: Sequence[exp.Expr], where: exp.Where | None) -> Write:
    """Any but the form `column = value` leaves the columns unknown."""
    if not sets or not all(isinstance(it, exp.EQ) and isinstance(it.this, exp.Column) for it in sets):
        return Write(table, exp.select("*"))
    query = exp.select(*(it.expression for it in sets)).from_(table.copy())
    if other := statement.args.get("using") or (statement.args.get("from_") and statement.args["from_"].this):
        query.append("joins", exp.Join(this=other.copy()))
    query.set("where", where.copy() if where else None)
    return Write(table, _with_ctes(query, statement), [it.this.name for it in sets])


def _with_ctes(query: exp.Query, statement: exp.Expr) -> exp.Query:
    if not (ctes := statement.args.get("with_")):
        return query
    outer = exp.select("*").from_(query.subquery("written"))
    outer.set("with_", ctes.copy())
    return outer


def _renamed(query: exp.Query, columns: Sequence[str]) -> exp.Query:
    """A copy, since each walk may change its tree."""
    if not columns:
        return query.copy()
    names = columns if query.is_star else columns[: len(query.selects)]  # An insert may leave the last ones out.
    alias = exp.TableAlias(this=exp.to_identifier("written"), columns=[exp.to_identifier(name) for name in names])
    return exp.select("*").from_(exp.Subquery(this=query.copy(), alias=alias), copy=False)


def _lineage(trace: Trace, tables: list[Dataset], own: Dataset) -> ColumnLineage:
    """A table is not its own input, so a column that was computed from its own rows has unknown ones."""
    fields = {column.name: column_inputs(column.inputs, tables) for column in trace.columns}
    unknown = [
        column.name
        for column in trace.columns
        if column.unknown or trace.rows.unknown or any(use.dataset == own for use in fields[column.name])
    ]
    return ColumnLineage(
        {name: [use for use in inputs if use.dataset != own] for name, inputs in fields.items()},
        [use for use in column_inputs(trace.rows.inputs, tables) if use.dataset != own],
        unknown + (["*"] if trace.unnamed or not fields else []),
    )
