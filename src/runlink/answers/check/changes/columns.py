"""Follows added, dropped, renamed and retyped columns from parents to children. Names are in lower case."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from runlink.answers.check.changes.model import Change
from runlink.answers.check.changes.projects import ProjectPair
from runlink.core.columns import ColumnInput
from runlink.core.names import Dataset
from runlink.dbt.artifacts import Node
from runlink.dbt.column_lineage import TracedModel
from runlink.dbt.templating.jinja import NAME
from runlink.dbt.templating.templates import raw_code
from runlink.measure.columns import family_of
from runlink.sql.comparison import Difference
from runlink.sql.traces import DIRECT, IDENTITY

if TYPE_CHECKING:
    from runlink.sql.fingerprints import Fingerprint

LOST = ("drop", "rename")


class Retype(NamedTuple):
    before: str | None = None
    after: str | None = None
    is_other_kind: bool = False
    """Such as text or a date in place of a number, which few operations take."""


@dataclass
class NewShape:
    """How the columns of one table differ in the head."""

    lost: dict[str, Change] = field(default_factory=dict)
    """With the change that took each away."""
    old_names: dict[str, str] = field(default_factory=dict)
    added: set[str] = field(default_factory=set)
    """`*` stands for columns that the SQL does not name."""
    unwritten: set[str] = field(default_factory=set)
    """Added ones that the table gets only at a full refresh."""
    retyped: dict[str, Retype] = field(default_factory=dict)
    """Neither type is known of a column that is computed from a retyped one."""
    cast: dict[str, str] = field(default_factory=dict)
    """The types that the model's own last casts fix."""
    is_reordered: bool = False

    def __bool__(self) -> bool:
        return bool(self.lost or self.added or self.retyped or self.is_reordered)


class ColumnChanges:
    def __init__(self, pair: ProjectPair) -> None:
        self._base, self._head = pair.base, pair.head
        self.shapes: defaultdict[Dataset, NewShape] = defaultdict(NewShape)
        self.stale_uses: defaultdict[str, list[tuple[str | None, ColumnInput]]] = defaultdict(list)
        """By model: each use of a lost column, with the output that it fed, or None where the build fails."""

    def of(self, node: Node) -> NewShape:
        return self.shapes[self._head.dataset(node)]

    def note(self, node: Node, difference: Difference, cause: Change | None) -> None:
        shape, name = self.of(node), (difference.column or "*").lower()
        if cause and difference.column and difference.what in LOST:
            shape.lost[name] = cause
        if difference.new_name:
            shape.old_names[difference.new_name.lower()] = name
        if difference.new_name or difference.what == "add":
            shape.added.add((difference.new_name or name).lower())

    def note_types(self, old: Node, node: Node, before: "Fingerprint", after: "Fingerprint") -> set[str]:
        """From casts and catalog.json. Returns the columns that only gain or lose a cast to the type that they have."""
        shape, unchanged = self.of(node), set()
        shape.cast = {name: column.cast for name, column in after.columns.items() if column.cast}
        edits = {}
        for name in before.columns | after.columns:
            one, other = (side.columns.get(name) or side.passed_on(name) for side in (before, after))
            if one and other and one.digest != other.digest:
                edits[name] = one, other
        digests = {(one.digest, other.digest) for one, other in edits.values()}
        for name, (one, other) in edits.items():
            was = one.cast or self._base.copied_type(old, name)
            now = other.cast or self._head.copied_type(node, name)
            if not (was and now):
                is_swapped = (other.digest, one.digest) in digests
                if is_swapped or one.cast != other.cast:
                    shape.retyped[name] = Retype(was, now, is_swapped or _kind(now or "") == "text")
            elif _spelled(was) != _spelled(now):
                shape.retyped[name] = Retype(was, now, _kind(was) != _kind(now))
            elif _kind(now) != "text" and (one.operand or one.digest) == (other.operand or other.digest):
                unchanged.add(one.name)  # A cast to text may cut it short, whatever the catalog says.
        return unchanged

    def find_stale_names(self, node: Node, model: TracedModel | None) -> bool:
        """Whether the model's query or hooks still name a parent's lost column, and so fail to build."""
        trace, tables = (model.trace, model.tables) if model else (None, [])
        assumed = {(tables[table], name.lower()) for table, name in trace.assumed} if trace else set()
        stale = [
            ColumnInput(table, name)
            for table in dict.fromkeys(tables)
            for name in self.shapes[table].lost
            if trace and (name in trace.unresolved or (table, name) in assumed)
        ]
        if stale and self._head.templates.lists_columns(node):  # It will not list them when it is built.
            stale = [use for use in stale if use.column in NAME.findall(raw_code(node).lower())]
        is_query_broken = bool(stale)
        outputs = {it.name.lower() for it in trace.columns} if trace else set()
        skipped = self._head.templates.incremental_names(node) - outputs
        stale += (ColumnInput(table, name) for table in tables for name in self.shapes[table].lost if name in skipped)
        for parent in self._head.parents(node):
            stale += (ColumnInput(self._head.dataset(parent), name) for name in self._lost_and_needed(node, parent))
        for use in stale:
            self.shapes[use.dataset].lost[use.column].add_broken(node.unique_id)
            if use.dataset in tables:  # Otherwise any change to that table reaches the model.
                self.stale_uses[node.unique_id].append((None, use))
        return is_query_broken

    def find_own_stale_names(self, node: Node) -> None:
        """Those in its hooks, keys, indexes and partitions."""
        for name in self._lost_and_needed(node, node):
            self.of(node).lost[name].add_broken(node.unique_id)
            uses = self.stale_uses[node.unique_id]
            uses += [(None, use) for output, use in uses if output and output.lower() == name]

    def _lost_and_needed(self, node: Node, table: Node) -> list[str]:
        lost = self.of(table).lost
        return sorted(self._head.hooks.needed_columns(node, table).intersection(lost)) if lost else []

    def lost_upstream(self, old: Node, node: Node, difference: Difference) -> Change | None:
        """The change to a parent that takes this column away too, as through a `*`."""
        model = self._base.traced(old)
        if model is None or difference.what not in LOST:
            return None
        for column in (column for column in model.trace.columns if column.name == difference.column):
            for table, name, _ in column.inputs:
                if cause := self.shapes[model.tables[table]].lost.get(name.lower()):
                    self.stale_uses[node.unique_id].append((column.name, ColumnInput(model.tables[table], name)))
                    return cause
        return None

    def inherit(self, model: TracedModel) -> None:
        """A new type is passed on, and a `*` over a partly known table gains and loses what that does."""
        own, shape = self._head.dataset(model.node), self.of(model.node)
        named = {column.name.lower() for column in model.trace.columns}
        for column in model.trace.columns:
            for at, name, use in column.inputs:
                types = self.shapes[model.tables[at]].retyped.get(name.lower())
                if types and use in DIRECT and column.name.lower() not in shape.cast:
                    shape.retyped.setdefault(column.name.lower(), types if use == IDENTITY else Retype())
        for place in model.trace.unnamed:
            table = own if place.table is None else model.tables[place.table]
            parent = self.shapes[table]
            for name, cause in parent.lost.items() if table != own else ():
                if name not in place.excluded and name not in named:
                    shape.lost[name] = cause
                    self.stale_uses[model.node.unique_id].append((name, ColumnInput(table, name)))
            shape.added |= parent.added.difference(place.excluded)
            shape.old_names = parent.old_names | shape.old_names
        shape.unwritten |= shape.added & {name for table in model.tables for name in self.shapes[table].unwritten}


def _spelled(kind: str) -> str:
    """A catalog and a cast have two names for the commonest types."""
    return re.sub(r"^(varchar|charactervarying)$", "text", "".join(kind.lower().split())).replace("integer", "int")


def _kind(kind: str) -> str:
    family = family_of(kind)
    return "number" if family in ("integer", "decimal", "float") else family
