"""The last change to the SQL behind a column."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from itertools import groupby, pairwise

from runlink.answers.explain.model import Change
from runlink.answers.run_report import code_of
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.sql.comparison import compare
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
        facets = history.runs.job_facets([new.run_id, old.run_id], ["sql", "sourceCodeLocation"])
        before, now = (facets.get(it.run_id, {}) for it in (old, new))
        was, sql = text(before.get("sql"), "query"), text(now.get("sql"), "query")
        if not was or not sql or was == sql:
            continue
        change = compare(was, sql, dialect=text(now.get("sql"), "dialect"))
        own = (
            it
            for it in change.differences
            if not columns or not it.column or {it.column.lower(), (it.new_name or "").lower()} & columns
        )
        if difference := next(own, None):
            url = code_of(now, new.git_sha).commit_url
            where = str(new.dataset), *new.dataset, new.at, new.run_id, new.git_sha, url
            return Change(*where, [], difference.before, difference.after or difference.detail)
    return None
