"""The two versions of a project, with the head moved onto the base's target so that they can be compared."""

import re
from collections.abc import Container, Iterable, Iterator
from datetime import timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from runlink.answers.check.changes.hooks import Hooks
from runlink.answers.check.changes.variables import Variables
from runlink.core.errors import RunlinkError
from runlink.core.figures import Figures, load_figures
from runlink.core.names import Dataset
from runlink.core.reach import parents_first
from runlink.dbt.artifacts import Node, read_results
from runlink.dbt.column_lineage import TracedModel, is_traceable, trace_model
from runlink.dbt.column_schemas import Schemas
from runlink.dbt.masking.rendered_values import mask_alike
from runlink.dbt.origin import recorded_origin
from runlink.dbt.project import Columns, Project, load_project, name_key, target_folder
from runlink.dbt.templating.branches import branch_edit, live_branches
from runlink.dbt.templating.jinja import changed_keys
from runlink.dbt.templating.templates import Templates, raw_code
from runlink.dbt.variables import outside_variables
from runlink.sql.cache import TraceCache
from runlink.sql.text import words
from runlink.sql.traces import IDENTITY

_DOTTED_NAME = re.compile(r"""\b(?:from|join)\s+(?:[\w"`-]+\.)?["`]?(\w+)["`]?\.["`]?(\w+)""", re.IGNORECASE)
_PLACE = ("database", "schema", "alias", "identifier", "relation_name")
_BUILDING_COMMANDS = ("build", "run", "snapshot", "retry")


class Renaming(NamedTuple):
    cause: str
    evidence: object
    depends_on_target: bool
    """It may then move a table in production, and not under the target that was compiled."""


class ProjectVersion:
    """One version. Its models are traced only when they are asked for."""

    def __init__(self, folder: Path, namespace: str, cache: TraceCache) -> None:
        self.folder = target_folder(folder)
        self._cache = cache
        self._traced: dict[str, TracedModel | None] = {}
        self.project = load_project(self.folder, namespace)
        self.templates = Templates(self.project)
        self.tables = {key: node for key, node in self.project.nodes.items() if node.is_table}
        self.known: dict[str, Columns] = {}
        self.variables: dict[str, Any] = {}

    @cached_property
    def figures(self) -> dict[str, Figures]:
        return load_figures(self.folder, self.project.manifest.metadata.invocation_id)

    @cached_property
    def statuses(self) -> dict[str, str | None]:
        """By unique ID, if a build wrote the manifest. `dbt compile` reports success for what it never ran."""
        path = self.folder / "run_results.json"
        ran = read_results(path) if path.is_file() else None
        if ran is None or ran.metadata.invocation_id != self.project.manifest.metadata.invocation_id:
            return {}
        is_build = (ran.args or {}).get("which") in _BUILDING_COMMANDS
        return {it.unique_id: it.status for it in ran.results if is_build or it.status == "error"}

    def was_built(self, node: Node) -> bool:
        return self.statuses.get(node.unique_id) == "success"

    @cached_property
    def hooks(self) -> Hooks:
        return Hooks(self.project, self.templates, self.variables)

    @cached_property
    def schemas(self) -> Schemas:
        return Schemas(self.project, self.known)

    @cached_property
    def _by_short_name(self) -> dict[tuple[str, ...], Node]:
        return {name_key(self.project.parts(node)[-2:]): node for node in self.tables.values()}

    def parents(self, node: Node) -> list[Node]:
        """With those of the project's tables that the node names without `ref`."""
        found = {parent.unique_id: parent for parent in self.project.parents(node)}
        for schema, table in _DOTTED_NAME.findall(raw_code(node)):
            if (parent := self._by_short_name.get((schema.lower(), table.lower()))) and parent is not node:
                found[parent.unique_id] = parent
        return list(found.values())

    def parents_first(self, nodes: Iterable[Node], done: Container[str] = ()) -> Iterator[Node]:
        """These nodes and their ancestors. dbt's own order is blind to tables that are named without `ref`."""
        known = self.project.nodes

        def parents(key: str) -> list[str]:
            return [] if key in done else [parent.unique_id for parent in self.parents(known[key])]

        return (known[key] for key in parents_first((node.unique_id for node in nodes), parents) if key not in done)

    def traced(self, node: Node) -> TracedModel | None:
        """None for a node with no compiled code."""
        for ready in self.parents_first([node], self._traced):
            model = trace_model(ready, self.schemas, self._cache) if is_traceable(ready) else None
            self._traced[ready.unique_id] = model
        return self._traced[node.unique_id]

    def copied_type(self, node: Node, name: str) -> str | None:
        """The type in catalog.json of the source's column that this one only copies."""
        for _ in self.tables:  # Models that name each other without `ref` can make a cycle.
            if (model := self.traced(node)) is None:
                break
            inputs = [use for it in model.trace.columns if it.name.lower() == name for use in it.inputs]
            parent = self.schemas.node(model.tables[inputs[0][0]]) if [it[2] for it in inputs] == [IDENTITY] else None
            if parent is None:
                return None
            node, name = parent, inputs[0][1].lower()
        return next((kind for it, kind in self.schemas.listed(node).items() if it.lower() == name), None)

    def dataset(self, node: Node) -> Dataset:
        return self.project.dataset(node)


class ProjectPair:
    def __init__(self, base: Path, head: Path, namespace: str | None, cache: TraceCache) -> None:
        self.base, self.head = ProjectVersion(base, "", cache), ProjectVersion(head, "", cache)
        if self.base.project.name != self.head.project.name and not self.base.tables.keys() & self.head.tables.keys():
            names = f"{self.base.project.name!r} and {self.head.project.name!r}"
            raise RunlinkError(f"{base} and {head} hold different dbt projects, {names}. Give two versions of one.")
        recorded = recorded_origin(self.base.project.manifest.metadata.env)
        self.namespace = namespace or (recorded.namespace if recorded else None)
        self.base.project.namespace = self.head.project.namespace = self.namespace or f"dbt://{self.base.project.name}"
        self.before = self._pair()
        """The base's node for each unique ID of the head that has one."""
        self.original = {key: msgspec.structs.replace(self.head.tables[key]) for key in self.before}
        """The head's nodes as they were before they were moved."""
        self.variables = Variables(self.base.folder, self.head.folder)
        self.base.variables, self.head.variables = self.variables.values
        self.renaming = lru_cache(self._renaming)
        self._move_head()
        pairs = [(old, self.head.tables[key]) for key, old in self.before.items()]
        given = outside_variables(self.base.folder) | outside_variables(self.head.folder)
        mask_alike([self.base.project, self.head.project], pairs, given)
        # A catalog describes the warehouse and not the change, so both versions get the same one.
        listed = self.base.project.columns | self.head.project.columns
        for version in (self.base, self.head):
            version.known = {key: columns for key, columns in listed.items() if key.startswith(("source.", "seed."))}

    def _renaming(self, package: str | None) -> list[tuple[str, Renaming]]:
        """The parts of a table's name whose macro, such as `generate_schema_name`, or its variables changed."""
        found = []
        for part in ("database", "schema", "alias"):
            old, new = (version.templates.naming(part, package) for version in (self.base, self.head))
            if edited := changed_keys(old, new):
                code = [[words(version.get(key, "")) for key in edited] for version in (old, new)]
                found.append((part, Renaming(f"generate_{part}_name", code, bool(branch_edit(old, new)))))
            # dbt gives these macros the variables of the package that defines them.
            owner = package if any(key.startswith(f"macro.{package}.") for key in new) else self.head.project.name
            if values := self.variables.changed(owner, old.values(), new.values()):
                in_a_branch = self.variables.changed(owner, live_branches(old), live_branches(new))
                cause = f"the variable {', '.join(values)} in generate_{part}_name"
                found.append((part, Renaming(cause, values, bool(in_a_branch))))
        return found

    def _pair(self) -> dict[str, Node]:
        """By unique ID, or else by table: a model can get a new name, package or version and keep its table."""

        def table(project: Project, node: Node) -> tuple[object, ...]:
            return node.kind == "source" and node.schema, node.setting("schema"), project.parts(node)[-1].lower()

        base, head = self.base, self.head
        gone = {table(base.project, node): node for key, node in base.tables.items() if key not in head.tables}
        pairs = {key: base.tables.get(key) or gone.pop(table(head.project, n), None) for key, n in head.tables.items()}
        return {key: node for key, node in pairs.items() if node}

    def _move_head(self) -> None:
        for key, old in self.before.items():
            for field in _PLACE:
                setattr(self.head.tables[key], field, getattr(old, field))
        for version in (self.base, self.head):
            invocation = version.project.manifest.metadata.invocation_id
            for node in (node for node in version.tables.values() if node.sql):
                sql = self._moved_sql(node) if version is self.head else node.sql or ""
                node.compiled_code = sql.replace(invocation, "invocation") if invocation else sql
        for key, old in self.before.items():
            node = self.head.tables[key]
            if old.sql and node.sql and old.sql != node.sql and self.head.templates.reads_the_clock(node):
                old.compiled_code = _without_today(old.sql, self.base.project)
                node.compiled_code = _without_today(node.sql, self.head.project)

    def _moved_sql(self, node: Node) -> str:
        """With the base's names for its tables, and for the functions in its own schema."""
        sql = node.sql or ""
        tables = (table for table in (node, *self.head.project.parents(node)) if table.unique_id in self.original)
        moves = {self.original[table.unique_id].relation_name: table.relation_name for table in tables}
        for name, moved in moves.items():
            if name and moved and name != moved:
                first, *others = sql.split(name)
                # An unquoted name can be the start of a longer one.
                sql = first + "".join((name if re.match(r"\w", rest) else moved) + rest for rest in others)
        schema = self.original.get(node.unique_id, node).schema
        if schema and schema != node.schema and schema in sql:
            sql = re.sub(rf'\b{re.escape(schema)}(?=["`]?\.[\w"`]+\()', lambda _: node.schema or "", sql)
        return sql

    def is_same_sql(self, node: Node) -> bool:
        """Whether a head node compiled to the same text as before, but for the name of its schema or database."""
        old, original = self.before[node.unique_id], self.original[node.unique_id]
        was, now = old.sql or "", node.sql or ""
        for before, after in ((old.schema, original.schema), (old.database, original.database)):
            if was != now and before and after and before != after and after in now:
                either = re.compile(rf"\b(?:{re.escape(before)}|{re.escape(after)})\b")
                was, now = either.sub("", was), either.sub("", now)
        return was == now


def _without_today(sql: str, project: Project) -> str:
    """Blank out the moment of compiling, in whichever time zone it was written."""
    at = project.manifest.metadata.generated_at
    days = "|".join(f"{at + timedelta(days=shift):%Y-%m-%d}" for shift in (-1, 0, 1))
    return re.sub(rf"(?:{days})(?:[ T]\d[\d:.+-]*)?", "2000-01-01", sql)
