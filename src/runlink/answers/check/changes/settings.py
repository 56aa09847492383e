"""Changes outside a node's SQL: where its table is, how it is written, and who may read it."""

import re
from collections.abc import Iterator
from typing import Any

from runlink.answers.check.changes.sides import Side, Sides, Written
from runlink.answers.check.changes.upkeep import grants_if_only_upkeep_changed
from runlink.dbt.artifacts import Node
from runlink.dbt.templating.branches import DIFFERS_FROM_CI, live_branches
from runlink.dbt.templating.jinja import changed_keys, digest, is_same
from runlink.dbt.templating.templates import HOOKS, hook_code, raw_code
from runlink.sql.comparison import Difference
from runlink.sql.text import words

_LOCATION = ("database", "schema", "alias", "target_database", "target_schema")
_MEANING = (
    *("unique_key", "incremental_strategy", "incremental_predicates", "merge_update_columns", "merge_exclude_columns"),
    *("event_time", "batch_size", "lookback", "begin", "sql_header", "delimiter"),
    *("strategy", "check_cols", "updated_at", "hard_deletes", "invalidate_hard_deletes", "dbt_valid_to_current"),
    "snapshot_meta_column_names",
)
_OVERWRITTEN = ("partition_by", "partitioned_by", "partitions")
_ENVIRONMENT = re.compile(r"\btarget\b|\benv_var\b")


def setting_differences(sides: Sides, node: Node) -> Iterator[Difference]:
    """For a node of the head that the base has too."""
    old, new = sides.before[node.unique_id], sides.original[node.unique_id]
    if node.kind == "source":
        yield from _source(sides, old, new)
        return
    if node.kind == "seed" and old.digest != new.digest:
        yield Difference("data", None, "the seed file changed", (old.digest, new.digest))
    if old.config != new.config:
        yield from _config(sides, old, new)
    for part, edit in sides.renaming(new.package_name):
        if edit.depends_on_target or getattr(old, part) != getattr(new, part):
            yield Difference("rename", None, f"the table may move: {edit.cause} changed", edit.evidence)
    yield from _materialization(sides, old, new)
    yield from _hooks(sides, old, new)
    if sides.variables.differ:
        yield from _variables(sides, old, new)
    yield from _declared_types(old, new)
    before, after = _functions(sides.base, old), _functions(sides.head, node)
    if changed := sorted(key for key in before.keys() & after.keys() if before[key] != after[key]):
        yield Difference("function", None, f"it calls {', '.join(changed)}, which changed", (before, after))


def _is_edited(sides: Sides, old: Node, new: Node, key: str) -> bool:
    """A value that differs only by the target, or by the defaults of two versions of dbt, was not edited."""
    if (old.setting(key) or None) == (new.setting(key) or None):
        return False
    before, after = _written(sides.base, old).unrendered_config, _written(sides.head, new).unrendered_config
    if before is None or after is None or before.get(key) != after.get(key):
        return True
    if key in before:
        return not _ENVIRONMENT.search(str(before[key]))
    return len({side.project.manifest.metadata.dbt_version for side in (sides.base, sides.head)}) == 1


def _written(side: Side, node: Node) -> Written:
    return side.written.get(node.unique_id) or Written()


def _config(sides: Sides, old: Node, new: Node) -> Iterator[Difference]:
    def values(keys: list[str]) -> dict[str, Any]:
        return {key: (old.setting(key), new.setting(key)) for key in keys}

    # A model whose file is renamed keeps its table by taking the old name as its alias.
    keeps_name = old.alias == new.alias == (old.setting("alias") or old.name) == (new.setting("alias") or new.name)
    if moved := [key for key in _LOCATION if _is_edited(sides, old, new, key) and not (key == "alias" and keeps_name)]:
        yield Difference("rename", None, f"the table moves: its {' and '.join(moved)} changed", values(moved))
    overwrites = "insert_overwrite" in (old.setting("incremental_strategy"), new.setting("incremental_strategy"))
    meaning = (*_MEANING, *(_OVERWRITTEN if overwrites else ()))
    keys = [key for key in meaning if _stated(old, key) != _stated(new, key) and _is_edited(sides, old, new, key)]
    if "incremental" in values(["materialized"])["materialized"] and _is_edited(sides, old, new, "materialized"):
        keys.append("materialized")
    if keys:
        yield Difference("config", None, f"{', '.join(keys)} changed", values(keys))
    if _is_edited(sides, old, new, "grants"):
        before, after = _grants(old), _grants(new)
        for what, grants in (("revoke", before - after), ("grant", after - before)):
            if grants:
                yield Difference(what, None, f"{what}s {', '.join(sorted(grants))}", sorted(grants))


def _stated(node: Node, key: str) -> object:
    value = node.setting(key)
    if isinstance(value, dict):
        return {name: part for name, part in value.items() if part}
    return [value] if value and isinstance(value, str) else value or None


def _grants(node: Node) -> set[str]:
    grants = node.setting("grants")
    return {
        f"{str(privilege).lstrip('+').lower()} for {grantee}"
        for privilege, grantees in (grants.items() if isinstance(grants, dict) else ())
        for grantee in (grantees if isinstance(grantees, list) else [grantees])
    }


def _materialization(sides: Sides, old: Node, new: Node) -> Iterator[Difference]:
    before, after = sides.base.templates.materialization(old), sides.head.templates.materialization(new)
    if edited := changed_keys(before, after):
        evidence = [[digest(side.get(key, "")) for key in edited] for side in (before, after)]
        names = ", ".join(key.partition(".")[2] for key in edited)
        yield Difference("config", None, f"its materialization changed, in {names}", evidence)


def _hooks(sides: Sides, old: Node, new: Node) -> Iterator[Difference]:
    """Hooks are compiled only when they run, so their text is compared, with that of the macros they call."""

    def listed(side: Side, node: Node, text: str) -> dict[str, str]:
        return side.templates.macros(macro for macro in node.macros if text and macro.rpartition(".")[2] in text)

    def skipped(side: Side, node: Node) -> dict[str, str]:
        """dbt does not list the macros in a branch of a hook that it skipped."""
        known = listed(side, node, ";".join(text for key in HOOKS for text in hook_code(node, key)))
        return {
            key: text for hook in side.templates.hooks(node) for key, text in hook.items() if key not in ("", *known)
        }

    def meaning(side: Side, node: Node, key: str) -> str:
        text = ";".join(hook_code(node, key))
        called = listed(side, node, text)
        return "\n".join([text, *(called[macro] for macro in sorted(called))])

    for key in HOOKS:
        texts = meaning(sides.base, old, key), meaning(sides.head, new, key)
        if not is_same(*texts):
            before, after = map(words, texts)
            grants = grants_if_only_upkeep_changed(sides, old, new, key)
            if grants is None:
                is_access = bool({"grant", "revoke"} & {*before, *after})
                yield Difference("revoke" if is_access else "hook", None, f"the {key} changed", (key, before, after))
            elif lost := sorted(grants[0] - grants[1]):
                yield Difference("revoke", None, f"the {key} no longer grants {', '.join(lost)}", (key, before, after))
            elif given := sorted(grants[1] - grants[0]):
                yield Difference("grant", None, f"the {key} grants {', '.join(given)}", (key, given))
    was, now = skipped(sides.base, old), skipped(sides.head, new)
    if edited := [key for key in changed_keys(was, now) if key in was and key in now]:
        evidence = [(digest(was[key]), digest(now[key])) for key in edited]
        yield Difference("hook", None, f"a hook calls {', '.join(edited)}, which changed", evidence)


def _variables(sides: Sides, old: Node, new: Node) -> Iterator[Difference]:
    """Variables in the templates that `dbt compile` does not fill in."""

    def uncompiled(side: Side, node: Node) -> list[list[str]]:
        hooks = [text for hook in side.templates.hooks(node) for text in hook.values()]
        branches = live_branches(side.templates.texts(node), DIFFERS_FROM_CI)
        return [hooks, branches, list(side.templates.materialization(node).values())]

    places = {
        "hook": "a hook",
        "branch": "a branch that depends on the run or the target",
        "config": "its materialization",
    }
    for what, before, after in zip(places, uncompiled(sides.base, old), uncompiled(sides.head, new), strict=True):
        if values := sides.variables.changed(new.package_name, before, after):
            yield Difference(what, None, f"the variable {', '.join(values)} changed, in {places[what]}", values)


def _declared_types(old: Node, new: Node) -> Iterator[Difference]:
    """Types that dbt applies: a seed's `column_types`, and those of an enforced contract."""

    def types(node: Node) -> dict[str, str]:
        contract = node.setting("contract")
        columns = (node.columns or {}).values() if isinstance(contract, dict) and contract.get("enforced") else ()
        stated = {column.name: column.data_type for column in columns} | (node.setting("column_types") or {})
        return {name.lower(): "".join(str(kind).lower().split()) for name, kind in stated.items() if kind}

    before, after = types(old), types(new)
    for name in sorted(before.keys() | after.keys() if new.kind == "seed" else before.keys() & after.keys()):
        was, now = before.get(name, "inferred"), after.get(name, "inferred")
        if was != now:
            yield Difference("type", name, f"declared type {was} becomes {now}", (was, now))


def _functions(side: Side, node: Node) -> dict[str, list[str]]:
    return {part.name: words(raw_code(part)) for part in side.templates.inlined(node) if part.kind == "function"}


def _source(sides: Sides, old: Node, new: Node) -> Iterator[Difference]:
    """A source's database follows the target unless it is stated, so only a stated one counts."""

    def stated(template: str | None, value: str | None) -> str | None:
        return template if template and _ENVIRONMENT.search(template) else value

    def place(side: Side, node: Node) -> tuple[str | None, ...]:
        written = _written(side, node)
        database = written.unrendered_database and stated(written.unrendered_database, node.database)
        return database, stated(written.unrendered_schema, node.schema), node.identifier or node.name

    if sides.base.project.parts(old) != sides.head.project.parts(new):
        before, after = place(sides.base, old), place(sides.head, new)
        if before != after:
            now = ".".join(sides.head.project.parts(new))
            yield Difference("source", None, f"the source now points at {now}", (before, after))
