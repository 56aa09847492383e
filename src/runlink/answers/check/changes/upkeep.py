"""Tells a model's hooks that only index, analyze, log or grant from those that may change its data."""

import re
from functools import lru_cache

from runlink.answers.check.changes.actions import LITERAL, THIS, read_actions
from runlink.answers.check.changes.side_effects import table_names
from runlink.answers.check.changes.sides import Side, Sides
from runlink.dbt.artifacts import Node
from runlink.dbt.templating.jinja import digest, plain
from runlink.sql.text import uncommented

_UPKEEP = re.compile(r"(?:analyze|vacuum|comment on|(?:create|drop) index|insert into)\b")
_ANOTHER_STATEMENT = re.compile(r"(?:delete|update|merge|truncate|drop|alter|create|insert|grant|revoke|call) ")
_GRANT = re.compile(rf"grant ([\w, ]+) on (?:table |view )?{THIS} to ([\w\"`, .@:-]+)")
_UNSEEN_WORK = re.compile(r"\{%(?:do|call) |run_query|adapter\.(?!dispatch)")


def grants_if_only_upkeep_changed(sides: Sides, old: Node, new: Node, key: str) -> tuple[set[str], set[str]] | None:
    """What each side's pre-hooks or post-hooks grant, if all their other work is the same."""
    (was, before), (now, after) = _sorted_out(sides.base, old, key), _sorted_out(sides.head, new, key)
    # Beside a revoke, the order of the hooks decides what is left.
    if list(map(digest, was)) != list(map(digest, now)) or (before | after and "revoke" in " ".join(now).lower()):
        return None
    return before, after


def _sorted_out(side: Side, node: Node, key: str) -> tuple[list[str], set[str]]:
    """The text of the hooks that are not upkeep, and what the others grant."""
    others, grants = [], set[str]()
    for texts in side.templates.hooks(node, [key]):
        code = "\n".join(map(plain, texts.values()))
        given = None if _may_do_more(code) else _granted(side.rendered(node.package_name, *texts.items()), node)
        if given is None or (given and "{%if" in code):
            others.append(code)
        else:
            grants |= given
    return others, grants


@lru_cache(maxsize=1024)
def _may_do_more(code: str) -> bool:
    """Than it renders to. A loop that is empty here may not be so in production."""
    return bool(_UNSEEN_WORK.search(code)) or any(it.verb in ("write", "revoke") for it in read_actions(code)[0])


def _granted(sql: str, node: Node) -> set[str] | None:
    """None unless each statement is known to leave the model's data alone."""
    own = {THIS, *table_names(node)}
    found: set[str] = set()
    for statement in " ".join(LITERAL.sub("''", uncommented(sql)).lower().split()).split(";"):
        statement = statement.strip()
        if grant := _GRANT.fullmatch(statement):
            privileges, roles = ([part.strip() for part in parts.split(",")] for parts in grant.groups())
            found.update(f"{privilege} for {role}" for privilege in privileges for role in roles)
        elif statement:
            upkeep = _UPKEEP.match(statement)
            if not upkeep or _ANOTHER_STATEMENT.search(statement, upkeep.end()):
                return None
            if any(it.is_open or own.intersection(it.names) for it in read_actions(statement)[0]):
                return None
    return found
