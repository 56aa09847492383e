"""Which commits made a change, among those that each build recorded for the node."""

from __future__ import annotations

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from itertools import compress

from runlink.answers.why.model import Commit
from runlink.core.facets import Json
from runlink.sql.comparison import Difference
from runlink.sql.text import edit_marks
from runlink.store.reads.facets import entries, text
from runlink.store.reads.versions import Write

Queries = tuple[str, str]
"""The old and the new."""

_MOST_LINES = 2000
_FEW_WORDS = 5
_QUALIFIER = re.compile(r"\b[A-Za-z_]\w*\.(?=[A-Za-z_])")


def commits_between(
    good: Json | None,
    bad: Json | None,
    differences: Collection[Difference],
    queries: Queries = ("", ""),
    plain: Queries = ("", ""),
) -> list[Commit]:
    """Newest first. Of several, only those whose edits show in these `differences` of the two `queries`.

    `plain` are the queries without the edits that are known to be harmless.
    """
    new = _new_commits(good, bad)
    subjects = {text(it, "subject") for it in new}
    undone = {name for it in subjects if f'Revert "{it}"' in subjects for name in (it, f'Revert "{it}"')}
    new = [it for it in new if text(it, "subject") not in undone] or new
    return [
        Commit(it["sha"], text(it, "author") or "", text(it, "subject") or "", _changed(it))
        for it in (_showing(new, differences, queries, plain) if new[1:] else new)
    ]


def is_outside_sql(code: Json | None, commits: Collection[Commit], queries: Queries) -> bool:
    """Whether one of these commits left no trace in the `queries`, as a change of settings does."""
    shas, shown = {it.sha for it in commits}, _sql_marks(queries)
    named = (_marks(it) for it in entries(code, "commits") if text(it, "sha") in shas)
    return any(2 * len(it & shown) < len(it) for it in named)


def is_other_form(old: Write, new: Write, old_code: Json | None, new_code: Json | None) -> bool:
    """With no edit, an incremental model has one query for a full refresh and another for other builds."""
    digest = text(new_code, "digest")
    return bool((old.keeps_rows or new.keeps_rows) and digest and text(old_code, "digest") in (None, digest))


def without_incremental_parts(
    old: str, new: str, old_code: Json | None, new_code: Json | None, *, is_old: bool
) -> tuple[str, str]:
    """Takes from the incremental query (`is_old`, or the new) the lines that only it has and no commit accounts for."""
    edits = {mark for it in _new_commits(old_code, new_code) for mark in _marks(it)}
    incremental, whole = (old, new) if is_old else (new, old)
    # Jinja's tags leave blank lines, which part what they enclose from an edit beside it.
    lines, full = incremental.splitlines(), [it for it in whole.splitlines() if it.strip()]
    opcodes = SequenceMatcher(None, lines, full, autojunk=False).get_opcodes() if len(lines) < _MOST_LINES else []
    # With no commit to go by, such lines are taken for the edit if nothing else differs.
    is_told = edits or any(tag in ("replace", "insert") for tag, *_ in opcodes)
    for tag, start, end, _, _ in reversed(opcodes):
        if tag in ("delete", "replace") and is_told:
            blocks = re.split(r"\n\s*\n", "\n".join(lines[start:end]))
            marks = (edit_marks(it, "") if is_old else edit_marks("", it) for it in blocks)
            is_edit = [2 * len(edits.intersection(it)) > len(it) for it in marks]
            is_edit[0] |= tag == "replace"
            lines[start:end] = compress(blocks, is_edit)
    lines = [it for block in lines for it in block.splitlines() if it.strip()]
    return ("\n".join(lines), "\n".join(full)) if is_old else ("\n".join(full), "\n".join(lines))


def _new_commits(good: Json | None, bad: Json | None) -> list[Json]:
    known = {text(it, "sha") for it in entries(good, "commits")}
    return [it for it in entries(bad, "commits") if text(it, "sha") and it["sha"] not in known] if good else []


def _marks(commit: Json) -> set[str]:
    """Empty for an edit that is very large, that only moved words, or that was not read."""
    return set((text(commit, "marks") or "").split())


def _showing(commits: list[Json], differences: Collection[Difference], queries: Queries, plain: Queries) -> list[Json]:
    """The words that a commit added or removed are in what matters, in the rest of the SQL, or only in Jinja."""
    texts = [(it.column, _texts(it)) for it in differences]
    left = {mark for _, both in texts for mark in _sql_marks(both)}
    blank = [column for column, (old, new) in texts if old == new]
    is_vague = None in blank or len(blank) == len(texts) > 0
    matters = left | _sql_marks(plain) if is_vague else set(left)
    marks, shown = list(map(_marks, commits)), matters | _sql_marks(queries)

    def best(among: set[str], least: float) -> int | None:
        found = (n for n, it in enumerate(marks) if len(it & among) > least * len(it & shown))
        return max(found, key=lambda n: len(marks[n] & among) ** 2 / len(marks[n]), default=None)

    chosen, place = set[int](), best(matters, 0.25)
    while place is not None:
        chosen.add(place)
        left -= marks[place]
        place = best(left, 0.5)
    if not chosen:
        # The least harmless, then. One with no marks has changed the SQL, which matters only if anything there does.
        harmless = [len(it & shown - matters) / len(it) if it else 0 if differences else 0.5 for it in marks]
        chosen = {n for n, it in enumerate(harmless) if it <= min(harmless) + 0.1}
    elif len(left) > max(_FEW_WORDS, len(matters) / 2):
        chosen.update(n for n, it in enumerate(marks) if not it)
    return [it for n, it in enumerate(commits) if n in chosen]


def _texts(difference: Difference) -> Queries:
    """Without aliases, which another commit may have renamed. Blank for other inputs, or where it was cut short."""
    old, new = (_QUALIFIER.sub("", it) for it in (difference.before, difference.after))
    return ("", "") if old.endswith("...") or new.endswith("...") else (old, new)


def _sql_marks(queries: Queries) -> set[str]:
    """A name that a query has in double quotes, `ref` has in single ones."""
    return {*edit_marks(*queries), *edit_marks(*(it.replace('"', "'") for it in queries))}


def _changed(commit: Json) -> list[str]:
    listed = commit.get("changed")
    return [it for it in listed if isinstance(it, str)] if isinstance(listed, list) else []
