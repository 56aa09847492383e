"""Finds the changes, parents first, tracing only the models that a change can touch."""

from collections.abc import Iterator

from runlink.answers.check.changes.definitions import definition_differences
from runlink.answers.check.changes.hook_edits import edited_statements, side_effects
from runlink.answers.check.changes.model import Change, change
from runlink.answers.check.changes.projects import ProjectPair, ProjectVersion
from runlink.answers.check.changes.settings import setting_differences
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.names import Dataset
from runlink.dbt.artifacts import Node
from runlink.dbt.column_lineage import TracedModel, describe
from runlink.dbt.project import CONSUMERS
from runlink.dbt.templating.branches import branch_edit
from runlink.dbt.templating.jinja import changed_keys
from runlink.sql.comparison import Difference, column_differences, row_difference, unreadable
from runlink.sql.text import words
from runlink.sql.traces import TableName

_LOST = ("drop", "rename")


class Comparison:
    def __init__(self, pair: ProjectPair) -> None:
        self.pair = pair
        self.changes: list[Change] = []
        self.uncompiled: list[str] = []
        """Edited models that lack compiled SQL on one version."""
        self.half_incremental: list[str] = []
        """Models that only one version compiled as an incremental run."""
        self._reshaped: set[Dataset] = set()
        # By table and column in lower case: the change that took a column away, and what a renamed one was called.
        self._lost: dict[Dataset, dict[str, Change]] = {}
        self._old_names: dict[Dataset, dict[str, str]] = {}
        self._stale_uses: dict[str, list[tuple[str | None, ColumnInput]]] = {}
        self._compare()
        self._compare_consumers()
        edited = edited_statements(pair)
        for node, difference in side_effects(pair, edited):
            self._record(pair.head, node, difference)
        writes = (it for it, is_added in edited if is_added and it.statement.changes_data and it.statement.names)
        self.unnamed_writers = sorted({it.node.unique_id for it in writes if it.is_open and it.node.is_table})
        """Models with a new statement that changes a table whose name only a run could tell."""
        self.hook_edges = pair.head.hooks.edges()
        self._hook_targets = {(edge.hook, edge.target) for edge in self.hook_edges}

    def lineage(self, node: Node) -> ColumnLineage | None:
        """A head model's lineage, along with its uses of columns that the change takes away."""
        head = self.pair.head
        model = head.traced(node)
        if model is None or model.trace.problem:
            return None
        lineage = describe([model], head.schemas)[node.unique_id].lineage
        fields, rows = dict(lineage.fields), list(lineage.rows)
        for output, use in self._stale_uses.get(node.unique_id, ()):
            if output is None:
                rows.append(use)
            else:
                fields[output] = [*fields.get(output, ()), use]
        for place in model.trace.unnamed:
            rows += (ColumnInput(model.tables[table], name) for table, name, _ in place.inputs)
        branches = head.templates.row_names(node)
        rows += (ColumnInput(table, name) for name in sorted(branches) for table in model.tables)
        names = branches | head.hooks.deciding_columns(node)
        rows += (use for output, uses in fields.items() if output.lower() in names for use in uses)
        for parent in head.parents(node) if self._hook_targets else ():
            table = head.dataset(parent)
            if (
                (node.unique_id, table) in self._hook_targets
                and table not in model.tables
                and parent.name.lower() not in branches
            ):
                # As a gap, it would bring any change to that table back to it, as a change to all its rows.
                rows += (ColumnInput(table, name) for name in sorted(head.hooks.needed_columns(node, parent)))
        # A table of which no column is read, or none by name, is still fully traced.
        rows += (ColumnInput(table, "") for table in model.tables)
        is_certain = not model.trace.rows.unknown and not any(place.unknown for place in model.trace.unnamed)
        return ColumnLineage(fields, rows, [name for name in lineage.unknown if name != "*" or not is_certain])

    def _compare(self) -> None:
        base, head, before = self.pair.base, self.pair.head, self.pair.before
        kept = {node.unique_id for node in before.values()}
        for key, node in base.tables.items():
            if key not in kept and node.kind != "source":
                self._record(base, node, Difference("drop", None, f"the {node.kind} no longer makes a table"))
        paired = [head.tables[key] for key in before if head.tables[key].kind in ("model", "snapshot")]
        edits = {node.unique_id: self._edited_templates(node) for node in paired}
        for node in head.parents_first(head.tables.values()):
            if node.unique_id in before:
                for difference in setting_differences(self.pair, node):
                    self._record(head, node, difference)
            elif node.is_table and node.kind != "source":
                self._record(head, node, Difference("add", None, f"a new {node.kind}"))
            if node.kind in ("model", "snapshot"):
                self._compare_model(node, edits.get(node.unique_id, []))

    def _compare_consumers(self) -> None:
        base, head = self.pair.base, self.pair.head
        olds, news = (
            {version.dataset(node): node for node in version.project.nodes.values() if node.kind in CONSUMERS}
            for version in (base, head)
        )
        for name, node in (olds | news).items():
            kind = node.kind.replace("_", " ")
            if name not in news:
                self._record(base, node, Difference("drop", None, f"the {kind} is removed"))
            elif name not in olds:
                self._record(head, node, Difference("add", None, f"a new {kind}"))
            else:
                for difference in definition_differences(self.pair, olds[name], node):
                    self._record(head, node, difference)

    def _edited_templates(self, node: Node) -> list[str]:
        """The keys of the model's edited templates. With none, one version's compiled code serves the other."""
        old = self.pair.before[node.unique_id]
        edited = changed_keys(self.pair.base.templates.texts(old), self.pair.head.templates.texts(node))
        if not edited and not (old.code and node.code):
            old.compiled_code = node.compiled_code = old.code or node.code
        return edited

    def _record(
        self, version: ProjectVersion, node: Node, difference: Difference, edited: list[str] | None = None
    ) -> Change:
        macros = [key.partition(".")[2] for key in edited or () if key.startswith("macro.")]
        self.changes.append(change(node.unique_id, version.dataset(node), difference, macros))
        return self.changes[-1]

    def _compare_model(self, node: Node, edited: list[str]) -> None:
        head, old = self.pair.head, self.pair.before.get(node.unique_id)
        parents = [head.dataset(parent) for parent in head.parents(node)] if self._reshaped else []
        is_fed_differently = not self._reshaped.isdisjoint(parents)
        model = head.traced(node) if is_fed_differently else None
        is_broken = model is not None and self._find_stale_names(model)
        if is_fed_differently:
            self._find_broken_hooks(node, model)
        if old is None:
            return
        is_rewritten = not self.pair.is_same_sql(node)
        may_differ = is_rewritten or is_fed_differently
        found = list(self._differences(old, node, edited, may_differ)) if may_differ or edited else []
        own = head.dataset(node)
        for difference in found:
            cause = self._lost_upstream(old, node, difference)
            follows_parent = not is_rewritten and (is_broken or (difference.what == "add" and difference.column))
            if edited or not (cause or follows_parent):  # Otherwise the walk from the parent's change shows it.
                cause = self._record(head, node, difference, edited)
            if cause and difference.column and difference.what in _LOST:
                self._lost.setdefault(own, {})[difference.column.lower()] = cause
            if difference.column and difference.new_name:
                self._old_names.setdefault(own, {})[difference.new_name.lower()] = difference.column.lower()
        if model:
            self._pass_on_losses(model)
        if own in self._lost:
            self._find_own_broken_hooks(node)
        if (is_rewritten or model) and (own in self._lost or self._has_other_columns(old, node)):
            self._reshaped.add(own)

    def _has_other_columns(self, old: Node, node: Node) -> bool:
        models = self.pair.base.traced(old), self.pair.head.traced(node)
        was, now = ([column.name.lower() for column in model.trace.columns] if model else [] for model in models)
        return was != now

    def _find_stale_names(self, model: TracedModel) -> bool:
        """Whether the model still names a column that is gone. It then fails to build, whatever it did with it."""
        key, is_broken = model.node.unique_id, False
        assumed = {(model.tables[table], name.lower()) for table, name in model.trace.assumed}
        for table in dict.fromkeys(model.tables):
            for name, cause in self._lost.get(table, {}).items():
                if name in model.trace.unresolved or (table, name) in assumed:
                    self._stale_uses.setdefault(key, []).append((None, ColumnInput(table, name)))
                    cause.breaks, is_broken = sorted({*cause.breaks, key}), True
        return is_broken

    def _find_broken_hooks(self, node: Node, model: TracedModel | None) -> None:
        head = self.pair.head
        for parent in head.parents(node):
            table = head.dataset(parent)
            for name, cause in self._lost_and_needed(node, parent):
                cause.breaks = sorted({*cause.breaks, node.unique_id})
                if model and table in model.tables:  # Otherwise any change to that table reaches the model.
                    self._stale_uses.setdefault(node.unique_id, []).append((None, ColumnInput(table, name)))

    def _find_own_broken_hooks(self, node: Node) -> None:
        for name, cause in self._lost_and_needed(node, node):
            cause.breaks = sorted({*cause.breaks, node.unique_id})
            uses = self._stale_uses.get(node.unique_id, [])
            uses += [(None, use) for output, use in uses if output and output.lower() == name]

    def _lost_and_needed(self, node: Node, table: Node) -> list[tuple[str, Change]]:
        lost = self._lost.get(self.pair.head.dataset(table), {})
        needed = self.pair.head.hooks.needed_columns(node, table) if lost else ()
        return [(name, cause) for name, cause in lost.items() if name in needed]

    def _lost_upstream(self, old: Node, node: Node, difference: Difference) -> Change | None:
        """The change to a parent that takes this column away too, as through a `*`."""
        model = self.pair.base.traced(old)
        if model is None or difference.what not in _LOST:
            return None
        for column in (column for column in model.trace.columns if column.name == difference.column):
            for table, name, _ in column.inputs:
                if cause := self._lost.get(model.tables[table], {}).get(name.lower()):
                    use = ColumnInput(model.tables[table], name)
                    self._stale_uses.setdefault(node.unique_id, []).append((column.name, use))
                    return cause
        return None

    def _pass_on_losses(self, model: TracedModel) -> None:
        """A `*` over a table whose columns are not all known loses whatever that table lost."""
        own = self.pair.head.dataset(model.node)
        named = {column.name.lower() for column in model.trace.columns}
        for place in model.trace.unnamed:
            table = own if place.table is None else model.tables[place.table]
            for name, cause in self._lost.get(table, {}).items() if table != own else ():
                if name not in place.excluded and name not in named:
                    self._lost.setdefault(own, {})[name] = cause
                    self._stale_uses.setdefault(model.node.unique_id, []).append((name, ColumnInput(table, name)))
            self._old_names[own] = self._old_names.get(table, {}) | self._old_names.get(own, {})

    def _differences(self, old: Node, node: Node, edited: list[str], sql_may_differ: bool) -> Iterator[Difference]:
        from runlink.sql.parsing import UnreadableSqlError

        base, head = self.pair.base, self.pair.head
        texts = base.templates.texts(old), head.templates.texts(node)
        if not (old.sql and node.sql):
            if edited:
                self.uncompiled += [] if node.language == "python" else [node.unique_id]
                evidence = [[words(version.get(key, "")) for key in edited] for version in texts]
                yield Difference("code", None, "its code changed, and cannot be compared by column", evidence)
            return
        try:
            found = list(self._sql_differences(old, node, bool(edited))) if sql_may_differ else []
        except UnreadableSqlError as error:
            found = [unreadable(old.sql, node.sql, error)] if words(old.sql) != words(node.sql) else []
        yield from found
        if edited and (branches := branch_edit(*texts)):
            yield Difference("branch", None, "a branch that depends on the run or the target changed", branches)

    def _sql_differences(self, old: Node, node: Node, is_edited: bool) -> Iterator[Difference]:
        # Imported here so that a check with no changed SQL does not load sqlglot.
        from runlink.sql.fingerprints import Fingerprint

        def fingerprint(version: ProjectVersion, reader: Node) -> Fingerprint:
            def name_of(name: TableName, column: str) -> str:
                table = version.schemas.table(reader, name)
                if version is self.pair.head:
                    column = self._old_names.get(table, {}).get(column, column)
                known = self.pair.base.schemas.node(table) or version.schemas.node(table)
                return f"{known.unique_id if known else table.name.lower()} {column}"

            schemas = version.schemas
            return Fingerprint(schemas.sql(reader), version.project.dialect, schemas.as_seen_by(reader), name_of)

        models = self.pair.base.traced(old), self.pair.head.traced(node)
        before, after = fingerprint(self.pair.base, old), fingerprint(self.pair.head, node)
        columns = list(column_differences(before, after))
        yield from columns
        altered = {it.column: it for it in columns if it.column and it.what != "add"}
        names = self.pair.head.templates.row_names(node)
        if keys := {name: it.evidence for name, it in altered.items() if name.lower() in names}:
            detail = f"its rows may differ: its key or an uncompiled branch uses {', '.join(keys)}"
            yield Difference("filter", None, detail, keys)
        names = self.pair.head.hooks.deciding_columns(node) - names
        if keys := {
            name: it.evidence for name, it in altered.items() if name.lower() in names and it.what not in _LOST
        }:
            yield Difference("filter", None, f"its rows may differ: a hook filters by {', '.join(keys)}", keys)
        own = self.pair.head.dataset(node)
        is_half_incremental = len({own in model.tables for model in models if model}) > 1
        if is_half_incremental:
            self.half_incremental.append(node.unique_id)
        if (is_edited or not is_half_incremental) and (rows := row_difference(before, after)):
            yield rows
