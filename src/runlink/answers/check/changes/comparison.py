"""Finds the changes, parents first, tracing only the models that a change can touch."""

from collections.abc import Iterator, Sequence

from runlink.answers.check.changes.columns import LOST, ColumnChanges
from runlink.answers.check.changes.data_tests import weakened_tests
from runlink.answers.check.changes.definitions import definition_differences
from runlink.answers.check.changes.failures import model_reactions, other_failures
from runlink.answers.check.changes.hook_edits import edited_statements, side_effects
from runlink.answers.check.changes.model import Change, change
from runlink.answers.check.changes.projects import ProjectPair, ProjectVersion
from runlink.answers.check.changes.seeds import seed_differences
from runlink.answers.check.changes.settings import contract_types, setting_differences
from runlink.answers.check.changes.unproven import Unproven, unproven_columns
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.dbt.artifacts import Node
from runlink.dbt.column_lineage import describe
from runlink.dbt.column_schemas import distinct
from runlink.dbt.project import CONSUMERS
from runlink.dbt.templating.branches import branch_edit
from runlink.dbt.templating.jinja import changed_keys
from runlink.sql.comparison import Difference, column_differences, row_difference, unreadable
from runlink.sql.text import unified_diff, words
from runlink.sql.traces import Schema, TableName

_DIFF_LINES, _DIFF_WIDTH = 20, 300


class Comparison:
    def __init__(self, pair: ProjectPair) -> None:
        self.pair = pair
        self.changes: list[Change] = []
        self.unproven: list[Unproven] = []
        self.uncompiled: list[str] = []
        """Edited models that lack compiled SQL in one version."""
        self.half_incremental: list[str] = []
        """Models that only one version compiled as an incremental run."""
        self._columns = ColumnChanges(pair)
        self._compare()
        self._compare_consumers()
        edited = edited_statements(pair)
        failures = other_failures(pair, self._columns, self.changes)
        for node, difference in (*side_effects(pair, edited), *failures, *weakened_tests(pair)):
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
        for output, use in self._columns.stale_uses[node.unique_id]:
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
            is_hook_target = (node.unique_id, table) in self._hook_targets
            if is_hook_target and table not in model.tables and parent.name.lower() not in branches:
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
        for node in (node for node in head.tables.values() if node.kind == "seed"):
            for difference in seed_differences(self.pair, node):
                self._columns.note(node, difference, self._record(head, node, difference))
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
        self, version: ProjectVersion, node: Node, difference: Difference, edited: Sequence[str] = (), diff: str = ""
    ) -> Change:
        macros = [key.partition(".")[2] for key in edited if key.startswith("macro.")]
        self.changes.append(change(node.unique_id, version.dataset(node), difference, macros, diff))
        return self.changes[-1]

    def _compare_model(self, node: Node, edited: list[str]) -> None:
        head, old, columns = self.pair.head, self.pair.before.get(node.unique_id), self._columns
        is_fed_differently = any(map(columns.of, head.parents(node)))
        is_broken = is_fed_differently and columns.find_stale_names(node, head.traced(node))
        is_rewritten = old is None or not self.pair.is_same_sql(node)
        may_differ = is_rewritten or is_fed_differently
        if old and (may_differ or edited):
            diff = _short_diff(old, node) if is_rewritten else ""
            for difference in list(self._differences(old, node, edited, may_differ)):
                cause = columns.lost_upstream(old, node, difference)
                follows_parent = not is_rewritten and (is_broken or (difference.what == "add" and difference.column))
                if edited or not (cause or follows_parent):  # Otherwise the walk from the parent's change shows it.
                    cause = self._record(head, node, difference, edited, diff)
                columns.note(node, difference, cause)
        if old and may_differ:
            if is_fed_differently and (model := head.traced(node)):
                columns.inherit(model)
            columns.find_own_stale_names(node)
            columns.of(node).is_reordered = _column_names(self.pair.base, old) != _column_names(head, node)
        if may_differ or (old and contract_types(old) != contract_types(node)):
            for difference in model_reactions(self.pair, columns, node):
                self._record(head, node, difference)
        if is_rewritten and not is_broken:
            self.unproven += unproven_columns(self.pair, node)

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

        base, head = self.pair.base, self.pair.head
        was, now = base.traced(old), head.traced(node)

        def fingerprint(version: ProjectVersion, reader: Node) -> Fingerprint:
            def name_of(name: TableName, column: str) -> str:
                table = version.schemas.table(reader, name)
                if version is head:
                    shape = self._columns.shapes[table]
                    changed_star = "".join(["*", *sorted({*shape.added, *shape.lost})])
                    column = changed_star if column == "*" else shape.old_names.get(column, column)
                known = base.schemas.node(table) or version.schemas.node(table)
                return f"{known.unique_id if known else table.name.lower()} {column}"

            def schema_of(name: TableName) -> Schema:
                """What the base reads from a source exists, and so wins over a new alias of that name."""
                table = version.schemas.table(reader, name)
                schema, lost = version.schemas.of(table), self._columns.shapes[table].lost
                read = [it for at, it in was.trace.assumed if was.tables[at] == table] if was else []
                kept = (it for it in read if it.lower() not in lost and not schema.complete)
                return schema._replace(columns=distinct(schema.columns, kept))

            return Fingerprint(version.schemas.sql(reader), version.project.dialect, schema_of, name_of)

        before, after = fingerprint(base, old), fingerprint(head, node)
        unchanged = self._columns.note_types(old, node, before, after)
        columns = [it for it in column_differences(before, after) if it.what != "type" or it.column not in unchanged]
        yield from columns
        altered = {it.column: it for it in columns if it.column and it.what != "add"}
        names = head.templates.row_names(node)
        if keys := {name: it.evidence for name, it in altered.items() if name.lower() in names}:
            detail = f"its rows may differ: its key or an uncompiled branch uses {', '.join(keys)}"
            yield Difference("filter", None, detail, keys)
        names = head.hooks.deciding_columns(node) - names
        if keys := {name: it.evidence for name, it in altered.items() if name.lower() in names and it.what not in LOST}:
            yield Difference("filter", None, f"its rows may differ: a hook filters by {', '.join(keys)}", keys)
        is_half_incremental = len({head.dataset(node) in model.tables for model in (was, now) if model}) > 1
        if is_half_incremental:
            self.half_incremental.append(node.unique_id)
        if (is_edited or not is_half_incremental) and (rows := row_difference(before, after)):
            yield rows


def _short_diff(old: Node, new: Node) -> str:
    lines = ([line[:_DIFF_WIDTH] for line in (node.sql or "").splitlines() if line.strip()] for node in (old, new))
    before, after = map("\n".join, lines)
    return unified_diff(before, after, _DIFF_LINES, context=1)


def _column_names(version: ProjectVersion, node: Node) -> list[str]:
    model = version.traced(node)
    return [column.name.lower() for column in model.trace.columns] if model else []
