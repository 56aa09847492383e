"""The statements that a project runs beside its models' queries, and the tables and columns that they concern."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from runlink.answers.check.changes.variables import in_package
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.names import Dataset
from runlink.dbt.artifacts import Node
from runlink.dbt.project import Project
from runlink.dbt.templating.jinja import NAME, TARGET_SCHEMA, THIS, UNKNOWN, digest, plain
from runlink.dbt.templating.templates import Templates, key_names

if TYPE_CHECKING:
    from runlink.sql.statements import Statement

_LAYOUT = ("partition_by", "partitioned_by", "cluster_by", "clustered_by", "liquid_clustered_by", "sort", "dist")
_PACKAGE_CALL = re.compile(r"\s*\{\{(\w+)\.[^{}]*\}\}\s*")


class HookStatement(NamedTuple):
    statement: Statement
    condition: object
    """1 for a statement that always runs once."""
    node: Node
    place: str
    """`pre-hook`, `post-hook`, `on-run-start`, `on-run-end`, `sql_header` or `query`."""
    package: str | None

    @property
    def identity(self) -> tuple[str, str]:
        return digest(self.statement.text), str(self.condition)

    @property
    def is_open(self) -> bool:
        """Whether only a run could name all that it acts on."""
        return any(UNKNOWN in name for name in self.statement.names) or self.statement.verb == "unknown"


class HookEdge(NamedTuple):
    """A hook changes one table according to another."""

    source: Dataset
    target: Dataset
    hook: str
    """The unique ID of the model or the operation."""
    columns: frozenset[str]

    @property
    def lineage(self) -> ColumnLineage:
        """Whatever a statement reads may decide any of the rows that it changes."""
        return ColumnLineage({}, [ColumnInput(self.source, name) for name in sorted(self.columns)])


class Hooks:
    def __init__(self, project: Project, templates: Templates, variables: dict[str, Any]) -> None:
        self._project, self._variables = project, variables
        self._tables = [node for node in project.nodes.values() if node.is_table]
        self._read = cache(self._statements)  # Thousands of models may share one hook.
        self.by_node = {
            key: [
                HookStatement(statement, condition, node, place, self._package(node, texts[""]))
                for place, texts in templates.hooks(node)
                for statement, condition in self._read(node.package_name, place != "query", *texts.items())
            ]
            for key, node in project.nodes.items()
            if node.is_table or node.kind == "operation"
        }

    def __iter__(self) -> Iterator[HookStatement]:
        return (it for statements in self.by_node.values() for it in statements)

    def _statements(
        self, package: str | None, is_sent: bool, *texts: tuple[str, str]
    ) -> list[tuple[Statement, object]]:
        # Imported here so that a project without hooks loads neither Jinja nor sqlglot.
        from runlink.dbt.templating.rendering import UnreadableHookError, render
        from runlink.sql.statements import read_statements, unknown_statement

        known: dict[str, Statement] = {}
        variables = in_package(self._variables, package)

        @cache
        def split(sql: str) -> list[str]:
            statements = read_statements(sql, self._project.dialect)
            known.update((it.text, it) for it in statements)
            return [it.text for it in statements]

        try:
            sent = render(dict(texts), variables, split, is_sent=is_sent)
        except UnreadableHookError:
            code = "\n".join(plain(text) for _, text in sorted(texts))
            used = {name: variables[name] for name in sorted(variables) if f'var("{name}"' in code}
            return [(unknown_statement(f"{code} {used or ''}"), 1)]
        # What a hook's queries fetch may end up in any of its statements.
        queries = [it for it in known.values() if it.verb == "other" and it.reads]
        found = [(known[text], condition) for text, condition in sent.items()]
        for query in queries:
            found = [
                (it._replace(reads=it.reads | query.reads, columns=it.columns | query.columns), n) for it, n in found
            ]
        return found

    def _package(self, node: Node, text: str) -> str | None:
        call = _PACKAGE_CALL.fullmatch(plain(text))
        return call[1] if call else node.package_name

    @cached_property
    def _by_name(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self._tables:
            for name in table_names(node):
                found.setdefault(name, []).append(node)
        return found

    def named(self, names: Iterable[str], by: HookStatement) -> list[Node]:
        """The words of a package's unreadable macros are not taken for the project's tables."""
        own = [self._project.nodes.get(by.node.unique_id, by.node)]
        nodes = [it for name in sorted(names) for it in (own if name == THIS else self._by_name.get(name, []))]
        package = self._own_package(by) if by.statement.verb == "unknown" else None
        return [it for it in nodes if it.is_table and package in (None, it.package_name)]

    def _own_package(self, by: HookStatement) -> str | None:
        """A package with tables of its own is taken to look after those."""
        is_own = by.package != self._project.name and any(it.package_name == by.package for it in self._tables)
        return by.package if is_own else None

    def acted_on(self, by: HookStatement, *, is_revoked: bool) -> list[Node]:
        """In a model's hook, a table that only a run could name is mostly the model itself, so it is not guessed."""
        statement = by.statement
        is_anywhere = by.is_open and not by.node.is_table and statement.verb != "fill"
        if is_anywhere or statement.target == "all":
            package = self._own_package(by)
            return [it for it in self._tables if it.kind != "source" and package in (None, it.package_name)]
        if statement.target == "function":
            calls = [re.compile(rf"\b{re.escape(name)}[\"`]?\s*\(", re.IGNORECASE) for name in statement.names]
            return [it for it in self._tables if any(call.search(it.code or "") for call in calls)]
        if statement.target == "schema":
            return [it for name in statement.names if UNKNOWN not in name for it in self._in_schema(name, is_revoked)]
        return self.named(statement.names, by)

    def _in_schema(self, name: str, may_be_renamed: bool) -> list[Node]:
        """The tables may have CI's names, so a schema that holds none of them may be production's default one."""
        custom = [(node, str(node.setting("schema") or "").lower()) for node in self._tables]
        found = [
            it for it, own in custom if name == (it.schema or "").lower() or (own and f"_{name}".endswith(f"_{own}"))
        ]
        if name == TARGET_SCHEMA or (may_be_renamed and not found and TARGET_SCHEMA not in name):
            return [node for node, own in custom if node.kind != "source" and not own]
        return found

    def edges(self) -> list[HookEdge]:
        found: dict[tuple[Dataset, Dataset, str], set[str]] = {}
        for it in self:
            if it.statement.changes_data and it.statement.target == "table":
                written = it.statement.names | ({THIS} if it.is_open else set())
                for ends in product(self.named(it.statement.reads, it), self.named(written, it)):
                    source, target = map(self._project.dataset, ends)
                    if source != target:
                        found.setdefault((source, target, it.node.unique_id), set()).update(it.statement.columns)
        return [HookEdge(*ends, frozenset(columns)) for ends, columns in sorted(found.items())]

    def needed_columns(self, node: Node, table: Node) -> set[str]:
        """Names that may be columns of the node's own table or of a parent, without which its build fails."""
        found = _layout_columns(node) | key_names(node) if table is node else set()
        for it in self.by_node.get(node.unique_id, ()):
            if table in self.named(it.statement.names | it.statement.reads, it):
                found |= it.statement.columns
        return found

    def deciding_columns(self, node: Node) -> set[str]:
        """Those of them by which the node's hooks change its own rows."""
        writes = (it for it in self.by_node.get(node.unique_id, ()) if it.statement.changes_data)
        own = (it for it in writes if it.is_open or node in self.named(it.statement.names, it))
        return {name for it in own for name in it.statement.columns}


def table_names(node: Node) -> set[str]:
    """The name that `ref` takes, and the table's own."""
    return {node.name.lower(), (node.identifier or node.alias or node.name).lower()}


def _layout_columns(node: Node) -> set[str]:
    if node.setting("materialized") == "view":
        return set()
    indexes = node.setting("indexes")
    values = [*map(node.setting, _LAYOUT), *(indexes if isinstance(indexes, list) else ())]
    columns = (it.get("columns") or it.get("field") if isinstance(it, dict) else it for it in values)
    return set(NAME.findall(" ".join(map(str, filter(None, columns))).lower()))
