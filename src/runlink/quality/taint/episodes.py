"""A dataset's faults, joined from the first wrong version until there is proof that it is right again."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.decisions import accepted_periods
from runlink.quality.taint.faults import LAPSE, Fault, check_key, find_faults, outside, part_faults
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.failures import Failures, Streak
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

_USUAL_WAIT = timedelta(hours=25)


@dataclass(eq=False, slots=True)
class Episode:
    faults: list[Fault]
    """Oldest first. Each lasts over any number of versions, and between two of them nothing was proven."""
    until: datetime
    """When the failed checks passed or the figures were back, or `NEVER`."""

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
    accepted = accepted_periods(history, at)
    in_parts = part_faults(history, horizons.keys() & history.partitions.datasets, at)
    whole = (Window(name, until=at) for name in horizons if name not in in_parts)
    windows = [span for window in whole for span in outside(window, accepted.get(window.dataset, ()))]
    checked, partial = failures.streaks(windows, virtual.views(horizons)), failures.failed_writes(windows, partial=True)
    streaks: dict[Dataset, list[Streak]] = {}
    for window in windows:
        both = [*checked[window], *(Streak(time, time, None, None) for time in partial[window])]
        streaks.setdefault(window.dataset, []).extend(sorted(both, key=_first))
    # One more than the horizon asks for, to see where the earliest episode begins.
    depths = {
        name: min(len(found), 1 + len(found) - bisect_left(found, horizons[name], key=_first))
        for name, found in streaks.items()
        if found and (found[-1].replaced or NEVER) > horizons[name]
    }
    found = {name: [Episode([it], it.until) for it in faults] for name, faults in in_parts.items()}
    while depths:
        found |= _episodes(history, virtual, {name: streaks[name][-depth:] for name, depth in depths.items()}, at)
        depths = {
            name: 4 * depth
            for name, depth in depths.items()
            if depth < len(streaks[name]) and found[name] and found[name][0].faults[-1].until > horizons[name]
        }
    return [it for name, episodes in found.items() for it in episodes if it.faults[-1].until > horizons[name]]


def _first(streak: Streak) -> datetime:
    return streak.first


def _episodes(
    history: History, virtual: VirtualDatasets, streaks: Mapping[Dataset, list[Streak]], at: datetime
) -> dict[Dataset, list[Episode]]:
    middles = {name: [it.middle for it in found if it.middle] for name, found in streaks.items()}
    starts = {name: found[0].first for name, found in streaks.items()}
    faults = {
        name: _joined(it, middles[name]) for name, it in find_faults(history, virtual, starts, at, middles).items()
    }
    waits: dict[Fault, tuple[Window, datetime]] = {}
    for name, found in faults.items():
        for fault, following in zip(found, [*(it.since - TICK for it in found[1:]), at], strict=False):
            if fault.failures and fault.until <= min(following, NEVER - _USUAL_WAIT):
                last = streaks[name][bisect_right(streaks[name], fault.until - TICK, key=_first) - 1].last
                waits[fault] = Window(name, fault.until, following), min(last, fault.until)
    proofs = _proofs(history, waits)
    episodes: dict[Dataset, list[Episode]] = {name: [] for name in streaks}
    for name, found in faults.items():
        for fault in found:
            if not episodes[name] or episodes[name][-1].until != NEVER:
                episodes[name].append(Episode([], NEVER))
            episodes[name][-1].faults.append(fault)
            episodes[name][-1].until = proofs.get(fault, NEVER) if fault.failures else fault.until
    return episodes


def _joined(faults: list[Fault], unread: list[tuple[datetime, datetime]]) -> list[Fault]:
    """Those that follow on from each other, directly or across the unread middle of a streak, are one."""
    across = {since: until + TICK for since, until in unread}
    joined: list[Fault] = []
    for fault in faults:
        if joined and fault.since <= across.get(joined[-1].until, joined[-1].until):
            last = joined[-1]
            joined[-1] = replace(last, until=max(last.until, fault.until), failures=fault.failures or last.failures)
        else:
            joined.append(fault)
    return joined


def _proofs(history: History, waits: Mapping[Fault, tuple[Window, datetime]]) -> dict[Fault, datetime]:
    """When each fault's checks had all passed, given the time after it and that of its last failure."""
    failures, found = Failures(history.connection, history.names), dict[Fault, datetime]()
    # The proof nearly always comes with the next version, and then the months after it need not be read.
    soon = {
        it: window._replace(until=min(window.until, window.since + _USUAL_WAIT)) for it, (window, _) in waits.items()
    }
    for windows in (soon, {fault: window for fault, (window, _) in waits.items()}):
        windows = {fault: window for fault, window in windows.items() if fault not in found}
        results = failures.first_results(windows.values())
        checked = history.versions.last_checked(windows.values())
        for fault, window in windows.items():
            owed, tried = set(map(check_key, fault.failures)), set[object]()
            for time, checks in results[window]:
                owed -= {check_key(it) for it in checks if it.outcome in ("passed", "warned")}
                tried.update(map(check_key, checks))
                if not owed:
                    found[fault] = time
                    break
            # A check that the others have long run without has been removed.
            lapse = max(window.since, min(waits[fault][1], NEVER - LAPSE) + LAPSE)
            if owed and owed.isdisjoint(tried) and (checked[window] or DAWN) >= lapse:
                found[fault] = lapse
    return found
