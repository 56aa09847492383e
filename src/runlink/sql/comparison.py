"""How two versions of a query differ, by column and by rows. `check` and `why` both rest on this.

sqlglot is imported only when two texts need parsing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from runlink.sql.text import words

if TYPE_CHECKING:
    from runlink.sql.fingerprints import ColumnPrint, Fingerprint
    from runlink.sql.relations import Value

_CLAUSES = {"JOIN": "join", "FILTER": "filter", "GROUP_BY": "grouping", "SORT": "sort"}
_MAX_EXPRESSION_LENGTH = 300
_RUN_TIME = re.compile(
    r"[0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12}"  # An invocation's ID.
    r"|\d{4}([-/_])\d\d\1\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
    r"|(?<![\d.])(?:20\d\d[01]\d[0-3]\d(?:T?\d{2,6})?|1[5-9]\d{8}(?:\d{3})?)(?!\d)",  # A compact date, or Unix time.
    re.IGNORECASE,
)


class Difference(msgspec.Struct):
    what: str
    """`add`, `drop`, `rename`, `type`, `expression`, `join`, `filter`, `grouping`, `sort`, `inputs` or `code`."""
    column: str | None
    """None when it concerns the whole table."""
    detail: str
    evidence: object = None
    """What it was and what it is now, with no trace of layout or of the target. An approval is bound to this."""
    new_name: str | None = None
    before: str = ""
    after: str = ""
    """The expressions or clauses that differ, as SQL. One is empty when a clause was added or removed."""


class SqlChange(NamedTuple):
    kind: Literal["none", "dates", "additive", "logic"]
    """`dates`: only dates or IDs differ, and not ones that are known to move from run to run."""
    columns: frozenset[str] | None = None
    """The output columns that changed, when nothing else did."""
    differences: tuple[Difference, ...] = ()


def compare(good: str, bad: str, earlier: str = "", same_commit: bool = True, dialect: str | None = None) -> SqlChange:
    """Compares the SQL of two runs, knowing nothing of its tables. `earlier` is that of the run before `good`.

    A date that moved then is set at run time, as is any literal that moved under the `same_commit`.
    """
    old, new, before = words(good), words(bad), set(words(earlier))
    if len(old) == len(new):
        moved = [(one, other) for one, other in zip(old, new, strict=True) if one != other]
        if all(before and word not in before and _may_move(word, same_commit) for word, _ in moved):
            return SqlChange("none")
        if all(_without_dates(one) == _without_dates(other) for one, other in moved):
            return SqlChange("dates")
    found = tuple(_script_differences(good, bad, dialect))
    if not found:
        gone = {word for word in set(old).difference(new) if _RUN_TIME.search(word)}
        return SqlChange("dates" if (gone & before if before else gone) else "none")
    changed = [it for it in found if it.what != "add"]
    columns = frozenset(name.lower() for it in found for name in (it.column, it.new_name) if name)
    return SqlChange("logic" if changed else "additive", columns if all(it.column for it in changed) else None, found)


def _may_move(word: str, any_literal: bool) -> bool:
    return (any_literal and word[0] in "'0123456789") or _RUN_TIME.search(word) is not None


def _without_dates(text: str) -> str:
    return _RUN_TIME.sub("?", text)


def _script_differences(before: str, after: str, dialect: str | None) -> list[Difference]:
    """Only a script's last query makes its output, so a change anywhere else concerns the whole table."""
    from runlink.sql.fingerprints import script_fingerprint
    from runlink.sql.parsing import UnreadableSqlError

    try:
        (old_rest, old), (new_rest, new) = (script_fingerprint(sql, dialect, _without_dates) for sql in (before, after))
    except UnreadableSqlError as error:
        return [unreadable(before, after, error)]
    if old_rest != new_rest:
        return [Difference("code", None, "a statement changed outside its last query")]
    return [*column_differences(old, new), *filter(None, [row_difference(old, new)])]


def unreadable(before: str, after: str, error: Exception) -> Difference:
    detail = f"its SQL changed, and cannot be compared by column. {error}"
    return Difference("code", None, detail, (words(before), words(after)))


def row_difference(old: Fingerprint, new: Fingerprint) -> Difference | None:
    if old.rows == new.rows:
        return None
    uses = {use for use, _ in old.row_steps ^ new.row_steps}
    clauses = [word for use, word in _CLAUSES.items() if use in uses]
    changed = f"a {' and a '.join(clauses)}" if clauses else "the order or nesting of its clauses"
    is_moved = not clauses and set(old.tables) != set(new.tables)
    detail = "it takes its rows from elsewhere" if is_moved else f"its rows may differ: {changed} changed"
    shown = _changed_expressions(old, new, old.row_recipe, new.row_recipe)
    return Difference(clauses[0] if clauses else "inputs", None, detail, (old.rows, new.rows), None, *shown)


def column_differences(old: Fingerprint, new: Fingerprint) -> Iterator[Difference]:
    dropped: list[ColumnPrint] = []
    added: list[ColumnPrint] = []
    for key in sorted({*old.columns, *new.columns, *(old.excluded ^ new.excluded)}):
        before, after = _column(key, old, new), _column(key, new, old)
        if before and after:
            if new.is_case_sensitive and before.name != after.name and key in old.columns and key in new.columns:
                yield Difference("rename", before.name, f"renamed to {after.name}", before.digest, after.name)
            if before.digest != after.digest:
                yield _altered(before, after, _changed_expressions(old, new, before.value, after.value))
        elif only := before or after:
            (dropped if before else added).append(only)
    for column in dropped:
        if twin := next((other for other in added if other.digest == column.digest), None):
            added.remove(twin)
            yield Difference("rename", column.name, f"renamed to {twin.name}", column.digest, twin.name)
        else:
            yield Difference("drop", column.name, "dropped", column.digest)
    yield from (Difference("add", column.name, "added", column.digest) for column in added)
    if old.unnamed - new.unnamed:
        detail = "columns that the SQL does not name, such as those of a `*`, changed or went"
        evidence = sorted(old.unnamed), sorted(new.unnamed)
        yield Difference("expression" if new.unnamed else "drop", None, detail, evidence)
    elif new.unnamed - old.unnamed:
        yield Difference("add", None, "columns that the SQL does not name were added", sorted(new.unnamed))


def _column(key: str, side: Fingerprint, other: Fingerprint) -> ColumnPrint | None:
    """A name that the other side has beside its own `*` cannot have been hiding in this side's."""
    if key in side.columns:
        return side.columns[key]
    return None if key in other.columns and other.passed_on(key) else side.passed_on(key)


def _altered(before: ColumnPrint, after: ColumnPrint, shown: tuple[str, str]) -> Difference:
    what, detail = "expression", "computed differently"
    if before.cast != after.cast:
        what, detail = "type", f"{before.cast or 'an uncast value'} becomes {after.cast or 'an uncast value'}"
        if before.cast and after.cast and before.operand != after.operand:
            detail += ", and is computed differently"
    return Difference(what, before.name, detail, (before.digest, after.digest), None, *shown)


def _changed_expressions(old: Fingerprint, new: Fingerprint, before: Value, after: Value) -> tuple[str, str]:
    """The expressions that were edited, in whichever CTE they stand, without those that only pass the result on."""
    terms = old.expressions(before), new.expressions(after)
    was, now = ([text for key, text in own.items() if key not in other] for own, other in (terms, terms[::-1]))
    removed, added = [text for text in was if text not in now], [text for text in now if text not in was]
    if before.name and not (removed and added):  # A step was put in or taken out, so show where.
        texts = [" <- ".join(was) or old.origins(before), " <- ".join(now) or new.origins(after)]
    else:
        texts = ["; ".join(dict.fromkeys(side)) for side in (removed, added)]
    first, second = (shortened(text) for text in texts)
    return (first, second) if first != second else ("", "")


def shortened(sql: str) -> str:
    line = " ".join(sql.split())
    return line if len(line) <= _MAX_EXPRESSION_LENGTH else f"{line[: _MAX_EXPRESSION_LENGTH - 3]}..."
