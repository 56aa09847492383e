"""Findings in what ran: a query or a seed, or failing that a commit."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from runlink.answers.why.commits import (
    Queries,
    commits_between,
    is_other_form,
    is_outside_sql,
    without_incremental_parts,
)
from runlink.answers.why.comparison import Pair
from runlink.answers.why.links import commit_links
from runlink.answers.why.model import CodeChange, Commit, Finding
from runlink.core.facets import Json
from runlink.core.names import Dataset
from runlink.core.wording import listing
from runlink.lineage.history import History
from runlink.sql.comparison import Difference, SqlChange, compare
from runlink.sql.text import unified_diff
from runlink.store.reads.facets import text
from runlink.store.reads.versions import Write

SAME_SQL = 0.02
"""The strength of a new commit that left the query alone."""
SHARED_COMMIT = 0.2
"""That of a new commit for a job with no recorded query, when other jobs got the same commit."""
_OWN_COMMIT = 0.55
_RECENT = 4
_COMMENT_LINE = re.compile(r"^[ \t]*--.*\n", re.MULTILINE)


class _Code:
    """What one run ran. Nothing is known of a run that the viewer may not read."""

    def __init__(self, write: Write, facets: dict[str, Json]) -> None:
        self.write, self.sha, self.is_known = write, write.git_sha, bool(facets)
        self.sql, self.dialect = text(facets.get("sql"), "query") or "", text(facets.get("sql"), "dialect")
        self.place, self.log = facets.get("sourceCodeLocation"), facets.get("runlink_code")
        self.digest = text(self.log, "digest")

    def is_edit_of(self, old: _Code) -> bool:
        """By its files, macros and variables."""
        return len({old.digest, self.digest} - {None}) == 2

    def differs_from(self, old: _Code) -> bool:
        return old.sql != self.sql or self.is_edit_of(old)


def code_findings(history: History, pairs: list[Pair], moved: Mapping[Dataset, Collection[str]]) -> Iterator[Finding]:
    """`moved` has the columns of each dataset whose figures are unusual, and "" for its rows."""
    code: dict[Write, _Code] = {}

    def load(writes: Iterable[Write]) -> None:
        new = set(writes).difference(code)
        facets = history.runs.job_facets({it.run_id for it in new}, ("sql", "sourceCodeLocation", "runlink_code"))
        code.update({it: _Code(it, facets.get(it.run_id, {})) for it in new})

    compared = [pair for pair in pairs if pair.runs]
    load(write for pair in compared for write in (pair.runs[0], pair.runs[-1]))
    edited = {pair for pair in compared if code[pair.runs[-1]].differs_from(code[pair.runs[0]])}
    commits = {pair: write for pair in compared if (write := _first_new_commit(pair.runs))}
    load([*(write for pair in edited for write in (*pair.before[-2:], *pair.runs)), *commits.values()])
    jobs_at = Counter(sha for sha, _ in {(it.git_sha, it.job) for it in commits.values()})
    for pair in compared:
        found, columns = [], moved.get(pair.dataset, ())
        if pair in edited:
            earlier = code[pair.before[-2]] if pair.before[1:] else None
            found = list(_edits([code[it] for it in pair.runs], earlier, columns))
        keeps_rows = any(it.keeps_rows for it in pair.before)
        if (columns or keeps_rows) and not any(map(_is_telling, found)):
            # An edit may show only in a later build: in an incremental model's new rows, or once a date has passed.
            load(recent := pair.before if columns and keeps_rows else pair.before[-_RECENT:])
            older = list(filter(_is_telling, _edits([code[it] for it in recent], None, columns)))
            found += (replace(it, strength=0.5 if columns else 0.25) for it in older[-1:])
        yield from found
        if not found and pair in commits:
            yield from _new_commit(code[pair.runs[0]], code[commits[pair]], code[pair.runs[-1]], jobs_at)


def _is_telling(edit: Finding) -> bool:
    return edit.strength > 0.3


def _first_new_commit(runs: list[Write]) -> Write | None:
    good = runs[0].git_sha
    if not good or runs[-1].git_sha in (None, good):
        return None
    return next(write for write in runs if write.git_sha not in (None, good))


def _new_commit(old: _Code, new: _Code, last: _Code, jobs_at: Mapping[str | None, int]) -> Iterator[Finding]:
    """One that changed no query, as far as is known."""
    if new.sql != old.sql == last.sql != "":  # A later commit took the change back.
        new = last
    finding = Finding("code", new.write.dataset, SAME_SQL, "", new.write, code=_change(old, new, [], None))
    if old.sql and last.sql:
        yield replace(finding, detail=f"{_commit(old, new)} left its SQL as it was")
    elif old.is_known and new.is_known and not new.digest:
        strength = SHARED_COMMIT if jobs_at[new.sha] > 1 else _OWN_COMMIT
        yield replace(finding, strength=strength, detail=f"ran at {_commit(old, new)}; no SQL is recorded")


def _edits(every: list[_Code], earlier: _Code | None, moved: Collection[str]) -> Iterator[Finding]:
    """Each change since the first of the runs, so that the ranking can choose among them."""
    runs = [it for it in every if it.sql or it.digest]
    if runs[:1] != every[:1]:
        return
    for before, old, new in zip([earlier, *runs], runs, runs[1:], strict=False):
        if is_other_form(old.write, new.write, old.log, new.log) or not new.differs_from(old):
            continue
        queries = old.sql, new.sql
        if old.write.keeps_rows != new.write.keeps_rows and new.is_edit_of(old):
            queries = without_incremental_parts(*queries, old.log, new.log, is_old=old.write.keeps_rows)
        earlier_sql, same_commit = (before.sql, before.sha == old.sha) if before else ("", True)
        change, plain = sql_change(queries, earlier_sql, same_commit, new.dialect)
        commits = commits_between(old.log, new.log, relevant(change.differences, moved), queries, plain)
        is_hidden = old.sql == new.sql or (change.kind != "logic" and is_outside_sql(new.log, commits, queries))
        if judged := _judge(change, old, new, has_earlier=bool(earlier_sql), is_hidden=is_hidden):
            strength, what = judged
            code = _change(old, new, commits, _diff(*queries))
            detail, columns = what + _where(code, old, new), None if is_hidden else change.columns
            yield Finding("code", new.write.dataset, strength, detail, new.write, columns, code=code)


def sql_change(queries: Queries, earlier: str, same_commit: bool, dialect: str | None) -> tuple[SqlChange, Queries]:
    """With the queries, less what was only rewritten and the columns that are new."""
    change = compare(*queries, earlier, same_commit, dialect)
    if change.kind != "logic":
        return change, queries
    from runlink.answers.why.rewrites import without_rewrites  # Here, since it loads sqlglot.

    old, new = without_rewrites(*queries, dialect)
    change = compare(old, new, dialect=dialect)
    added = tuple(f" {it.column.lower()}" for it in change.differences if it.what == "add" and it.column)
    return change, (old, "\n".join(it for it in new.splitlines() if not it.lower().rstrip(",").endswith(added)))


def relevant(differences: Collection[Difference], moved: Collection[str]) -> list[Difference]:
    """Those that can account for what `moved`. Where the rows differ, so may a column whose own text does not."""
    edited = [it for it in differences if it.what != "add"]
    own = [it for it in edited if it.column and it.column.lower() in moved and (it.before or it.after)]
    found = own if len(own) >= len(moved) else [*own, *(it for it in edited if it.column is None)]
    return found if found or "" in moved else edited


def _judge(
    change: SqlChange, old: _Code, new: _Code, *, has_earlier: bool, is_hidden: bool
) -> tuple[float, str] | None:
    """`is_hidden`: the edit does not show in the SQL."""
    committed = bool(new.sha) and new.sha != old.sha
    columns = listing(sorted(change.columns or ()))
    if change.kind == "logic":
        return 0.8 if committed or not new.sha else 0.7, f"SQL{columns and f' of {columns}'} changed"
    if change.kind == "dates" and committed:
        return 0.7 if has_earlier or new.is_edit_of(old) else 0.25, "a date or ID in its SQL changed"
    if new.is_edit_of(old) and is_hidden:
        return (0.4, "its settings or Jinja changed") if new.sql else (0.8, "its file changed")
    if change.kind == "additive":
        return 0.08, f"SQL gained {columns or 'columns'}"
    return (0.03, "SQL was only rewritten") if new.is_edit_of(old) else None


def _change(old: _Code, new: _Code, commits: list[Commit], diff: str | None) -> CodeChange:
    repository = text(new.place, "repoUrl") or text(new.place, "url")
    commit_url = commit_links(repository, None, commits[0].sha if commits else new.sha)[0]
    compare_url = commit_links(repository, old.sha, new.sha)[1]
    return CodeChange(old.sha, new.sha, repository, text(new.place, "path"), commit_url, compare_url, diff, commits)


def _diff(old: str, new: str) -> str | None:
    """Without lines that are only a comment, which another commit may have added, unless nothing else differs."""
    return unified_diff(_COMMENT_LINE.sub("", old), _COMMENT_LINE.sub("", new)) or unified_diff(old, new) or None


def _where(change: CodeChange, old: _Code, new: _Code) -> str:
    if commits := change.commits:
        others = sorted({it for commit in commits for it in commit.changed if not (change.path or "").endswith(it)})
        named = listing([f'{it.sha[:7]} "{it.subject}" by {it.author}' for it in commits], 2)
        return f"{f' through {listing(others, 2)}' * bool(others)} in commit{'s' * (len(commits) > 1)} {named}"
    if not new.sha or new.sha == old.sha:
        return " with no new commit" if new.sha else ""
    return f" in the commits {old.sha[:7]}..{new.sha[:7]}" if old.sha and new.digest else f" in {_commit(old, new)}"


def _commit(old: _Code, new: _Code) -> str:
    return f"commit {(new.sha or '')[:7]}" + (f" (was {old.sha[:7]})" if old.sha else "")
