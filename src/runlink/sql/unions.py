"""UNION, INTERSECT and EXCEPT."""

from itertools import groupby

from msgspec.structs import replace
from sqlglot import exp

from runlink.sql.relations import Item, Relation, Rest, Value, changed, combine, step
from runlink.sql.scopes import Scope
from runlink.sql.traces import FILTER, GROUP_BY, Origin


def set_operation(node: exp.SetOperation, scope: Scope) -> Relation:
    """Macros union thousands of tables, so this neither recurses nor copies the earlier inputs at each of them."""
    chain = [node]
    while isinstance(chain[-1].this, exp.SetOperation):
        chain.append(chain[-1].this)
    result = scope.walk.query(chain[-1].this, scope)
    for _, alike in groupby(reversed(chain), lambda operation: (operation.key, operation.args.get("distinct"))):
        stages: list[Relation] = []
        for operation in alike:
            left = _without_inputs(stages[-1]) if stages else result
            right = scope.walk.query(operation.expression, scope)
            if len(left.items) != len(right.items) and not (left.rests or right.rests or operation.args.get("by_name")):
                scope.walk.faults.add(f"the two parts of its {operation.key} have different numbers of columns")
            stages.append(_apply(operation, left, right))
        result = _with_all_inputs(stages)
    return result


def _apply(operation: exp.SetOperation, left: Relation, right: Relation) -> Relation:
    """Each column of `left` keeps its place."""
    both = Relation((_by_name if operation.args.get("by_name") else _by_position)(left, right))
    steps = [left.rows, right.rows]
    if not isinstance(operation, exp.Union):
        steps.append(step(FILTER, both.values(), f"{operation.key} {operation.args.get('distinct')}"))
    elif operation.args.get("distinct"):
        steps.append(step(GROUP_BY, both.values(), "union"))
    return Relation(left.items if isinstance(operation, exp.Except) else both.items, combine(steps))


def _without_inputs(stage: Relation) -> Relation:
    items = [replace(item, inputs=frozenset()) if isinstance(item, Value) else item for item in stage.items]
    return Relation(items, replace(stage.rows, inputs=frozenset()))


def _with_all_inputs(stages: list[Relation]) -> Relation:
    last = stages[-1]
    inputs: list[set[Origin]] = [set() for _ in last.items]
    for stage in stages:
        for found, item in zip(inputs, stage.items, strict=False):
            found.update(item.inputs if isinstance(item, Value) else ())
    items = [
        replace(item, inputs=frozenset(found)) if isinstance(item, Value) else item
        for found, item in zip(inputs, last.items, strict=True)
    ]
    return Relation(items, replace(last.rows, inputs=combine([stage.rows for stage in stages]).inputs))


def _by_position(left: Relation, right: Relation) -> list[Item]:
    aligned = len(left.items) == len(right.items) and len(left.rests) == len(right.rests) <= 1
    aligned = aligned and all(type(a) is type(b) for a, b in zip(left.items, right.items, strict=True))
    missing = Value(unknown=True, recipe=tuple(right.items))
    items: list[Item] = []
    for mine, theirs in zip(left.items, right.items, strict=False):
        if isinstance(mine, Value) and isinstance(theirs, Value):
            items.append(_either(mine, theirs))
        elif aligned and isinstance(mine, Rest) and isinstance(theirs, Rest):
            items += _plus([mine], theirs.shared if _same_columns(mine, theirs) else Value(unknown=True, recipe=theirs))
        else:
            break
    if not aligned and not left.rests and not right.rests:  # One of the schemas must be out of date.
        return _plus(left.items, missing)
    return items + _plus(left.items[len(items) :], missing)


def _either(left: Value, right: Value) -> Value:
    """Two structs with the same fields stay a struct."""
    both = combine([left, right], name=left.name)
    if not (left.members and right.members) or left.members.rests or right.members.rests:
        return both
    mine, theirs = left.members.values(), right.members.values()
    if [it.name.lower() for it in mine] != [it.name.lower() for it in theirs]:
        return both
    return replace(both, members=Relation(list(map(_either, mine, theirs))))


def _same_columns(left: Rest, right: Rest) -> bool:
    return (left.table, left.excluded) == (right.table, right.excluded) and not left.replaced and not right.replaced


def _by_name(left: Relation, right: Relation) -> list[Item]:
    def matched(item: Item, other: Relation) -> list[Item]:
        if isinstance(item, Value) and (match := other.find(item.name)):
            return [_either(item, match)]
        return _plus([item], Value(unknown=bool(other.rests) or isinstance(item, Rest)))

    extra = [item for item in right.items if isinstance(item, Rest) or not left.find(item.name)]
    return [
        new for side, other in ((left.items, right), (extra, left)) for item in side for new in matched(item, other)
    ]


def _plus(items: list[Item], more: Value) -> list[Item]:
    return changed(items, lambda value: combine([value, more], name=value.name))
