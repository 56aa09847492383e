"""A dataset's faults, joined from the first wrong version until there is proof that it is right again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from runlink.core.checks import Check
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.decisions import accepted_periods
from runlink.quality.taint.faults import LAPSE, PASSES, Fault, Spans, check_key, failed_versions, lapse_before, outside
from runlink.quality.taint.lasting_faults import USUAL_WAIT, lasting_faults
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.failures import Failures, Streak
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

Verdicts = dict[tuple[object, ...], tuple[datetime, Check]]
"""The last result of each check that could run, by `check_key`."""


@dataclass(eq=False, slots=True)
class Episode:
    faults: list[Fault]
    """Oldest first. Each lasts over any number of versions, and between two of them nothing was proven."""
    until: datetime
    """When the failed checks passed or the figures were back, or `NEVER`."""
    failing: list[Check] = field(default_factory=list)
    """The checks that had failed, and not passed since, by the end of its last fault. Not for showing to a viewer."""

    @property
    def dataset(self) -> Dataset:
        return self.faults[0].dataset

    @property
    def since(self) -> datetime:
        return self.faults[0].since

    @property
    def unusual(self) -> bool:
        return self.faults[0].unusual


def find_episodes(
    history: History, virtual: VirtualDatasets, horizons: Mapping[Dataset, datetime], at: datetime
) -> list[Episode]:
    """Those of each dataset whose data was still wrong after its horizon, however long before it they began."""
    failures, accepted = Failures(history.connection, history.names), accepted_periods(history, at)
    lasting, whole = lasting_faults(history, horizons, at), horizons.keys() - history.partitions.datasets
    found = [Episode([it], it.until, [*it.failures]) for it in lasting if it.parts and it.until > horizons[it.dataset]]
    earlier = failures.last(Window(name, until=lapse_before(horizons[name])) for name in whole)
    starts = {window.dataset: time or DAWN for window, time in earlier.items()}
    while starts:
        windows = (it for name in starts for it in outside(Window(name, starts[name], at), accepted.get(name, ())))
        streaks: dict[Dataset, list[Streak]] = {}
        for window, its in failures.streaks(windows, virtual.views(starts)).items():
            streaks.setdefault(window.dataset, []).extend(its)
        recent = {name: its for name, its in streaks.items() if its and (its[-1].replaced or NEVER) > horizons[name]}
        unread = {name: [it.middle for it in its if it.middle] for name, its in recent.items()}
        faults = failed_versions(history, virtual, (Window(it, recent[it][0].first, at) for it in recent), at, unread)
        faults += (it for it in lasting if it.dataset in starts and it.until >= starts[it.dataset])
        episodes = _episodes(history, _joined(faults, unread), at)
        new = [it for it in episodes if it.faults[-1].until > horizons[it.dataset]]
        # Older failures are read only where an episode may have begun among them.
        starts = {it.dataset: DAWN for it in new if it.since <= starts[it.dataset] != DAWN}
        found += (it for it in new if it.dataset not in starts)
    return sorted(found, key=lambda it: (it.dataset, it.since))


def _joined(faults: list[Fault], unread: Spans) -> dict[Dataset, list[Fault]]:
    """Those that overlap or follow on from each other, directly or across the unread middle of a streak, are one."""
    across = {(name, since): until + TICK for name, spans in unread.items() for since, until in spans}
    found: dict[Dataset, list[Fault]] = {}
    for fault in sorted(faults, key=lambda it: it.order):
        joined = found.setdefault(fault.dataset, [])
        if not joined or fault.since > across.get((fault.dataset, joined[-1].until), joined[-1].until):
            joined.append(fault)
            continue
        first = joined[-1]
        longest = [it for it in (first, fault) if it.until == max(first.until, fault.until)]
        missing = sorted({period for it in longest for period in it.missing or ()})
        joined[-1] = replace(
            first,
            until=longest[0].until,
            failures=(longest[0].failures | longest[-1].failures) or first.failures,
            failed_at=max(first.failed_at, fault.failed_at),
            is_kept=any(it.is_kept for it in longest),
            missing=missing if all(it.missing for it in longest) else None,
        )
    return found


def _episodes(history: History, faults: Mapping[Dataset, list[Fault]], at: datetime) -> Iterator[Episode]:
    failing = _failing(history, faults, at)
    waits = {
        fault: Window(name, fault.until, following)
        for name, found in faults.items()
        for fault, following in zip(found, [*(it.since - TICK for it in found[1:]), at], strict=True)
        if failing[fault] and fault.until <= min(following, NEVER - USUAL_WAIT)
    }
    proofs = _proofs(history, waits, failing)
    for found in faults.values():
        start = 0
        for end, fault in enumerate(found, 1):
            until = proofs.get(fault, NEVER) if failing[fault] else fault.until
            if until != NEVER or end == len(found):
                yield Episode(found[start:end], until, [check for _, check in failing[fault].values()])
                start = end


def verdicts(results: Iterable[tuple[datetime, Iterable[Check]]]) -> Verdicts:
    """`results` are oldest first."""
    ran = ((time, it) for time, checks in results for it in sorted(checks, key=lambda it: it.outcome == "failed"))
    return {check_key(it): (time, it) for time, it in ran if it.outcome not in ("errored", "skipped")}


def _failing(history: History, faults: Mapping[Dataset, list[Fault]], at: datetime) -> dict[Fault, Verdicts]:
    """Each fault's own failed checks, and those that failed on an earlier version and have not run since."""
    accepted, windows = accepted_periods(history, at), dict[Fault, list[Window]]()
    for name, found in faults.items():
        for fault, start in zip(found, [found[0].since, *(it.until for it in found)], strict=False):
            span = Window(name, max(start, lapse_before(fault.failed_at)), min(at, fault.until - TICK))
            windows[fault] = outside(span, accepted.get(name, ()))
    results = Failures(history.connection, history.names).results(it for its in windows.values() for it in its)
    failing = {}
    for found in faults.values():
        latest: Verdicts = {}
        for fault in found:
            latest |= verdicts(it for window in windows[fault] for it in results[window])
            since = lapse_before(max(fault.since, fault.failed_at))
            latest = {key: it for key, it in latest.items() if it[1].outcome == "failed" and it[0] >= since}
            failing[fault] = latest | verdicts([(fault.failed_at, fault.failures)])
    return failing


def _proofs(
    history: History, waits: Mapping[Fault, Window], failing: Mapping[Fault, Verdicts]
) -> dict[Fault, datetime]:
    """When each fault's checks had all passed, in the time after it."""
    failures, found = Failures(history.connection, history.names), dict[Fault, datetime]()
    soon = {it: window._replace(until=min(window.until, window.since + USUAL_WAIT)) for it, window in waits.items()}
    for windows in (soon, waits):
        windows = {fault: window for fault, window in windows.items() if fault not in found}
        results, checked = failures.results(windows.values()), history.versions.last_checked(windows.values())
        for fault, window in windows.items():
            ran = [(check_key(it), it.outcome, time) for time, checks in results[window] for it in checks]
            passed = {key: time for key, outcome, time in reversed(ran) if outcome in PASSES}
            # A check that the others have long run without has been removed.
            for key in failing[fault].keys() - {key for key, _, _ in ran}:
                lapse = max(window.since, min(failing[fault][key][0], NEVER - LAPSE) + LAPSE)
                passed |= {key: lapse} if (checked[window] or DAWN) >= lapse else {}
            if passed.keys() >= failing[fault].keys():
                found[fault] = max(map(passed.__getitem__, failing[fault]))
    return found
