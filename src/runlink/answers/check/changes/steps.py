"""The statements that a project runs beside its models' queries, with what leads to each."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from runlink.answers.check.changes.actions import Action, read_actions
from runlink.answers.check.changes.sides import Side
from runlink.dbt.artifacts import Node
from runlink.dbt.templating.jinja import NAME, by_name, called_as, digest, plain, with_definitions

_FILLS = re.compile(r'\{\{(?!this\}\})|"[~+]')
_QUERY = re.compile(r"(?:^|;)\s*((?:select|with)\b[^;]*)", re.IGNORECASE)
_STEERS = re.compile(r"\{%(?:set|macro) |\.(?:append|extend|update)\(|\breturn\(")


class Step(NamedTuple):
    action: Action
    hook: Node
    side: Side
    package: str
    """The one whose hook or macro holds the statement."""
    steering: str
    """The calls that lead to the statement, and what is assigned on the way."""
    texts: tuple[tuple[str, str], ...]
    """The hook's templates, by key."""

    @property
    def place(self) -> str:
        return f"a hook of {self.hook.name}" if self.hook.is_table else "an on-run-start or on-run-end hook"

    def spelled_out(self) -> list[Action]:
        """Where Jinja fills in the statement, with those of its kind that the whole hook renders to."""
        action = self.action
        if action.kind != "table" or not (action.is_open or _FILLS.search(action.code)):
            return [action]
        rendered = _actions_in(self.side.rendered(self.hook.package_name, *self.texts))
        alike = [it for it in rendered if (it.verb, it.kind) == (action.verb, "table")]
        return alike if alike and action.is_open else [action, *alike]


Steps = dict[tuple[str, ...], Step]
"""By what makes a statement the same one in two versions."""


def read_steps(side: Side) -> Steps:
    @cache  # Thousands of models may share one hook.
    def actions_in(*texts: tuple[str, str]) -> list[tuple[str, Action, str]]:
        return list(_steered_actions(dict(texts)))

    found = {}
    for hook in (node for node in side.project.nodes.values() if node.kind == "operation" or node.is_table):
        for texts in side.templates.statements(hook):
            for key, action, steering in actions_in(*texts.items()):
                identity = _occasion(hook, action), action.verb, *action.names, digest(action.code), digest(steering)
                package = (key or hook.unique_id).split(".")[1]
                found[identity] = Step(action, hook, side, package, steering, tuple(texts.items()))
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


@lru_cache(maxsize=1024)
def _actions_in(sql: str) -> list[Action]:
    """What a hook's queries fetch may end up in any of its statements, so each reads what they read."""
    queries = " ".join(_QUERY.findall(sql))
    return [action._replace(code=f"{action.code} {queries}") for action in read_actions(sql)[0]]
