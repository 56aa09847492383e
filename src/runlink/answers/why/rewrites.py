"""Takes back the edits to a query that only spell an expression another way, so that the other edits stand alone.

Unlike the gate's comparison, this may be wrong about a rare type or dialect. The figures have the last word.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from sqlglot import exp
from sqlglot.errors import SqlglotError

from runlink.sql.parsing import UnreadableSqlError, find_dialect, parse

_OPPOSITES: dict[type[exp.Expr], type[exp.Expr]] = {exp.EQ: exp.NEQ, exp.LT: exp.GTE, exp.LTE: exp.GT}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def without_rewrites(old: str, new: str, dialect: str | None) -> tuple[str, str]:
    """Both queries, the new one with the old one's spelling of each expression that they share."""
    grammar = find_dialect(dialect)

    def meaning(node: object) -> str:
        if isinstance(node, exp.Expr):
            return of_node(node)
        return ",".join(map(meaning, node)) if isinstance(node, list) else repr(node)

    @cache
    def of_node(node: exp.Expr) -> str:
        if plainer := _plainer(node):
            return meaning(plainer)
        if isinstance(node, exp.And | exp.Or | exp.Add | exp.Mul | exp.EQ | exp.NEQ):
            return f"{node.key}({','.join(sorted(map(meaning, _operands(node))))})"
        if isinstance(node, exp.Literal) and node.is_number:
            return node.name if node.is_int else repr(float(node.name))
        given = (f"{key}:{meaning(it)}" for key, it in sorted(node.args.items()) if it and key != "big_int")
        return f"{node.key}({','.join(given)})"

    def respelled(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Condition | exp.Filter) or node in unedited or meaning(node) not in spellings:
            return node
        found = spellings[meaning(node)]
        is_operand = all(isinstance(it, exp.Binary | exp.Not) for it in (found, node.parent))
        return exp.paren(found) if is_operand and found.key != node.key else found.copy()

    with suppress(UnreadableSqlError, SqlglotError, RecursionError, ArithmeticError, ValueError):
        before, after = parse(old, grammar), parse(new, grammar)
        for query in (it for it in (*before, *after) if not (it.args.get("limit") or it.args.get("distinct"))):
            query.set("order", None)
        unedited = dict.fromkeys(node for it in before for node in it.find_all(exp.Condition, exp.Filter))
        spellings = {meaning(node): node for node in unedited}
        after = [it.transform(respelled) for it in after]
        old, new = (";".join(it.sql(grammar, pretty=True) for it in script) for script in (before, after))
    return old, new


def _plainer(node: exp.Expr) -> exp.Expr | None:
    """The same, one step nearer to the one spelling that is compared."""
    left, right = node.args.get("this"), node.args.get("expression")
    match node, left, right:
        case exp.Paren(), exp.Expr(), _:
            return left
        case exp.And(), exp.Expr(), exp.Expr() if left.sql() in ("TRUE", "1 = 1"):
            return right
        case exp.GT() | exp.GTE(), exp.Expr(), exp.Expr():
            return right < left if isinstance(node, exp.GT) else right <= left
        case exp.Between(), exp.Expr(), _:
            return exp.and_(left >= node.args["low"], left <= node.args["high"])
        case exp.In(), exp.Expr(), _ if 0 < len(node.expressions) < 50:
            return exp.or_(*map(left.eq, node.expressions))
        case exp.EQ(), exp.Expr(), exp.Boolean():
            return left if right.this else exp.not_(left)
        case exp.Not(), exp.Expr(), _:
            return _opposite(_plainest(left))
        case exp.Div(), exp.Expr(), exp.Literal(is_number=True, is_int=False) if float(right.name):
            return left * (1 / float(right.name))
        case exp.Div(), exp.Sum(), exp.Count() if left.this == right.this:
            return exp.Avg(this=left.this.copy())
        case exp.If(), exp.Expr(), _ if not isinstance(node.parent, exp.Case):
            return exp.case().when(left, node.args["true"]).else_(node.args.get("false") or exp.null())
        case exp.Case(), _, _:
            return _plainer_case(node.copy())
        case exp.Count(), exp.Literal(), _:
            return exp.Count(this=exp.Star())
        case exp.CountIf(), exp.Expr(), _:
            return exp.Count(this=exp.case().when(left, "1"))
        case exp.Sum(), exp.Case(args={"ifs": [only]}), _ if left == exp.case().when(only.this, "1").else_("0"):
            return exp.CountIf(this=only.this.copy())
        case exp.Filter(), exp.Count() | exp.Sum() | exp.Avg() | exp.Min() | exp.Max(), exp.Where():
            value = "1" if isinstance(left.this, exp.Star) else left.this
            return type(left)(this=exp.case().when(right.this, value))
    return None


def _plainest(node: exp.Expr) -> exp.Expr:
    return _plainest(plainer) if (plainer := _plainer(node)) else node


def _opposite(node: exp.Expr) -> exp.Expr | None:
    if isinstance(node, exp.And | exp.Or):
        return (exp.or_ if isinstance(node, exp.And) else exp.and_)(*map(exp.not_, node.flatten()))
    if type(node) in _OPPOSITES:
        return _OPPOSITES[type(node)](**node.copy().args)
    return node.this if isinstance(node, exp.Not) else None


def _plainer_case(case: exp.Expr) -> exp.Expr | None:
    (first, *rest), default = case.args["ifs"], case.args.get("default")
    if subject := case.args.pop("this", None):
        for branch in case.args["ifs"]:
            branch.set("this", subject.eq(branch.this))
        return case
    if isinstance(default, exp.Null):
        return exp.Case(ifs=case.args["ifs"])
    if default and not rest and first.this == default.is_(exp.null()):
        return exp.Coalesce(this=default, expressions=[first.args["true"]])
    return None


def _operands(node: exp.Expr) -> Iterator[exp.Expr]:
    for side in map(_plainest, node.iter_expressions()):
        yield from _operands(side) if type(side) is type(node) and not isinstance(node, exp.Predicate) else [side]
