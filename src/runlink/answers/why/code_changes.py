"""Findings in what ran: a query, or failing that a commit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from runlink.answers.why.comparison import Pair
from runlink.answers.why.links import commit_links
from runlink.answers.why.model import CodeChange, Finding
from runlink.core.wording import listing
from runlink.lineage.history import History
from runlink.sql.comparison import SqlChange, compare
from runlink.sql.text import unified_diff
from runlink.store.reads.facets import text
from runlink.store.reads.versions import Write

SAME_SQL = 0.02
"""The strength of a new commit that left the query alone."""
SHARED_COMMIT = 0.2
"""That of a new commit for a job with no recorded query, when other jobs got the same commit."""
_OWN_COMMIT = 0.55


class _Code:
    """Knows nothing of a run that the viewer may not read."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.facets: dict[str, dict[str, dict[str, object]]] = {}

    def load(self, writes: list[Write]) -> None:
        wanted = {write.run_id for write in writes} - self.facets.keys()
        self.facets |= self._history.runs.job_facets(wanted, ("sql", "sourceCodeLocation"))

    def sql(self, write: Write | None) -> str:
        return (write and text(self.facets.get(write.run_id, {}).get("sql"), "query")) or ""

    def change(self, old: Write, new: Write, *, diff: bool) -> CodeChange:
        place = self.facets[new.run_id].get("sourceCodeLocation")
        repository = text(place, "repoUrl") or text(place, "url")
        links = commit_links(repository, old.git_sha, new.git_sha)
        lines = unified_diff(self.sql(old), self.sql(new)) if diff else None
        return CodeChange(old.git_sha, new.git_sha, repository, text(place, "path"), *links, lines)


def code_findings(history: History, pairs: list[Pair]) -> Iterator[Finding]:
    code = _Code(history)
    compared = [pair for pair in pairs if pair.runs]
    code.load([write for pair in compared for write in (pair.runs[0], pair.runs[-1])])
    rewritten = {pair for pair in compared if code.sql(pair.runs[0]) != code.sql(pair.runs[-1])}
    commits = {pair: step for pair in compared if (step := _first_new_commit(pair.runs))}
    code.load([*(w for pair in rewritten for w in (*pair.before[-2:], *pair.runs)), *(w for _, w in commits.values())])
    jobs_at = Counter(sha for sha, _ in {(new.git_sha, new.job) for _, new in commits.values()})
    for pair in compared:
        found = list(_rewrites(code, pair)) if pair in rewritten else []
        yield from found
        if not found and pair in commits and all(write.run_id in code.facets for write in commits[pair]):
            old, new = commits[pair]
            if code.sql(new) != code.sql(old) == code.sql(pair.runs[-1]) != "":  # A later commit took the change back.
                new = pair.runs[-1]
            finding = Finding("code", pair.dataset, SAME_SQL, "", new, code=code.change(old, new, diff=False))
            if code.sql(pair.runs[0]) and code.sql(pair.runs[-1]):
                yield replace(finding, detail=f"{_commit(old, new)} left its SQL as it was")
            else:
                strength = SHARED_COMMIT if jobs_at[new.git_sha] > 1 else _OWN_COMMIT
                yield replace(finding, strength=strength, detail=f"ran at {_commit(old, new)}; no SQL is recorded")


def _first_new_commit(runs: list[Write]) -> tuple[Write, Write] | None:
    good = runs[0]
    if not good.git_sha or runs[-1].git_sha in (None, good.git_sha):
        return None
    return good, next(write for write in runs if write.git_sha not in (None, good.git_sha))


def _rewrites(code: _Code, pair: Pair) -> Iterator[Finding]:
    """Each change since the good version, so that the ranking can choose among them."""
    runs = [write for write in pair.runs if code.sql(write)]
    if not runs or runs[0] is not pair.runs[0]:
        return
    earlier = pair.before[-2] if len(pair.before) > 1 else None
    for before, old, new in zip([earlier, *runs], runs, runs[1:], strict=False):
        same_commit = before is None or before.git_sha == old.git_sha
        dialect = text(code.facets[new.run_id].get("sql"), "dialect")
        change = compare(code.sql(old), code.sql(new), code.sql(before), same_commit, dialect)
        if judged := _judge(change, old, new, bool(code.sql(before))):
            found = code.change(old, new, diff=True)
            yield Finding("code", pair.dataset, *judged, new, change.columns, code=found)


def _judge(change: SqlChange, old: Write, new: Write, has_earlier: bool) -> tuple[float, str] | None:
    committed = bool(new.git_sha) and new.git_sha != old.git_sha
    where = f" in {_commit(old, new)}" if committed else " with no new commit" if new.git_sha else ""
    columns = listing(sorted(change.columns or ()))
    match change.kind:
        case "logic":
            return 0.8 if committed or not new.git_sha else 0.7, f"SQL{columns and f' of {columns}'} changed{where}"
        case "additive":
            return 0.08, f"SQL gained {columns or 'columns'}{where}"
        case "dates" if committed:
            return 0.7 if has_earlier else 0.25, f"a date or ID in its SQL changed{where}"
    return None


def _commit(old: Write, new: Write) -> str:
    return f"commit {(new.git_sha or '')[:7]}" + (f" (was {old.git_sha[:7]})" if old.git_sha else "")
