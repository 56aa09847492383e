"""A dataset's faults, joined from the first wrong version until there is proof that it is right again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from runlink.core.checks import Check
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.decisions import unaccepted
from runlink.quality.taint.faults import LAPSE, PASSES, Fault, check_key, failed_versions, lapse_before
from runlink.quality.taint.lasting_faults import USUAL_WAIT, lasting_faults
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.failures import Failures, Streak
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

_Verdicts = dict[object, tuple[datetime, Check]]
"""The last result of each check that could run, by `check_key`."""


@dataclass(eq=False, slots=True)
class Episode:
    faults: list[Fault]
    """Oldest first. Each lasts over any number of versions, and between two of them nothing was proven."""
    until: datetime
    """When the failed checks passed or the figures were back, or `NEVER`."""
    failing: list[Check] = field(default_factory=list)
    """The checks that had failed, and not passed since, by the end of its last fault. Not for showing to a viewer."""
    unproven: list[tuple[Check, Window]] = field(default_factory=list)
    """Each check that had failed, with the time from the end of a fault until it ran again."""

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
    failures = Failures(history.connection, history.names)
    lasting, whole = lasting_faults(history, horizons, at), horizons.keys() - history.partitions.datasets
    # Parts go wrong and are mended one by one, so their faults overlap and are not joined.
    found = list(_episodes(history, [[it] for it in lasting if it.parts and it.until > horizons[it.dataset]], at))
    earlier = failures.last(Window(name, until=lapse_before(horizons[name])) for name in whole)
    starts = {window.dataset: time or DAWN for window, time in earlier.items()}
    while starts:
        windows = (it for name in starts for it in unaccepted(history, at, Window(name, starts[name], at)))
        streaks: dict[Dataset, list[Streak]] = {}
        for window, its in failures.streaks(windows, virtual.views(starts)).items():
            streaks.setdefault(window.dataset, []).extend(its)
        recent = {name: its for name, its in streaks.items() if its and (its[-1].replaced or NEVER) > horizons[name]}
        unread = {name: [it.middle for it in its if it.middle] for name, its in recent.items()}
        faults = failed_versions(history, virtual, (Window(it, recent[it][0].first, at) for it in recent), at, unread)
        # The first fault of a streak lasts through the middle that was not read.
        across = {(name, since): until + TICK for name, spans in unread.items() for since, until in spans}
        faults = [replace(it, until=across.get((it.dataset, it.until), it.until)) for it in faults]
        faults += (it for it in lasting if it.dataset in starts and it.until >= starts[it.dataset])
        episodes = _episodes(history, _joined(faults), at)
        new = [it for it in episodes if it.faults[-1].until > horizons[it.dataset]]
        # Older failures are read only where an episode may have begun among them.
        starts = {it.dataset: DAWN for it in new if it.since <= starts[it.dataset] != DAWN}
        found += (it for it in new if it.dataset not in starts)
    return sorted(found, key=lambda it: (it.dataset, it.since))


def _joined(faults: list[Fault]) -> list[list[Fault]]:
    """For each dataset. Those that overlap or follow on from each other are one."""
    found: dict[Dataset, list[Fault]] = {}
    for fault in sorted(faults, key=lambda it: it.order):
        joined = found.setdefault(fault.dataset, [])
        if not joined or fault.since > joined[-1].until:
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
    return list(found.values())


def _episodes(history: History, series: list[list[Fault]], at: datetime) -> Iterator[Episode]:
    """Each series has some of one dataset's faults, one after the other."""
    failing = _failing(history, series, at)
    waits = {
        fault: Window(fault.dataset, fault.until, following)
        for faults in series
        for fault, following in zip(faults, [*(it.since - TICK for it in faults[1:]), at], strict=True)
        if failing[fault] and fault.until <= min(following, NEVER - USUAL_WAIT)
    }
    passes = _passes(history, waits, failing)
    for faults in series:
        episode = Episode([], NEVER)
        for fault in faults:
            passed = {check: passes.get(fault, {}).get(key, NEVER) for key, (_, check) in failing[fault].items()}
            episode.faults.append(fault)
            episode.until, episode.failing = max(passed.values(), default=fault.until), list(passed)
            if wait := waits.get(fault):
                episode.unproven += ((it, wait._replace(until=min(wait.until, time))) for it, time in passed.items())
            if episode.until != NEVER or fault is faults[-1]:
                yield episode
                episode = Episode([], NEVER)


def _verdicts(results: Iterable[tuple[datetime, Iterable[Check]]]) -> _Verdicts:
    """`results` are oldest first."""
    ran = ((time, it) for time, checks in results for it in sorted(checks, key=lambda it: it.outcome == "failed"))
    return {check_key(it): (time, it) for time, it in ran if it.outcome in ("failed", *PASSES)}


def _failing(history: History, series: list[list[Fault]], at: datetime) -> dict[Fault, _Verdicts]:
    """Each fault's own failed checks, and those that failed on an earlier version and have not run since."""
    windows: dict[Fault, list[Window]] = {}
    for faults in series:
        for fault, start in zip(faults, [faults[0].since, *(it.until for it in faults)], strict=False):
            span = Window(fault.dataset, max(start, lapse_before(fault.failed_at)), min(at, fault.until - TICK))
            windows[fault] = [] if fault.parts else unaccepted(history, at, span)
    results = Failures(history.connection, history.names).results(it for its in windows.values() for it in its)
    failing = {}
    for faults in series:
        latest: _Verdicts = {}
        for fault in faults:
            latest |= _verdicts(it for window in windows[fault] for it in results[window])
            since = lapse_before(max(fault.since, fault.failed_at))
            latest = {key: it for key, it in latest.items() if it[1].outcome == "failed" and it[0] >= since}
            failing[fault] = latest | _verdicts([(fault.failed_at, fault.failures)])
    return failing


def _passes(
    history: History, waits: Mapping[Fault, Window], failing: Mapping[Fault, _Verdicts]
) -> dict[Fault, dict[object, datetime]]:
    """When each of a fault's checks first passed, in the time after it."""
    failures, found = Failures(history.connection, history.names), dict[Fault, dict[object, datetime]]()
    soon = {it: window._replace(until=min(window.until, window.since + USUAL_WAIT)) for it, window in waits.items()}
    for windows in (soon, waits):
        windows = {it: window for it, window in windows.items() if failing[it].keys() - found.get(it, {}).keys()}
        results, checked = failures.results(windows.values()), history.versions.last_checked(windows.values())
        for fault, window in windows.items():
            ran = [(check_key(it), it.outcome, time) for time, checks in results[window] for it in checks]
            found[fault] = {key: time for key, outcome, time in reversed(ran) if outcome in PASSES}
            # A check that the others have long run without has been removed.
            for key in failing[fault].keys() - {key for key, _, _ in ran}:
                lapse = max(window.since, min(failing[fault][key][0], NEVER - LAPSE) + LAPSE)
                found[fault] |= {key: lapse} if (checked[window] or DAWN) >= lapse else {}
    return found
