"""One walk over a query. Each CTE is traced once, and its columns carry their inputs to whatever reads them."""

from msgspec.structs import replace
from sqlglot import exp

from runlink.sql.expressions import items_of, value_of
from runlink.sql.pivots import pivoted
from runlink.sql.relations import Item, Relation, Rest, Value, changed, combine, opaque, renamed, step
from runlink.sql.scopes import Clause, Scope
from runlink.sql.sources import add_joins, add_source, column_list, source_of
from runlink.sql.traces import FILTER, GROUP_BY, SORT

_CLAUSES = {
    "prewhere": (FILTER, Clause.WHERE),
    "where": (FILTER, Clause.WHERE),
    "connect": (FILTER, Clause.WHERE),
    "group": (GROUP_BY, Clause.GROUPED),
    "having": (FILTER, Clause.GROUPED),
    "qualify": (FILTER, Clause.GROUPED),
    "distinct": (GROUP_BY, Clause.ORDER),
    "order": (SORT, Clause.ORDER),
    "sort": (SORT, Clause.ORDER),
    "cluster": (SORT, Clause.ORDER),
    "limit": (FILTER, Clause.ORDER),
    "offset": (FILTER, Clause.ORDER),
    "sample": (FILTER, Clause.ORDER),
}
_LISTS = (exp.Cube, exp.Distinct, exp.Group, exp.GroupingSets, exp.Order, exp.Ordered, exp.Rollup, exp.Tuple)


def relation_of(node: exp.Expr, outer: Scope) -> Relation:
    scope = Scope(outer.walk, outer, outer.ctes)
    if ctes := node.args.get("with_"):
        _define(ctes, scope)
    if isinstance(node, exp.Select):
        return _select(node, scope)
    if isinstance(node, exp.SetOperation):
        return _narrowed(_set_operation(node, scope), node, scope)
    if isinstance(node, exp.Subquery):
        return _narrowed(relation_of(node.this, scope), node, scope)
    if isinstance(node, exp.Values):
        return _values(node, scope)
    if isinstance(node, exp.Pivot):
        return pivoted(source_of(node.this, scope), node, scope, node.this.alias_or_name)
    if isinstance(node, exp.Table):
        add_source(node, scope)
        return Relation(scope.star, combine(scope.steps))
    return opaque(node)


def _define(ctes: exp.With, scope: Scope) -> None:
    scope.ctes = dict(scope.ctes)
    for cte in ctes.expressions:
        name, body = cte.alias.lower(), cte.this
        if cte.args.get("scalar"):
            scope.ctes[name] = body
        elif (ctes.recursive or scope.walk.habits.implies_recursive) and _reads_itself(cte):
            _recurse(cte, scope)
        else:
            scope.ctes[name] = renamed(relation_of(body, scope), column_list(cte, scope))


def _reads_itself(cte: exp.CTE) -> bool:
    body, name = cte.this.unnest(), cte.alias.lower()
    tables = body.expression.find_all(exp.Table) if isinstance(body, exp.Union) else ()
    return any(not table.db and table.name.lower() == name for table in tables)


def _recurse(cte: exp.CTE, scope: Scope) -> None:
    """Feed the result back in until it gains no input."""
    anchor = cte.this.unnest()
    while isinstance(anchor, exp.SetOperation):
        anchor = anchor.this
    names = column_list(cte, scope)
    found = renamed(relation_of(anchor, scope), names)
    seen: list[object] = []
    while (state := _inputs(found)) not in seen:
        seen.append(state)
        scope.ctes[cte.alias.lower()] = found
        found = renamed(relation_of(cte.this, scope), names)
    scope.ctes[cte.alias.lower()] = found


def _inputs(relation: Relation) -> object:
    values = [item if isinstance(item, Value) else item.shared for item in (*relation.items, relation.rows)]
    return [(value.inputs, value.unknown) for value in values]


def _select(node: exp.Select, scope: Scope) -> Relation:
    if source := node.args.get("from_"):
        add_source(source.this, scope)
    add_joins(node, scope)
    if node.args.get("match"):
        return opaque(node)
    scope.windows = {window.name.lower(): window for window in node.args.get("windows") or []}
    items: list[Item] = []
    keys: list[Item] = []
    for entry in node.expressions:
        scope.saw_aggregate = False
        made = items_of(entry, scope)
        items += made
        keys += [] if scope.saw_aggregate else made
        if isinstance(entry, exp.Alias) and isinstance(made[0], Value):
            scope.aliases[entry.alias.lower()] = made[0]
    scope.aliases = {item.name.lower(): item for item in items if isinstance(item, Value)} | scope.aliases
    _add_clauses(node, scope, Relation(items), Relation(keys))
    return Relation(items, _in_turn(scope.steps))


def _in_turn(steps: list[Value]) -> Value:
    """A lone step stands for itself, so that a CTE which only passes rows on leaves their fingerprint alone."""
    return steps[0] if len(steps) == 1 else combine(steps)


def _narrowed(relation: Relation, node: exp.Expr, scope: Scope) -> Relation:
    """Apply the ORDER BY and LIMIT that follow a union or parentheses."""
    scope.relations, scope.steps = [relation], [relation.rows]
    _add_clauses(node, scope, relation, relation)
    return Relation(relation.items, _in_turn(scope.steps))


def _add_clauses(node: exp.Expr, scope: Scope, output: Relation, ungrouped: Relation) -> None:
    for key, (use, scope.clause) in _CLAUSES.items():
        clause = node.args.get(key)
        if not isinstance(clause, exp.Expr):
            continue
        if isinstance(clause, exp.Distinct) and not clause.args.get("on"):
            values = _each(output)
        elif isinstance(clause, exp.Group) and clause.args.get("all"):
            values = _each(ungrouped)
        elif isinstance(clause, exp.Group) and not any(flag is True for flag in clause.args.values()):
            values = [_key(part, scope, output) for part in clause.iter_expressions()]
        else:
            values = [_key(clause, scope, output)]
        scope.steps.append(step(use, values, key))


def _each(relation: Relation) -> list[Value]:
    return [item if isinstance(item, Value) else Relation([item]).whole_row() for item in relation.items]


def _key(node: exp.Expr, scope: Scope, output: Relation) -> Value:
    """A clause, or a key of GROUP BY, ORDER BY or DISTINCT ON, where a number is a place in the select list."""
    if isinstance(node, _LISTS):
        keys = combine([_key(part, scope, output) for part in node.iter_expressions()])
        return replace(keys, recipe=(node.key, tuple(sorted(k for k, flag in node.args.items() if flag is True)), keys))
    if isinstance(node, exp.Var) and node.name.upper() == "ALL":
        return output.whole_row()
    if isinstance(node, exp.Literal) and node.is_int:
        before = output.items[: int(node.name)]
        if before and len(before) == int(node.name) and not any(isinstance(item, Rest) for item in before):
            return _each(Relation(before[-1:]))[0]
        return Value(unknown=True, recipe=node.name)
    return value_of(node, scope)


def _values(node: exp.Values, scope: Scope) -> Relation:
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
    columns = [combine([value_of(cell, scope) for cell in cells]) for cells in zip(*rows, strict=False)]
    names = [scope.walk.habits.fold(f"column{place + 1}") for place in range(len(columns))]
    return Relation([value.named(name) for value, name in zip(columns, names, strict=True)], Value(recipe=len(rows)))


def _set_operation(node: exp.SetOperation, scope: Scope) -> Relation:
    chain = [node]  # Flattened, since macros union hundreds of tables.
    while isinstance(chain[-1].this, exp.SetOperation):
        chain.append(chain[-1].this)
    result = relation_of(chain[-1].this, scope)
    for operation in reversed(chain):
        right = relation_of(operation.expression, scope)
        both = Relation((_by_name if operation.args.get("by_name") else _by_position)(result, right))
        steps = [result.rows, right.rows]
        if not isinstance(operation, exp.Union):
            steps.append(step(FILTER, _each(both), f"{operation.key} {operation.args.get('distinct')}"))
        elif operation.args.get("distinct"):
            steps.append(step(GROUP_BY, _each(both), "union"))
        result = Relation(result.items if isinstance(operation, exp.Except) else both.items, combine(steps))
    return result


def _by_position(left: Relation, right: Relation) -> list[Item]:
    aligned = len(left.items) == len(right.items) and len(left.rests) == len(right.rests) <= 1
    aligned = aligned and all(type(a) is type(b) for a, b in zip(left.items, right.items, strict=True))
    missing = Value(unknown=True, recipe=tuple(right.items))
    items: list[Item] = []
    for mine, theirs in zip(left.items, right.items, strict=False):
        if isinstance(mine, Value) and isinstance(theirs, Value):
            items.append(combine([mine, theirs], name=mine.name))
        elif aligned and isinstance(mine, Rest) and isinstance(theirs, Rest):
            items += _plus([mine], theirs.shared if _same_columns(mine, theirs) else Value(unknown=True, recipe=theirs))
        else:
            break
    if not aligned and not left.rests and not right.rests:  # One of the schemas must be out of date.
        return _plus(left.items, missing)
    return items + _plus(left.items[len(items) :], missing)


def _same_columns(left: Rest, right: Rest) -> bool:
    return (left.table, left.excluded) == (right.table, right.excluded) and not left.replaced and not right.replaced


def _by_name(left: Relation, right: Relation) -> list[Item]:
    def matched(item: Item, other: Relation) -> list[Item]:
        if isinstance(item, Value) and (match := other.find(item.name)):
            return [combine([item, match], name=item.name)]
        return _plus([item], Value(unknown=bool(other.rests) or isinstance(item, Rest)))

    extra = [item for item in right.items if isinstance(item, Rest) or not left.find(item.name)]
    return [
        new for side, other in ((left.items, right), (extra, left)) for item in side for new in matched(item, other)
    ]


def _plus(items: list[Item], more: Value) -> list[Item]:
    return changed(items, lambda value: combine([value, more], name=value.name))
