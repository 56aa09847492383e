"""Edits to hooks, as changes to the tables that their statements act on.

The hooks are `on-run-start` and `on-run-end`, and those of a model where they name another table.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from runlink.dbt.artifacts import Node
from runlink.dbt.changes.actions import TARGET_SCHEMA, UNKNOWN, Action, read_actions
from runlink.dbt.changes.jinja import NAME, TAG, by_name, called_as, digest, plain, with_definitions, words
from runlink.dbt.changes.model import Difference
from runlink.dbt.changes.sides import Side, Sides

# What it means for a table that a statement with this verb comes, and that one goes.
_WHAT = {"grant": ("grant", "revoke"), "revoke": ("revoke", "grant"), "write": ("hook",) * 2, "fill": ("hook",) * 2}
_DETAILS = {"grant": "may give access to it", "revoke": "may take away access to it", "hook": "may change its data"}
_STEERS = re.compile(r"\{%(?:set|macro) |\.(?:append|extend|update)\(|\breturn\(")


class _Step(NamedTuple):
    action: Action
    hook: Node
    package: str
    """The one whose hook or macro holds the statement."""
    steering: str
    """The calls that lead to the statement, and what is assigned on the way."""

    @property
    def place(self) -> str:
        return f"a hook of {self.hook.name}" if self.hook.is_table else "an on-run-start or on-run-end hook"


def side_effect_differences(sides: Sides) -> Iterator[tuple[Node, Difference]]:
    """With the head's tables. The order of the hooks does not count."""
    before, after = _steps(sides.base), _steps(sides.head)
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


def _steps(side: Side) -> dict[tuple[str, ...], _Step]:
    @cache  # Thousands of models may share one hook.
    def actions_in(*texts: tuple[str, str]) -> list[tuple[str, Action, str]]:
        return list(_steered_actions(dict(texts)))

    found = {}
    for hook in (node for node in side.project.nodes.values() if node.kind == "operation" or node.is_table):
        for texts in side.templates.hooks(hook):
            for key, action, steering in actions_in(*texts.items()):
                identity = _occasion(hook, action), action.verb, *action.names, digest(action.code), digest(steering)
                found[identity] = _Step(action, hook, (key or hook.unique_id).split(".")[1], steering)
    return found


def _occasion(hook: Node, action: Action) -> str:
    """A statement that two occasions share runs twice, which matters for data and not for access."""
    if hook.is_table:
        return "build" if action.verb in ("grant", "revoke") else hook.unique_id
    return "start" if "on-run-start" in hook.unique_id else "end"


def _steered_actions(texts: dict[str, str]) -> Iterator[tuple[str, Action, str]]:
    """Each action of a hook, with the key of its template and the Jinja that steers it."""
    read = {key: read_actions(text) for key, text in sorted(texts.items())}
    calls: dict[str, list[tuple[str, str]]] = {}
    for key, (_, tags) in read.items():
        for tag in tags:
            for name in set(NAME.findall(tag)):
                calls.setdefault(name, []).append((key, tag))
    for key in (key for key, (actions, _) in read.items() if actions):
        callers = [key]
        steering: list[str] = []
        for callee in callers:
            steering += filter(_STEERS.search, read[callee][1])
            for caller, tag in (call for name in sorted(called_as(callee)) for call in calls.get(name, ())):
                steering += [tag] if caller != callee else []
                callers += [caller] if caller not in callers else []
        helpers = by_name({other: plain(text) for other, text in texts.items() if other not in callers})
        shared = with_definitions(" ".join(steering), helpers)
        for action in read[key][0]:
            yield key, action._replace(code=with_definitions(action.code, helpers)), shared


class _Tables:
    """The head's tables that the base has too."""

    def __init__(self, sides: Sides) -> None:
        self._sides = sides
        self._all = [sides.head.tables[key] for key in sides.before]
        self._built = [node for node in self._all if node.kind != "source"]
        self._by_name: dict[str, list[Node]] = {}
        for node in self._all:
            for name in {node.name.lower(), (node.identifier or node.alias or node.name).lower()}:
                self._by_name.setdefault(name, []).append(node)

    def acted_on(self, step: _Step, what: str) -> list[str]:
        action = step.action
        if step.hook.is_table and any(UNKNOWN in name for name in action.names):  # Mostly `this`.
            return []
        names = {name for name in action.names if UNKNOWN not in name}
        is_open = any(UNKNOWN in name for name in action.names)
        if action.kind == "function":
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


def _filled_in(step: _Step) -> set[str]:
    """The names that Jinja may put into a statement: those that dbt compiled there, and those in the hook's strings."""
    compiled, _ = read_actions(step.hook.code or "")
    jinja = words(" ".join(TAG.findall(f"{step.action.code} {step.steering}")))
    strings = " ".join(word for word in jinja if word.startswith('"'))
    names = {name for action in compiled if action.verb == step.action.verb for name in action.names}
    return names | set(NAME.findall(strings.lower()))
