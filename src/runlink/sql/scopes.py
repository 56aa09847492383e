"""Which column a name means."""

import re
from collections.abc import Callable, Sequence
from enum import Enum, auto

from msgspec.structs import replace
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect

from runlink.sql.relations import Item, Leaf, Relation, Rest, Value, combine, table_column
from runlink.sql.traces import TRANSFORMATION, NameRules, SchemaOf, TableName

Ctes = dict[str, Relation | exp.Expr]
"""By lower-case name. ClickHouse's WITH can name an expression too."""

_KEYWORD = re.compile(
    r"current_(catalog|database|role|schema|user)|localtime(stamp)?|rownum|session_user|sys(date|timestamp)"
)
_DATE_PART = re.compile(r"(iso)?(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second)s?|do[wy]|epoch")
_TAKES_DATE_PART = re.compile(r"date|time|trunc", re.IGNORECASE)


class Clause(Enum):
    SELECT = auto()
    WHERE = auto()
    GROUPED = auto()
    ORDER = auto()


class Walk:
    """What one statement's scopes share."""

    def __init__(
        self, dialect: Dialect, rules: NameRules, schema_of: SchemaOf, query: "Callable[[exp.Expr, Scope], Relation]"
    ) -> None:
        self.dialect = dialect
        self.rules = rules
        self.query = query
        self.tables: dict[TableName, Relation] = {}
        self.assumed: dict[tuple[int, str], str] = {}
        self.unresolved: set[str] = set()
        self.faults: set[str] = set()
        self.named: list[tuple[str, Value]] = []
        """Each name of a column in the statement, with what it stood for."""
        self.read: set[TableName] = set()
        """The tables that the statement, or the CTE being traced, has read so far."""
        self.read_by: dict[Relation, set[TableName]] = {}
        """The tables behind each CTE. They count as read only once something reads the CTE."""
        self._schema_of = schema_of

    def spelling(self, identifier: exp.Expr) -> str:
        """A column's name as the warehouse keeps it."""
        if identifier.args.get("quoted") and not self.rules.folds_quoted:
            return identifier.name
        return self.rules.fold(identifier.name)

    def table(self, name: TableName) -> Relation:
        self.read.add(name)
        if name not in self.tables:
            place, (columns, complete, fields) = len(self.tables), self._schema_of(name)
            items: list[Item] = (
                [_with_fields(table_column(place, column), place, column, fields) for column in columns]
                if complete
                else [Rest(place, hinted={column.lower(): column for column in columns})]
            )
            self.tables[name] = Relation(items, Value(recipe=Leaf(place)))
        return self.tables[name]

    def column_of(self, relation: Relation, name: str) -> Value:
        """The column that the SQL says this relation has."""
        value = relation.find(name) or self.pseudo_column(name) or self.assume(relation.rests, name)
        value = value or self.missing(name)
        self.named.append((name, value))
        return value

    def pseudo_column(self, name: str) -> Value | None:
        """One that the warehouse adds to every table, such as `_PARTITIONDATE`. No stored column feeds it."""
        return Value(name, recipe=name.lower()) if re.fullmatch(self.rules.pseudo_columns, name.lower()) else None

    def assume(self, rests: Sequence[Rest], name: str) -> Value | None:
        """Place a name that no known column has. Valid SQL proves where it is when only one place is left."""
        key = name.lower()
        places = [rest for rest in rests if key not in rest.excluded]
        if len(places) > 1:
            places = [rest for rest in places if (rest.table, key) in self.assumed] or places
        if len(places) != 1:
            return self.give_up(name) if places else None
        if places[0].table is not None:
            name = self.assumed.setdefault((places[0].table, key), name)
        return places[0].column(name)

    def missing(self, name: str) -> Value:
        self.faults.add(f"none of its inputs has the column {name.lower()}")
        return self.give_up(name)

    def give_up(self, name: str) -> Value:
        self.unresolved.add(name.lower())
        return Value(name, unknown=True, recipe=name.lower())

    def member(self, value: Value, name: str) -> Value:
        """A field of a struct. That of a table's column counts as a transformation of the column."""
        if value.members and (value.members.rests or value.members.find(name)):
            return self.column_of(value.members, name)
        return replace(combine([value], TRANSFORMATION, name), recipe=(value, name.lower()))


class Scope:
    """The names that one SELECT can see."""

    def __init__(self, walk: Walk, outer: "Scope | None", ctes: Ctes) -> None:
        self.walk = walk
        self.outer = outer
        self.ctes = ctes
        self.sources: dict[str, Relation] = {}
        self.relations: list[Relation] = []
        self.star: list[Item] = []
        self.merged: dict[str, Value] = {}
        """The columns of USING and NATURAL joins."""
        self.aliases: dict[str, Value] = {}
        self.windows: dict[str, exp.Expr] = {}
        self.steps: list[Value] = []
        """All that shapes the rows."""
        self.clause = Clause.SELECT
        self.saw_aggregate = False
        self.saw_expansion = False

    def source(self, name: str) -> Relation | None:
        return self.sources.get(name) or (self.outer.source(name) if self.outer else None)

    def path(self, parts: Sequence[exp.Expr]) -> Value:
        """Resolve `a.b.c`, where any leading parts may name a table and any trailing ones a field."""
        names = [self.walk.spelling(part) for part in parts]
        for count in range(min(len(names) - 1, 3), 0, -1):
            if relation := self.source(".".join(names[:count]).lower()):
                value = self.walk.column_of(relation, names[count])
                break
        else:
            count, value = 0, self.column(names[0], parts[0].parent if len(parts) == 1 else None)
        for name in names[count + 1 :]:
            value = self.walk.member(value, name)
        return value

    def known(self, name: str) -> Value | None:
        if len(self.relations) == 1:
            return self.relations[0].find(name)
        if merged := self.merged.get(name.lower()):
            return merged
        found = [value for relation in self.relations if (value := relation.find(name))]
        if len(found) > 1:
            return replace(combine(found, name=name), unknown=True)
        return found[0] if found else None

    def column(self, name: str, node: exp.Expr | None = None) -> Value:
        """Resolve a bare name."""
        key = name.lower()
        known, alias = self.known(name) or self._proven(name), self._alias(key)
        if alias and (self.clause is Clause.ORDER or self.walk.rules.prefers_aliases):
            return alias
        if known and alias and self.clause is Clause.GROUPED and alias.inputs != known.inputs:
            return combine([known, alias], name=name)  # Warehouses differ on which one wins.
        may_be_ambiguous = known and known.unknown and not alias and key not in self.merged
        if may_be_ambiguous and sum(bool(it.find(name)) for it in self.relations) > 1:
            self.walk.faults.add(f"two of its inputs have the column {key}")
        value = known or self._unlisted(name, alias, node)
        self.walk.named.append((name, value))
        return value

    def _alias(self, key: str) -> Value | None:
        if self.walk.rules.reuses_aliases or self.clause in (Clause.GROUPED, Clause.ORDER):
            return self.aliases.get(key)
        return None

    def _rests(self, key: str) -> list[Rest]:
        return [rest for relation in self.relations for rest in relation.rests if key not in rest.excluded]

    def _proven(self, name: str) -> Value | None:
        """A column that no schema lists, but that an earlier part of the query has read."""
        key = name.lower()
        rests = [rest for rest in self._rests(key) if (rest.table, key) in self.walk.assumed]
        return self.walk.assume(rests, name)

    def _unlisted(self, name: str, alias: Value | None, node: exp.Expr | None) -> Value:
        key = name.lower()
        rests = self._rests(key)
        if alias:  # A column that is not listed would win over it.
            is_doubtful = rests and self.clause is not Clause.GROUPED
            return replace(alias, unknown=True, recipe=(alias, key)) if is_doubtful else alias
        if key in self.sources and (not rests or _takes_a_row(node)):
            return self.sources[key].whole_row().named(name)
        if key in self.sources and node and isinstance(node.parent, exp.Anonymous):
            return self.walk.give_up(name)
        if _is_keyword(key, node):
            return Value(name, recipe=key)
        if pseudo := self.walk.pseudo_column(name):
            return pseudo
        if not rests:
            return self.outer.column(name, node) if self.outer else self.walk.missing(name)
        if self.outer and self.outer._may_have(key) and not _is_selected_alone(node):
            # The array behind unnested fields is an input already, whichever of the two is meant.
            is_array = all(rest.table is None for rest in rests)
            return (is_array and self.outer._nearest(name)) or self.walk.give_up(name)
        return self.walk.assume(rests, name) or self.walk.give_up(name)

    def _nearest(self, name: str) -> Value | None:
        return self.known(name) or (self.outer._nearest(name) if self.outer else None)

    def _may_have(self, key: str) -> bool:
        return bool(self.known(key) or self._rests(key) or (self.outer and self.outer._may_have(key)))


def _with_fields(column: Value, table: int, path: str, fields: Sequence[str]) -> Value:
    """A table's struct column, whose fields are inputs of their own where the table's SQL has built it."""
    inside = [field for field in fields if field.lower().startswith(f"{path.lower()}.")]
    members: list[Item] = []
    for name in dict.fromkeys(field[len(path) + 1 :].partition(".")[0] for field in inside):
        member = Value(name, table_column(table, f"{path}.{name}").inputs, recipe=(column, name.lower()))
        members.append(_with_fields(member, table, f"{path}.{name}", inside))
    return replace(column, members=Relation(members)) if members else column


def _is_selected_alone(node: exp.Expr | None) -> bool:
    """As in `(SELECT max(day) FROM t)`, which would be pointless if `day` belonged to the query around it."""
    while node and node.parent and not isinstance(node.parent, exp.Select):
        node = node.parent
    return node is None or (node.arg_key == "expressions" and len(list(node.find_all(exp.Column))) == 1)


def _function_name(node: exp.Expr | None) -> str:
    parent = node.parent if node else None
    return parent.name if isinstance(parent, exp.Anonymous) else parent.key if parent else ""


def _takes_a_row(node: exp.Expr | None) -> bool:
    if node and isinstance(node.parent, exp.Order) and node.arg_key == "this":
        return True
    return _function_name(node).lower() in (
        *("anyvalue", "arrayagg", "jsonformat", "jsonarrayagg"),
        *("json_agg", "jsonb_agg", "row_to_json", "to_json", "to_jsonb"),
    )


def _is_keyword(key: str, node: exp.Expr | None) -> bool:
    """Whether a word that parses as a column is none."""
    if node is None or node.this.args.get("quoted"):
        return False
    if _DATE_PART.fullmatch(key) and isinstance(node.parent, exp.Anonymous):
        return bool(_TAKES_DATE_PART.search(node.parent.name))
    return bool(_KEYWORD.fullmatch(key)) or node.arg_key == "unit"
