"""PIVOT and UNPIVOT, in the standard form and in DuckDB's."""

from itertools import product

from msgspec.structs import replace
from sqlglot import exp

from runlink.sql.expressions import items_of, value_of
from runlink.sql.relations import Formula, Item, Relation, Rest, Value, as_value, combine, opaque, step, without
from runlink.sql.scopes import Scope
from runlink.sql.traces import CONDITIONAL, FILTER, GROUP_BY


def pivoted(source: Relation, pivot: exp.Pivot, around: Scope, source_name: str) -> Relation:
    if not pivot.unpivot and pivot.find(exp.Columns):
        return opaque(pivot)
    scope = Scope(around.walk, around.outer, around.ctes)
    scope.relations.append(source)
    scope.star = source.items
    scope.sources[source_name.lower()] = source
    return (_unpivot if pivot.unpivot else _pivot)(source, pivot, scope)


def _pivot(source: Relation, pivot: exp.Pivot, scope: Scope) -> Relation:
    measures, keys = (
        (pivot.expressions, pivot.fields) if pivot.fields else (pivot.args.get("using") or [], pivot.expressions)
    )
    choice = combine([value_of(key, scope) for key in keys], CONDITIONAL)
    cells = [combine([value_of(measure, scope), choice]) for measure in measures] or [choice]
    if default := pivot.args.get("default_on_null"):
        cells = [combine([cell, value_of(default, scope)]) for cell in cells]
    if group := pivot.args.get("group"):
        kept: list[Item] = [value_of(key, scope) for key in group.expressions]
    else:
        spent = {column.name.lower() for part in (*measures, *keys) for column in part.find_all(exp.Column)}
        kept = without(source.items, spent)
    names = [scope.walk.spelling(name) for name in pivot.args.get("columns") or []] or _simple_names(keys, measures)
    recipes = _cell_recipes(keys, measures, default, scope)
    if len(recipes) != len(names):
        recipes = [(place, cells[place % len(cells)]) for place in range(len(names))]
    made: list[Item] = [
        replace(cells[place % len(cells)], name=name, recipe=recipes[place]) for place, name in enumerate(names)
    ]
    if not names:  # They depend on the data.
        made = [Rest(shared=combine(cells))]
    return Relation(kept + made, combine([source.rows, step(GROUP_BY, [Relation(kept).whole_row()], "pivot")]))


def _cell_recipes(
    keys: list[exp.Expr], measures: list[exp.Expr], default: exp.Expr | None, scope: Scope
) -> list[object]:
    """Each column rests on its own value of each key, and not on the rest of the list."""
    choices = [
        [(value_of(key.this, scope), Formula(it, {})) for it in key.expressions]
        for key in keys
        if isinstance(key, exp.In)
    ]
    totals: list[object] = [value_of(measure, scope) for measure in measures] or [None]
    return [
        ("pivot", *parts, default and value_of(default, scope))
        for parts in product(*choices, totals)
        if len(choices) == len(keys)
    ]


def _simple_names(keys: list[exp.Expr], measures: list[exp.Expr]) -> list[str]:
    if len(keys) != 1 or not isinstance(keys[0], exp.In) or not all(value.is_string for value in keys[0].expressions):
        return []
    if len(measures) > 1 and not all(measure.alias for measure in measures):
        return []
    endings = [f"_{measure.alias}" if measure.alias else "" for measure in measures] or [""]
    return [value.name + ending for value in keys[0].expressions for ending in endings]


def _unpivot(source: Relation, pivot: exp.Pivot, scope: Scope) -> Relation:
    spell = scope.walk.spelling
    if pivot.fields:
        entries, label = pivot.fields[0].expressions, spell(pivot.fields[0].this)
        names = [spell(name) for target in pivot.expressions for name in _listed(target)]
    else:
        into = pivot.args.get("into")
        entries, label = pivot.expressions, into.this.name if into else "name"
        names = [name.name for name in into.expressions] if into else ["value"]
    groups: list[list[Item]] = []
    spent: set[str] = set()
    for entry in (entry.unalias() for entry in entries):
        if entry.is_star or entry.find(exp.Columns):
            expanded = items_of(entry, scope)
            groups += ([item] for item in expanded)
            spent.update(item.name.lower() for item in expanded if isinstance(item, Value))
        else:
            groups.append([value_of(part, scope) for part in _listed(entry)])
            spent.update(column.name.lower() for column in entry.find_all(exp.Column))
    if any(len(group) != len(names) or isinstance(group[0], Rest) for group in groups):
        return opaque(pivot)
    values = [combine([as_value(group[at]) for group in groups], name=name) for at, name in enumerate(names)]
    kept = without(source.items, spent)
    labels = Value(label, recipe=tuple(Formula(entry, {}) for entry in entries))
    dropped_nulls = step(FILTER, [labels] if pivot.args.get("include_nulls") else values, "unpivot")
    made = [*values, labels] if pivot.args.get("value_columns_first") else [labels, *values]
    return Relation([*kept, *made], combine([source.rows, dropped_nulls]))


def _listed(node: exp.Expr) -> list[exp.Expr]:
    return node.expressions if isinstance(node, exp.Tuple) else [node.unnest()]
