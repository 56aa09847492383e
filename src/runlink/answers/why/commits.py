"""Which commits made a change, among those that each build recorded for the node."""

from __future__ import annotations

from collections.abc import Collection

from runlink.answers.why.model import Commit
from runlink.core.facets import Json
from runlink.sql.comparison import Difference
from runlink.sql.text import edit_marks
from runlink.store.reads.facets import entries, text
from runlink.store.reads.versions import Write


def commits_between(good: Json | None, bad: Json | None, differences: Collection[Difference]) -> list[Commit]:
    """Newest first. Of several, only those whose edits show in the `differences`, where that can be told."""
    if not good:
        return []
    known = {text(it, "sha") for it in entries(good, "commits")}
    new = [it for it in entries(bad, "commits") if text(it, "sha") and it["sha"] not in known]
    return [
        Commit(it["sha"], text(it, "author") or "", text(it, "subject") or "", _changed(it))
        for it in (_showing(new, differences) if new[1:] else new)
    ]


def is_other_form(old: Write, new: Write, old_code: Json | None, new_code: Json | None) -> bool:
    """With no edit, an incremental model has one query for a full refresh and another for other builds."""
    digest = text(new_code, "digest")
    return bool((old.keeps_rows or new.keeps_rows) and digest and text(old_code, "digest") in (None, digest))


def _showing(commits: list[Json], differences: Collection[Difference]) -> list[Json]:
    """A commit that only renamed or moved things shares no word with what the query now does differently."""
    marks = [set((text(it, "marks") or "").split()) for it in commits]
    left = {mark for one in differences for mark in edit_marks(one.before, one.after)}
    chosen: set[int] = set()
    while left and any(it & left for it in marks):
        best = max(range(len(marks)), key=lambda n: len(marks[n] & left) ** 2 / max(1, len(marks[n])))
        # Brackets and keywords that the parser spells its own way may be left over, and any large edit has some.
        if chosen and len(marks[best] & left) < len(marks[best]) / 3:
            break
        chosen.add(best)
        left -= marks[best]
    return [it for n, it in enumerate(commits) if n in chosen or not chosen or (left and not marks[n])]


def _changed(commit: Json) -> list[str]:
    listed = commit.get("changed")
    return [it for it in listed if isinstance(it, str)] if isinstance(listed, list) else []
