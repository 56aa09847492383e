"""Edits to hooks, as changes to the tables that their statements act on.

The hooks are `on-run-start` and `on-run-end`, and those of a model where they name another table.
"""

import re
from collections.abc import Iterable, Iterator

from runlink.answers.check.changes.actions import TARGET_SCHEMA, UNKNOWN, read_actions
from runlink.answers.check.changes.sides import Sides
from runlink.answers.check.changes.steps import Step, Steps
from runlink.dbt.artifacts import Node
from runlink.dbt.templating.jinja import NAME, TAG
from runlink.sql.comparison import Difference
from runlink.sql.text import words

# What it means for a table that a statement with this verb comes, and that one goes.
_WHAT = {"grant": ("grant", "revoke"), "revoke": ("revoke", "grant"), "write": ("hook",) * 2, "fill": ("hook",) * 2}
_DETAILS = {"grant": "may give access to it", "revoke": "may take away access to it", "hook": "may change its data"}


def side_effect_differences(sides: Sides, before: Steps, after: Steps) -> Iterator[tuple[Node, Difference]]:
    """With the head's tables. The order of the hooks does not count."""
    found: dict[tuple[str, str, str], list[object]] = {}
    tables = _Tables(sides)
    for key, step in sorted((before | after).items()):
        texts = step.action.code, step.steering
        values = sides.variables.changed(step.hook.package_name, texts, texts)
        comes, goes = _WHAT[step.action.verb]
        if key in before and key in after:
            whats = [comes if comes == goes else "revoke"] if values else []
        else:
            whats = [comes if key in after else goes]
        for what in whats:
            versions = (side[key] for side in (before, after) if key in side)
            for table in dict.fromkeys(table for it in versions for table in tables.acted_on(it, what)):
                found.setdefault((table, what, step.place), []).append((key, key in after, values))
    for (table, what, place), evidence in found.items():
        yield sides.head.tables[table], Difference(what, None, f"{place} changed, and {_DETAILS[what]}", evidence)


def unnamed_writers(before: Steps, after: Steps) -> list[str]:
    """The models with a new or edited statement that changes a table whose name only a run could tell."""
    new = (step for key, step in after.items() if key not in before and step.hook.is_table)
    writes = (step for step in new if step.action.changes_data)
    return sorted({step.hook.unique_id for step in writes if any(it.is_open for it in step.spelled_out())})


def table_names(node: Node) -> set[str]:
    """The name that `ref` takes, and the table's own."""
    return {node.name.lower(), (node.identifier or node.alias or node.name).lower()}


def tables_by_name(tables: Iterable[Node]) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for node in tables:
        for name in table_names(node):
            found.setdefault(name, []).append(node)
    return found


class _Tables:
    """The head's tables that the base has too."""

    def __init__(self, sides: Sides) -> None:
        self._sides = sides
        self._all = [sides.head.tables[key] for key in sides.before]
        self._built = [node for node in self._all if node.kind != "source"]
        self._by_name = tables_by_name(self._all)

    def acted_on(self, step: Step, what: str) -> list[str]:
        action, is_open = step.action, step.action.is_open
        names = {name for name in action.names if UNKNOWN not in name}
        if step.hook.is_table and is_open:  # Mostly the model itself, so a guess would be wrong.
            spelled = (name for it in step.spelled_out() if it.kind == "table" for name in it.names)
            found = [node for name in spelled for node in self._by_name.get(name, ())]
        elif action.kind == "function":
            found = [node for name in names for node in self._calling(name)]
        elif action.kind == "all" or (action.kind == "schema" and is_open):
            found = self._within_reach(step.package)
        elif action.kind == "schema":
            found = [node for name in names for node in _in_schema(self._all, name, may_be_renamed=what == "revoke")]
        else:
            names |= _filled_in(step) if is_open else set()
            found = [node for name in names for node in self._by_name.get(name, ())]
            if is_open and not found and action.verb != "fill" and "{%for " in action.code + step.steering:
                found = self._within_reach(step.package)
        return sorted(node.unique_id for node in found if node.unique_id != step.hook.unique_id)

    def _calling(self, function: str) -> list[Node]:
        """In the base, since a call that the head adds is a change of its own."""
        call = re.compile(rf"\b{re.escape(function)}[\"`]?\s*\(", re.IGNORECASE)
        return [node for node in self._built if call.search(self._sides.before[node.unique_id].code or "")]

    def _within_reach(self, package: str) -> list[Node]:
        """A package with tables of its own looks after those."""
        own = [node for node in self._built if node.package_name == package != self._sides.head.project.name]
        return own or self._built


def _in_schema(tables: list[Node], name: str, may_be_renamed: bool) -> list[Node]:
    """The base may have CI's names, so a schema that none of its tables is in may be production's for the target's."""
    custom = {node.unique_id: str(node.setting("schema") or "").lower() for node in tables}
    found = [
        node
        for node in tables
        if name == (node.schema or "").lower()
        or (custom[node.unique_id] and f"_{name}".endswith(f"_{custom[node.unique_id]}"))
    ]
    if name == TARGET_SCHEMA or (may_be_renamed and not found and TARGET_SCHEMA not in name):
        return [node for node in tables if node.kind != "source" and not custom[node.unique_id]]
    return found


def _filled_in(step: Step) -> set[str]:
    """The names that Jinja may put into a statement: those that dbt compiled there, and those in the hook's strings."""
    compiled, _ = read_actions(step.hook.code or "")
    jinja = words(" ".join(TAG.findall(f"{step.action.code} {step.steering}")))
    strings = " ".join(word for word in jinja if word.startswith('"'))
    names = {name for action in compiled if action.verb == step.action.verb for name in action.names}
    return names | set(NAME.findall(strings.lower()))
