"""How two texts of one query differ.

It reads tokens and parses nothing, so that it is quick on hundreds of models and works on any dialect.
"""

from __future__ import annotations

import difflib
import re
from typing import Literal, NamedTuple

MAX_DIFF_LINES = 400
_MAX_COMPARED_LINES = 5000

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|('(?:[^'\\]|\\.|'')*+'?|"[^"]*"?|`[^`]*`?|\d+(?:\.\d+)?(?!\w)|\w+|\S)""", re.DOTALL
)
_RUN_TIME = re.compile(
    r"[0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12}"  # An invocation's ID.
    r"|\d{4}([-/_])\d\d\1\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
    r"|(?<![\d.])(?:20\d\d[01]\d[0-3]\d(?:T?\d{2,6})?|1[5-9]\d{8}(?:\d{3})?)(?!\d)",  # A compact date, or Unix time.
    re.IGNORECASE,
)
_ENDS_A_SELECT_LIST = {"from", "union", "intersect", "except", "where", ")", ";"}
# With these, a new column can change which rows there are.
_ROWS_DEPEND_ON_COLUMNS = {"distinct", "union", "intersect", "except", "all"}


class SqlChange(NamedTuple):
    kind: Literal["none", "dates", "additive", "logic"]
    """`dates`: only dates or IDs differ, and not ones that are known to move from run to run."""
    columns: frozenset[str] | None = None
    """The output columns that changed, when nothing else did."""


def compare(good: str, bad: str, earlier: str = "", same_commit: bool = True) -> SqlChange:
    """`earlier` is the query of the run before `good`.

    A date that moved then is set at run time, as is any literal that moved under the `same_commit`.
    """
    old, new = _tokens(good), _tokens(bad)
    if len(old) == len(new):
        before = set(_tokens(earlier))
        moved = (one for one, other in zip(old, new, strict=True) if one != other)
        if all(before and token not in before and _may_move(token, same_commit) for token in moved):
            return SqlChange("none")
    old, new = _masked(old), _masked(new)
    return SqlChange("dates") if old == new else _by_column(old, new)


def unified_diff(good: str, bad: str) -> str:
    old, new = ([line.rstrip() for line in sql.strip().splitlines()[:_MAX_COMPARED_LINES]] for sql in (good, bad))
    lines = list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]
    cut = [f"@@ {len(lines) - MAX_DIFF_LINES} more lines @@"] if len(lines) > MAX_DIFF_LINES else []
    return "\n".join(lines[:MAX_DIFF_LINES] + cut)


def _tokens(sql: str) -> list[str]:
    return [
        token if token[0] in "'\"`" else token.lower() for token in _TOKEN.findall(sql.strip().rstrip(";")) if token
    ]


def _may_move(token: str, any_literal: bool) -> bool:
    return (any_literal and token[0] in "'0123456789") or _RUN_TIME.search(token) is not None


def _masked(tokens: list[str]) -> list[str]:
    return [_RUN_TIME.sub("?", token) if len(token) >= 8 else token for token in tokens]


def _by_column(old: list[str], new: list[str]) -> SqlChange:
    (old_rest, old_items), (rest, items) = _split(old), _split(new)
    if old_rest != rest or not _ROWS_DEPEND_ON_COLUMNS.isdisjoint(rest):
        return SqlChange("logic")
    changed = {name for (n, name), item in old_items.items() if items.get((n, name)) != item}
    added = {name for _, name in items.keys() - old_items.keys()}
    if not changed and added.isdisjoint(map(_bare, rest)):
        # A new column of a subquery may take the place of an input's column of that name.
        shadowing = any(name not in added and not added.isdisjoint(map(_bare, it)) for (_, name), it in items.items())
        if not shadowing and "*" not in added:
            return SqlChange("additive", frozenset(added))
    changed |= added
    while more := {name for (_, name), item in items.items() if not changed.isdisjoint(map(_bare, item))} - changed:
        changed |= more
    named = all(name.isidentifier() for name in changed) and changed.isdisjoint(map(_bare, rest))
    return SqlChange("logic", frozenset(changed) if named else None)


def _split(tokens: list[str]) -> tuple[list[str], dict[tuple[int, str], list[str]]]:
    """All but the select lists; and their items, by the place of their list and by name."""
    rest: list[str] = []
    items: dict[tuple[int, str], list[str]] = {}
    item: list[str] | None = None
    depth = 0
    for token in [*tokens, ";"]:
        if item is None or (not item and token == "distinct"):
            rest.append(token)
            item = [] if token in ("select", "distinct") and "select" in rest[-2:] else None
        elif depth == 0 and (token == "," or token in _ENDS_A_SELECT_LIST):
            if item:
                items.setdefault((len(rest), _bare(item[-1])), []).extend(item)
            item = [] if token == "," else None
            rest += [] if token == "," else [token]
        else:
            depth += (token in "([{") - (token in ")]}")
            item.append(token)
    return rest + (item or []), items


def _bare(token: str) -> str:
    return token.strip('"`').lower()
