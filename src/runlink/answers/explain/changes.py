"""The last change to the SQL behind a column."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from itertools import groupby, pairwise

from runlink.answers.explain.model import Change
from runlink.answers.why.commits import commits_between, is_other_form
from runlink.answers.why.links import code_of
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.sql.comparison import Difference, compare
from runlink.store.reads.facets import text
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import DAWN, NEVER, Window

VERSIONS = 1000
"""Of each dataset, the most that are looked through."""


def last_change(history: History, steps: Iterable[tuple[Dataset, set[str]]], at: datetime | None) -> Change | None:
    """The newest edit to how these columns, or their rows, are computed. No columns means any."""
    found: Change | None = None
    for dataset, columns in steps:
        window = Window(dataset, DAWN, at or NEVER)
        versions = history.versions.writes([window], VERSIONS)[window]
        found = _newest_edit(history, versions, columns, found.at if found else DAWN) or found
    return found


def _newest_edit(history: History, versions: list[Write], columns: set[str], after: datetime) -> Change | None:
    # Without commits, any run may have had other SQL.
    spells = [list(same) for _, same in groupby(versions, lambda it: it.git_sha or it.run_id)]
    for newer, older in pairwise(spells):
        new, old = newer[-1], older[0]
        if new.at <= after:
            break
        facets = history.runs.job_facets([new.run_id, old.run_id], ["sql", "sourceCodeLocation", "runlink_code"])
        before, now = (facets.get(it.run_id, {}) for it in (old, new))
        was, sql = text(before.get("sql"), "query"), text(now.get("sql"), "query")
        old_code, new_code = before.get("runlink_code"), now.get("runlink_code")
        if not was or not sql or was == sql or is_other_form(old, new, old_code, new_code):
            continue
        change = compare(was, sql, dialect=text(now.get("sql"), "dialect"))
        if own := [it for it in change.differences if _concerns(it, columns)]:
            commits = commits_between(old_code, new_code, own)
            url = code_of(now, commits[0].sha if commits else new.git_sha).commit_url
            where = str(new.dataset), *new.dataset, new.at, new.run_id, new.git_sha, url
            return Change(*where, commits, own[0].before, own[0].after or own[0].detail)
    return None


def _concerns(difference: Difference, columns: set[str]) -> bool:
    named = {name.lower() for name in (difference.column, difference.new_name) if name}
    return not columns or not named or bool(named & columns)
