"""Finds the last time at which a dataset was good."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.deadlines.cadence import is_overdue
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.faults import check_key, lapse_before
from runlink.quality.taint.states import State, Tracer
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import TICK, Window

_MAX_VERSIONS = 1000
_MAX_STATES = 200_000


class Baseline(NamedTuple):
    good: State | None
    at: datetime | None
    anchor: State | None
    """The dataset whose versions stand for the good one's: itself, or for a dashboard one of its tables."""
    onset: datetime | None = None
    """When it stopped being good, if a check noticed."""
    passed_over: State | None = None
    """The version before the present one, when that was wrong and the present one is not known to be."""


def given_baseline(tracer: Tracer, bad: State, at: datetime) -> Baseline:
    good = tracer.state(bad.dataset, at)
    return Baseline(good, at, _newest(good))


def find_baseline(history: History, tracer: Tracer, bad: State, now: datetime, patience: timedelta) -> Baseline:
    """When no check has caught anything, that is the version before the present one, unless that was wrong."""
    if bad.status != "good":
        return _last_good(history, tracer, bad, tracer.at)
    time = _earlier_time(history, bad, now, patience)
    if time is None:
        return Baseline(None, None, None)
    earlier = tracer.state(bad.dataset, time)
    if earlier.status == "good":
        return Baseline(earlier, time, _newest(earlier))
    return _last_good(history, tracer, earlier, time)._replace(onset=None, passed_over=earlier)


def _last_good(history: History, tracer: Tracer, bad: State, at: datetime) -> Baseline:
    trail = _trail(bad)
    times = _times_to_try(history, tracer, trail, at)
    proven = _last_passed(history, bad)
    for batch in _batches(history, tracer, bad.dataset, times):
        states = tracer.states((bad.dataset, time) for time in batch)
        for time in batch:
            good = states[bad.dataset, time]
            if good.status == "good" and not _is_unproven(good, proven):
                onset = min((it for it in times if it > time), default=None)
                good, time = _end_of_build(history, tracer, good, time, onset)
                datasets = {state.dataset for state in trail}
                anchor = next((s for s in good.upstream() if s.version and s.dataset in datasets), _newest(good))
                return Baseline(good, time, anchor, onset)
    return Baseline(None, None, None)


def _end_of_build(
    history: History, tracer: Tracer, good: State, time: datetime, onset: datetime | None
) -> tuple[State, datetime]:
    """A dashboard shows several tables, and the build that wrote one at `time` may not have reached the others."""
    if good.is_table or onset is None:
        return good, time
    shown = (it.dataset for it in good.upstream(through_tables=False))
    later = history.versions.writes((Window(name, time + TICK, time + (onset - time) / 2) for name in shown), 1)
    end = max((it.at for found in later.values() for it in found), default=time)
    state = tracer.state(good.dataset, end)
    return (state, end) if state.status == "good" else (good, time)


def _batches(history: History, tracer: Tracer, dataset: Dataset, times: list[datetime]) -> Iterator[list[datetime]]:
    """Each time costs a walk upstream. The answer is nearly always among the first few, or else before a long fault."""
    yield from (times[:2], times[2:6])
    # Finding when it was wrong costs less than those walks, but grows with the period that is looked at.
    for older in filter(None, (times[6:40], times[40:])):
        damage = Damage(history, older[-1], tracer.at, [dataset], tracer.judge)
        left, size = [time for time in older if not damage.is_wrong(dataset, time)], 2
        while left and len(tracer) < _MAX_STATES:
            yield left[:size]
            left, size = left[size:], min(16, 2 * size)


def _last_passed(history: History, bad: State) -> tuple[Dataset, datetime] | None:
    """When the checks that now fail last passed, if they ever did."""
    fault = bad.cause
    if not fault or not fault.failures:
        return None
    names = set(map(check_key, fault.failures))
    window = Window(fault.dataset, lapse_before(lapse_before(fault.since)), fault.since - TICK)
    for seen in reversed(history.versions.observations([window], "checks")[window]):
        if any(it.outcome == "passed" and check_key(it) in names for it in seen.checks):
            return fault.dataset, seen.at
    return None


def _is_unproven(state: State, proven: tuple[Dataset, datetime] | None) -> bool:
    """A version that those checks never saw may be as wrong as the one that they failed."""
    tables = (it for it in state.upstream() if it.is_table) if proven else ()
    return any(proven and it.version and it.dataset == proven[0] and it.version.at > proven[1] for it in tables)


def _trail(state: State) -> list[State]:
    """From a view or dashboard to the table, or the failed check, that makes it wrong."""
    trail = {state: None}
    while not state.is_table and not state.fault and state.source:
        wrong = [it for it in state.inputs if it.status != "good" and it not in trail]
        if not wrong:
            break
        state = min(wrong, key=lambda it: state.source not in (it.fault, it.source))
        trail[state] = None
    return list(trail)


def _newest(state: State) -> State | None:
    written = {it: it.version.at for it in state.upstream(through_tables=False) if it.version}
    return max(written, key=written.__getitem__, default=None)


def _times_to_try(history: History, tracer: Tracer, trail: list[State], at: datetime) -> list[datetime]:
    """Newest first."""
    versions = history.versions.writes((Window(state.dataset, until=at) for state in trail), _MAX_VERSIONS)
    times = {version.at for found in versions.values() for version in found}
    last = trail[-1]
    if last.fault and not last.is_table:  # Its data moves, so it was good when it was last checked.
        before = last.fault.since - TICK
        (passed,) = history.versions.last_checked([Window(last.dataset, until=before)]).values()
        if last.fault.unusual:
            (seen,) = tracer.judge.readings.at([(last.dataset, before)]).values()
            passed = seen.at if seen else None
        times = {time for time in times if time < last.fault.since} | {last.fault.since, passed or last.fault.since}
    # Building a view again mends nothing, and a project may have hundreds.
    wrong = {time for time in times if time >= start} if (start := _wrong_since(last, versions.values())) else set()
    return sorted(times.difference(sorted(wrong)[1:]), reverse=True)[:_MAX_VERSIONS]


def _wrong_since(last: State, versions: Collection[list[Write]]) -> datetime | None:
    """Since when the end of a trail has been as wrong as it is, and each step of the trail has had its inputs."""
    start = last.fault.since if last.fault else last.version.at if last.version and last.is_table else None
    changes = (new.at for writes in versions for new, old in pairwise(writes) if new.inputs_key != old.inputs_key)
    firsts = (writes[-1].at for writes in versions if writes)
    return start and max([start, *changes, *firsts])


def _earlier_time(history: History, state: State, now: datetime, patience: timedelta) -> datetime | None:
    newest = _newest(state)
    if not newest or not newest.version:
        return None
    writes = history.versions.history(newest.dataset, at=now, limit=30, attempts=True)
    times = [write.at for write in writes if write.state == "written"] or [newest.version.at]
    stalled = writes[0].state in ("failed", "skipped", "aborted") or is_overdue(times[::-1], now, patience)
    return next(iter(times if stalled else times[1:]), None)
