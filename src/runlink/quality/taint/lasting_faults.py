"""Faults that the next version need not end: a failed part or batch, and a write that left rows out.

Each lasts until those rows are written again, or the check passes on them or on all that they lie in.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta

from runlink.core.checks import Check
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.decisions import is_accepted
from runlink.quality.taint.faults import PASSES, Fault, WrongParts, as_of, check_key, identity
from runlink.store.reads.failures import Failures, Periods
from runlink.store.reads.partitions import WHOLE, ByPart
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

USUAL_WAIT = timedelta(hours=25)
"""A repair nearly always comes with the next version, and then the months after it need not be read."""


def lasting_faults(history: History, datasets: Collection[Dataset], at: datetime) -> list[Fault]:
    """All that there have been. Those that were accepted are left out."""
    in_parts, windows = history.partitions.datasets, [Window(name, until=at) for name in datasets]
    starts = Failures(history.connection, history.names).first_failed_batch(windows)
    failed = history.versions.observations((it for it in windows if it.dataset in in_parts), "failed")
    starts |= {window.dataset: found[0].at for window, found in failed.items() if found}
    faults = [it for name, since in starts.items() for it in _failed_parts(history, Window(name, since, at))]
    partial = (it for found in history.versions.writes(windows, which="partial").values() for it in found)
    faults += _partial_writes(history, [it for it in partial if not is_accepted(history, at, it.dataset, it.at)], at)
    whole = [it for it in faults if it.dataset not in in_parts]
    replaced = history.versions.replaced((it.dataset, it.since) for it in whole)
    for fault in whole:
        fault.parts, fault.is_kept = None, as_of(at, replaced[fault.dataset, fault.since]) < fault.until
    return faults


def _failed_parts(history: History, window: Window) -> Iterator[Fault]:
    """Failures with no pass of their checks in between are one fault, so that a daily failure is one incident."""
    (name, _, at), partitions = window, history.partitions
    results = [(part, seen, check) for part, seen in partitions.checks(window) for check in seen.checks]
    passes: dict[object, list[tuple[str, datetime]]] = {}
    for part, seen, check in results:
        if check.outcome in PASSES:
            passes.setdefault(check_key(check), []).append((_checked_rows(part, check), seen.at))
    passed = {key: ByPart(found) for key, found in passes.items()}
    streaks: list[list[tuple[tuple[str, datetime, datetime], Check, str, datetime]]] = []
    failed_at, ends_at = DAWN, DAWN
    for part, seen, check in results:
        if check.outcome != "failed" or not (check.batch or name in partitions.datasets):
            continue
        write = None if seen.own else partitions.last(name, [part], seen.at)
        since = write.at if write else seen.at
        if any(is_accepted(history, at, name, time) for time in (since, seen.at)):
            continue
        own = passed.get(check_key(check)) or ByPart(())
        proofs = own.holding(_checked_rows(part, check))
        until = as_of(at, min(partitions.rewritten(name, part, seen.at), _first_after(proofs, seen.at)))
        if since > ends_at or _first_after(own.overlapping(WHOLE), failed_at) < seen.at:
            streaks.append([])
            ends_at = until
        streaks[-1].append(((part, since, until), check, seen.run_id, seen.at))
        failed_at, ends_at = seen.at, max(ends_at, until)
    for streak in streaks:
        wrong = WrongParts((it[0] for it in streak), at)
        part, since, _ = min(wrong.spans, key=lambda span: span[1])
        latest = {identity(check): (check, run_id) for span, check, run_id, _ in streak if span[2] == wrong.until}
        write = partitions.last(name, [part], since)
        yield Fault(name, write, since, wrong.until, dict(latest.values()), streak[-1][3], parts=wrong)


def _checked_rows(part: str, check: Check) -> str:
    """A batch is named as a part of what it was taken from."""
    return f"{part}/{check.batch}" if check.batch and check.batch != part else part


def _first_after(lists: Iterable[list[datetime]], time: datetime) -> datetime:
    return min((it[n] for it in lists if (n := bisect_right(it, time)) < len(it)), default=NEVER)


def _partial_writes(history: History, writes: list[Write], at: datetime) -> Iterator[Fault]:
    partitions, failures = history.partitions, Failures(history.connection, history.names)
    wholes = history.versions.replaced(((it.dataset, it.at) for it in writes), "whole")
    failed = failures.batches((it.run_id for it in writes), "failedBatches")
    for write in writes:
        name, since = write.dataset, write.at
        fault = Fault(name, write, since, as_of(at, wholes[name, since]), missing=failed.get(write.run_id))
        if name in partitions.datasets:
            spans = ((part, since, partitions.rewritten(name, part, since)) for part in partitions.written(write))
            fault.parts = WrongParts(spans, at)
            fault.until = fault.parts.until
        elif fault.missing:
            soon, end = min(since, NEVER - 2 * USUAL_WAIT) + USUAL_WAIT, min(at, fault.until)
            _fill(history, fault, Window(name, since, min(soon, end)))
            _fill(history, fault, Window(name, soon + TICK, end))
        yield fault


def _fill(history: History, fault: Fault, window: Window) -> None:
    """Takes the batches that these versions built from those that are missing, and ends the fault with the last."""
    versions = history.versions.writes([window])[window] if fault.missing else []
    built = Failures(history.connection, history.names).batches((it.run_id for it in versions), "builtBatches")
    for version in reversed(versions):
        fault.missing = _without(fault.missing or [], built.get(version.run_id, []))
        if not fault.missing:
            fault.until = version.at
            return


def _without(periods: Periods, others: Periods) -> Periods:
    for low, high in others:
        sides = (it for start, end in periods for it in ((start, min(end, low)), (max(start, high), end)))
        periods = [(start, end) for start, end in sides if start < end]
    return periods
