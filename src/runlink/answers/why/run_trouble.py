"""Findings in runs that failed, were skipped or never came."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from runlink.answers.why.comparison import Pair
from runlink.answers.why.model import Finding, Kind
from runlink.core.facets import Json
from runlink.core.wording import moment, span
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.quality.deadlines.cadence import is_overdue, usual_gap
from runlink.store.reads.facets import text
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import DAWN, TICK, Window

_ATTEMPTS: dict[str, tuple[Kind, float, str]] = {
    "partial": ("failed_run", 0.95, "its run failed after writing a part of it"),
    "emptied": ("failed_run", 0.95, "its run removed its rows"),
    "failed": ("failed_run", 0.9, "its run failed"),
    "dropped": ("failed_run", 0.9, "it was dropped"),
    "aborted": ("failed_run", 0.85, "its run was aborted"),
    "skipped": ("skipped_run", 0.85, "its run was skipped"),
    "unchanged": ("skipped_run", 0.5, "its run succeeded and wrote nothing"),
    "running": ("missing_run", 0.3, "its run has not ended"),
}
_STOPPED = ("failed", "partial", "aborted", "skipped")
_OLD = timedelta(days=1)


def run_findings(history: History, pairs: list[Pair]) -> Iterator[Finding]:
    weights: dict[Write, float] = {}
    for pair in pairs:
        if write := _first_of_streak(pair) or _never_made_up(pair):
            weights[write] = max(weights.get(write, 0), 0.5 if _is_doubtful(write, pair) else 1)
        if (fault := pair.bad.fault) and fault.write and fault.is_kept and fault.is_spoiled:
            weights[fault.write] = 1
    yield from _attempt_findings(history, weights)
    next_versions = history.versions.replaced((pair.dataset, pair.read_at) for pair in pairs if pair.overdue)
    for pair in pairs:
        if pair.overdue and (not pair.last_attempt or pair.last_attempt.state == "running"):
            yield _overdue(pair, next_versions[pair.dataset, pair.read_at], pair is pairs[0])
        elif pairs[0].bad.status != "good" and not pair.last_attempt and _was_written_once(pair):
            kind: Kind = "missing_run" if pair.bad.inputs else "stale_source"
            yield Finding(kind, pair.dataset, 0.25, "written for the good version, and not since", pair.old)


def _attempt_findings(history: History, weights: Mapping[Write, float]) -> Iterator[Finding]:
    told = history.runs.run_facets((write.run_id for write in weights), ("errorMessage", "runlink_outcome"))
    for write, weight in weights.items():
        kind, strength, what = _ATTEMPTS[write.state]
        yield Finding(kind, write.dataset, strength * weight, what + _why(told.get(write.run_id, {})), write)


def _is_doubtful(attempt: Write, pair: Pair) -> bool:
    """It may have been an extra run, or one that had nothing to do; or later runs may have covered for it."""
    failed = _ATTEMPTS[attempt.state][0] == "failed_run"
    return not pair.last_attempt or (not failed and len(pair.times) > 2 and not pair.overdue)


def stale_input_findings(history: History, top: Pair) -> Iterator[Finding]:
    """For data that is only old, where it has too little history to have a schedule."""
    tables = [state for state in top.bad.upstream() if state.is_table and state.version]
    built = max((state.version.at for state in tables if state.version), default=None)
    if built is None or top.bad.status != "good":
        return
    latest = history.versions.last(Window(state.dataset, until=top.read_at) for state in tables)
    written = {window.dataset: version for window, version in latest.items() if version}
    since = (Window(name, max(built, version.at) + TICK, top.read_at) for name, version in written.items())
    stopped = [it for it in history.versions.last(since, "attempts").values() if it and it.state in _STOPPED]
    # The run came after the data was built, so it explains a number that is old, and no other.
    yield from _attempt_findings(history, dict.fromkeys(stopped, 0.5))
    if top.good:
        return
    sla = profiles(history, [top.dataset])[top.dataset].sla
    limit = sla.max_age if sla and sla.max_age else _OLD
    for state in tables:
        version = state.version
        if version is None or version != written.get(state.dataset):
            continue
        kind: Kind = "missing_run" if any(it.version for it in state.inputs) else "stale_source"
        if newer := [it for it in state.inputs if it.is_table and it.version != written.get(it.dataset)]:
            detail = f"not rebuilt since {moment(version.at)}, though {history.names.short(newer[0].dataset)} has been"
            yield Finding("missing_run", state.dataset, 0.4, detail, version)
        elif top.read_at - built > limit:
            yield Finding(kind, state.dataset, 0.25, f"not written for {span(top.read_at - version.at)}", version)


def _was_written_once(pair: Pair) -> bool:
    """It has no schedule to go by, but it was new when the good version read it, and is no longer."""
    if not (pair.bad.is_table and pair.old and pair.good_read_at and len(pair.times) == 1):
        return False
    return pair.good_read_at - pair.old.at < pair.read_at - pair.good_read_at


def _first_of_streak(pair: Pair) -> Write | None:
    last, since = pair.last_attempt, pair.bad.version.at if pair.bad.version else DAWN
    return next((write for write in pair.attempts if last and write.at > since and write.state == last.state), None)


def _never_made_up(pair: Pair) -> Write | None:
    """A failed run that no retry followed. Where each run adds its own rows, those are still missing."""
    gap = usual_gap([version.at for version in pair.before])
    for attempt in pair.attempts if gap else ():
        following = next((version.at for version in pair.after if version.at > attempt.at), attempt.at)
        if gap and attempt.state in ("failed", "partial", "aborted") and following - attempt.at > gap / 2:
            return attempt
    return None


def _why(facets: dict[str, Json]) -> str:
    message = text(facets.get("errorMessage"), "message") or text(facets.get("runlink_outcome"), "reason") or ""
    return f": {' '.join(message.split())[:200]}" if message.strip() else ""


def _overdue(pair: Pair, next_version: datetime, is_top: bool) -> Finding:
    last, gap = pair.times[-1], usual_gap(pair.times)
    assert gap is not None
    detail = f"not written since {moment(last)}, though it usually is every {span(gap)}"
    if not is_top and next_version - pair.read_at < gap:
        detail = f"written {span(next_version - pair.read_at)} after it was read, so its reader got the version before"
    long_dead = pair.good_read_at is not None and pair.good_read_at > last and is_overdue(pair.times, pair.good_read_at)
    kind: Kind = "missing_run" if pair.bad.inputs else "stale_source"
    return Finding(
        kind, pair.dataset, 0.15 if long_dead else 0.85, detail, pair.bad.version, at=min(last + gap, pair.read_at)
    )
