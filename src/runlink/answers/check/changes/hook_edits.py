"""Edits to hooks, as changes to their own model and to the other tables that they act on."""

from collections.abc import Iterable, Iterator

from runlink.answers.check.changes.hooks import Hooks, HookStatement, table_names
from runlink.answers.check.changes.projects import ProjectPair
from runlink.dbt.artifacts import Node
from runlink.dbt.templating.jinja import THIS
from runlink.dbt.templating.templates import HOOKS
from runlink.sql.comparison import Difference, shortened
from runlink.sql.text import words

# What it means for a table that a statement with this verb is added, and that one is removed.
_WHAT = {"grant": ("grant", "revoke"), "revoke": ("revoke", "grant")}
_DETAILS = {"grant": "may give access to it", "revoke": "may take away access to it", "hook": "may change its data"}


def own_hook_differences(pair: ProjectPair, old: Node, new: Node) -> Iterator[Difference]:
    """Upkeep is no change, and plain grants on the model are compared by privilege and role."""
    for place in HOOKS:
        was, before = _work_and_grants(pair.base.hooks, old, place)
        now, after = _work_and_grants(pair.head.hooks, new, place)
        evidence = [[it.identity for it in work] for work in (was, now)]
        if evidence[0] != evidence[1]:
            removed = [it for it in was if it.identity not in evidence[1]]
            added = [it for it in now if it.identity not in evidence[0]]
            said = {word for it in (*removed, *added) for word in words(it.statement.text)}
            what = "revoke" if said & {"grant", "revoke"} else "hook"
            yield Difference(what, None, f"the {place} changed", (place, evidence), None, _sql(removed), _sql(added))
        elif lost := sorted(before - after):
            yield Difference("revoke", None, f"the {place} no longer grants {', '.join(lost)}", (place, lost))
        elif given := sorted(after - before):
            yield Difference("grant", None, f"the {place} grants {', '.join(given)}", (place, given))


def _work_and_grants(hooks: Hooks, node: Node, place: str) -> tuple[list[HookStatement], set[str]]:
    statements = [it for it in hooks.by_node[node.unique_id] if it.place == place]
    # Beside a revoke, the order decides what is left.
    has_revoke = any(it.statement.verb == "revoke" for it in statements)
    work, grants = [], set[str]()
    for it in statements:
        verb, names = it.statement.verb, it.statement.names
        is_log = verb == "fill" and not it.is_open and names.isdisjoint({THIS, *table_names(node)})
        if verb == "grant" and names == {THIS} and it.condition == 1 and not has_revoke:
            grants |= it.statement.grants
        elif verb != "upkeep" and not is_log:
            work.append(it)
    return work, grants


def edited_statements(pair: ProjectPair) -> list[tuple[HookStatement, bool]]:
    """Those that only one version has, and whether that is the head. Their order does not count."""
    before, after = ({(_occasion(it), *it.identity): it for it in version.hooks} for version in (pair.base, pair.head))
    return [((before | after)[key], key in after) for key in sorted(before.keys() ^ after.keys())]


def _occasion(it: HookStatement) -> str:
    """A statement that two models share runs twice, which matters for data and not for access."""
    if not it.node.is_table:
        return it.place
    return "build" if it.statement.verb in _WHAT else it.node.unique_id


def side_effects(pair: ProjectPair, edited: list[tuple[HookStatement, bool]]) -> Iterator[tuple[Node, Difference]]:
    """With the head's tables that the base has too."""
    found: dict[tuple[str, str, str], list[tuple[HookStatement, bool]]] = {}
    for it, is_added in edited:
        if it.statement.changes_data or it.statement.verb in _WHAT:
            what = _WHAT.get(it.statement.verb, ("hook", "hook"))[not is_added]
            place = f"a hook of {it.node.name}" if it.node.is_table else "an on-run-start or on-run-end hook"
            for key in {node.unique_id for node in pair.head.hooks.acted_on(it, is_revoked=what == "revoke")}:
                if key in pair.before and (key != it.node.unique_id or it.place == "query"):
                    found.setdefault((key, what, place), []).append((it, is_added))
    for (key, what, place), edits in sorted(found.items(), key=lambda item: item[0]):
        why = "cannot be read, so it " if any(it.statement.verb == "unknown" for it, _ in edits) else ""
        before, after = (_sql(it for it, is_added in edits if is_added == wanted) for wanted in (False, True))
        evidence = [(_occasion(it), it.identity, is_added) for it, is_added in edits]
        detail = f"{place} changed, and {why}{_DETAILS[what]}"
        yield pair.head.tables[key], Difference(what, None, detail, evidence, None, before, after)


def _sql(statements: Iterable[HookStatement]) -> str:
    return shortened("; ".join(it.statement.text for it in statements))
