"""Digests of what a query computes, for each column and for its rows.

They ignore layout, comments, letter case, the names of aliases and CTEs, and the order of columns. Two queries that
mean the same may still differ, but a difference in meaning is never lost.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from sqlglot import exp

from runlink.sql.lineage import walk_query
from runlink.sql.parsing import UnreadableSqlError, find_dialect, parse
from runlink.sql.relations import Formula, Leaf, Rest, Step, Value
from runlink.sql.traces import GROUP_BY, JOIN, Schema, SchemaOf, TableName, name_rules

NameOf = Callable[[TableName, str], str]
"""A lasting name for a column, given in lower case, of a table. No column is the table, and `*` its columns."""


class ColumnPrint(NamedTuple):
    name: str
    digest: str
    value: Value
    cast: str | None
    """The type that it is cast to last."""
    operand: str | None = None
    """The digest of what is cast."""


class Fingerprint:
    """`mask` blanks what should not count in a literal or a name. Raises UnreadableSqlError."""

    def __init__(
        self, sql: str, dialect: str | None, schema_of: SchemaOf, name_of: NameOf, mask: Callable[[str], str] = str
    ) -> None:
        relation, walk = walk_query(sql, dialect, schema_of)
        self.tables = list(walk.tables)
        self._dialect = walk.dialect
        rules = name_rules(dialect)
        self.is_case_sensitive = rules.fold is not str and not rules.folds_quoted
        """Whether `"Total"` and `total` are two columns."""
        self._name_of, self._mask = name_of, mask
        self.row_recipe = relation.rows
        self._rests = relation.rests
        self._digests: dict[Value, str] = {}
        self._steps: set[tuple[str, str]] = set()
        self.columns: dict[str, ColumnPrint] = {}
        """Those that the SQL names, by their names in lower case."""
        self.excluded = {key for rest in self._rests for key in rest.excluded}
        try:
            self.rows = self._digest(relation.rows)
            self.row_steps = frozenset(self._steps)
            """The use and the digest of each clause that shapes the rows."""
            self.unnamed = {self._digest((self._table(rest), rest.shared)) for rest in self._rests}
            """A digest for each run of columns that the SQL does not name."""
            for item in relation.items:
                for value in [item] if isinstance(item, Value) else item.replaced.values():
                    self._add(value)
        except RecursionError:
            raise UnreadableSqlError("The SQL is nested too deeply to compare.") from None

    def _add(self, value: Value) -> None:
        if value.name and value.name.lower() not in self.columns:
            self.columns[value.name.lower()] = self._print(value)
        else:
            self.unnamed.add(self._digest(value))

    def passed_on(self, key: str) -> ColumnPrint | None:
        """What this column would be, if it is among those that the SQL does not name."""
        places = [rest for rest in self._rests if key not in rest.excluded]
        places = [rest for rest in places if key in rest.hinted] or places
        return self._print(places[0].column(places[0].hinted.get(key, key))) if places else None

    def expressions(self, value: Value) -> dict[str, str]:
        """The SQL of each expression, join and grouping behind a value, outermost first, by digest."""
        found: dict[str, str] = {}
        seen: set[int] = set()
        waiting: list[object] = [value]
        for part in waiting:
            if id(part) in seen:
                continue
            seen.add(id(part))
            match part:
                case Formula(syntax, references):
                    found[self._digest(part)] = syntax.sql(self._dialect, comments=False)
                    waiting += references.values()
                case Step(use, (str(label), frozenset(keys))):
                    if use == JOIN:
                        found[self._digest(part)] = " ".join([*filter(str.isupper, label.split()), "JOIN"])
                    elif use == GROUP_BY:
                        names = ", ".join(sorted(key.name for key in keys if key.name))
                        found[self._digest(part)] = f"{'GROUP BY' if label == 'group' else label.upper()} {names}"
                    waiting += sorted(keys, key=self._digest)
                case Value():
                    waiting.append(part.recipe)
                case tuple():
                    waiting += part
        return found

    def origins(self, value: Value) -> str:
        """The columns of tables that a value is made from."""
        return ", ".join(sorted({column for _, column, _ in value.inputs})) or value.name

    def _table(self, rest: Rest, column: str = "") -> Leaf | None:
        return None if rest.table is None else Leaf(rest.table, column)

    def _print(self, value: Value) -> ColumnPrint:
        recipe = value.recipe
        while isinstance(recipe, Value) or (type(recipe) is tuple and recipe and isinstance(recipe[0], int | Value)):
            recipe = recipe.recipe if isinstance(recipe, Value) else recipe[isinstance(recipe[0], int)]
        if isinstance(recipe, Formula) and (cast := _last_cast(recipe.syntax)):
            inner = (cast.this if cast is recipe.syntax else recipe.syntax).unnest()
            operand = self._digest(recipe.references.get(id(inner)) or recipe._replace(syntax=inner))
            return ColumnPrint(value.name, self._digest(value), value, cast.to.sql(self._dialect), operand)
        return ColumnPrint(value.name, self._digest(value), value, None)

    def _digest(self, recipe: object) -> str:
        match recipe:
            case Value():
                if recipe not in self._digests:
                    self._digests[recipe] = self._digest(recipe.recipe)
                return self._digests[recipe]
            case Leaf(table, column):
                parts = ["leaf", self._mask(self._name_of(self.tables[table], column.lower()))]
            case Formula():
                parts = self._words(recipe)
            case Step(use, clause):
                found = self._digest((use, clause))
                self._steps.add((use, found))
                return found
            case Rest():
                replaced = frozenset(recipe.replaced.items())
                return self._digest(("rest", self._table(recipe, "*"), recipe.shared, replaced, recipe.excluded))
            case tuple([only]):
                return self._digest(only)
            case tuple():
                parts = ["sequence", *map(self._digest, recipe)]
            case frozenset():
                parts = ["set", *sorted(set(map(self._digest, recipe)))]
            case _:
                parts = [repr(recipe)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _words(self, formula: Formula) -> list[str]:
        words: list[str] = []
        stack: list[object] = [formula.syntax]
        while stack:
            node = stack.pop()
            if known := formula.references.get(id(node)):
                words.append(self._digest(known))
            elif isinstance(node, exp.Paren):
                stack.append(node.this)
            elif isinstance(node, exp.Identifier | exp.Var):
                words.append(node.name if node.args.get("quoted") else node.name.lower())
            elif isinstance(node, exp.Expr):
                given = sorted(
                    key for key, part in node.args.items() if part is not None and part is not False and part != []
                )
                words.append(f"{node.key}{given}")
                is_call = isinstance(node, exp.Anonymous | exp.AnonymousAggFunc)
                stack += (node.name.lower() if is_call and key == "this" else node.args[key] for key in given)
            elif isinstance(node, list):
                words.append(str(len(node)))
                stack += node
            else:
                words.append(self._mask(repr(node)))
        return words


def _last_cast(syntax: exp.Expr) -> exp.Cast | None:
    """An integer keeps its type beside small whole numbers, as in `coalesce(cast(n as int), 0) * 2`."""
    if isinstance(syntax, exp.Paren | exp.Add | exp.Sub | exp.Mul | exp.Coalesce | exp.Nullif):
        others = [it for it in syntax.iter_expressions() if not (it.is_int and abs(it.to_py()) < 2**31)]
        cast = _last_cast(others[0]) if others == [syntax.this] else None
        return cast if cast and cast.is_type("int", "bigint") else None
    return syntax if isinstance(syntax, exp.Cast) else None


def script_fingerprint(sql: str, dialect: str | None, mask: Callable[[str], str]) -> tuple[list[str], Fingerprint]:
    """A script without its last query, and the fingerprint of that query, which may be inside an INSERT or a CREATE."""
    grammar = find_dialect(dialect)
    statements = parse(sql, grammar)
    bodies = (it.expression if isinstance(it, exp.Insert | exp.Create) else it for it in reversed(statements))
    query = next((it for it in bodies if isinstance(it, exp.Query)), None) or exp.select("1")
    holder = query.parent
    names = holder.this.expressions if holder and isinstance(holder.this, exp.Schema) else []
    text = query.sql(grammar) if holder or len(statements) != 1 or query is not statements[0] else sql
    if names:
        text = f"select * from ({text}) t({', '.join(exp.to_identifier(it.name).sql(grammar) for it in names)})"
    # With no list of columns, an INSERT fills them in order.
    order = query.named_selects if isinstance(holder, exp.Insert) and not names else []
    query.pop()
    rest = [mask(it.sql(grammar, comments=False, normalize=True)) for it in statements if it is not query]
    return [*rest, *order], Fingerprint(text, dialect, lambda _: Schema(), lambda *name: str(name).lower(), mask)
