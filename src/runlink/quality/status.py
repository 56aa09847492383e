"""The status of a dataset, or of one of its versions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Literal

import msgspec

from runlink.core.checks import WORST_FIRST, Check
from runlink.core.names import Dataset
from runlink.core.wording import check_name, checks_text, count, listing, moment
from runlink.lineage.history import History
from runlink.quality.figures.model import Anomaly
from runlink.quality.figures.readings import look_back
from runlink.quality.taint.episodes import Episode, find_episodes
from runlink.quality.taint.faults import PASSES, Fault, check_key, identity, lapse_before
from runlink.quality.taint.states import Moment, State, Tracer
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.partitions import WHOLE, overlap
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

HealthState = Literal["bad", "tainted", "failed", "late", "stale", "blocked", "unusual", "unproven", "good", "unknown"]
"""Worst first. `bad`: a check failed on it. `tainted`: it holds data from a bad version. `failed`: its last run did.
`late`: a `ready_by` deadline is missed. `stale`: it is older than its `max_age`. `blocked`: a failed build upstream
leaves it without new data. `unusual`: its figures moved, or it holds data from a dataset whose did. `unproven`: it was
rebuilt, and the checks that failed have not passed since."""
Checked = Literal["failed", "errored", "warned", "passed", "unchecked"]

CHECKS_TAKE = timedelta(hours=1)
"""Waiting has to end: a check may have been removed, or may run only after the DAG that waits for it."""


class Version(msgspec.Struct):
    """A write, or an attempt at one. Of a run that the viewer may not read, only what happened to the table is told."""

    state: str
    """`written`; or `failed`, `partial`, `emptied`, `skipped`, `aborted`, `running`, `unchanged` or `dropped`."""
    at: datetime
    row_count: int | None = None
    run_id: str | None = None
    job: str | None = None
    git_sha: str | None = None


class Cause(msgspec.Struct):
    """Where data went bad, or where its figures first moved."""

    namespace: str
    name: str
    since: datetime
    detail: str
    version: Version | None
    """None for a table that no known job writes."""
    checks: list[Check]
    anomalies: list[Anomaly] = []
    """The figures that are unusual, when no check has failed."""


class Status(msgspec.Struct):
    namespace: str
    name: str
    status: HealthState
    """`bad`, `tainted`, `unusual`, `good`, or `unknown`: nothing has written or checked it, nor what it shows."""
    checked: Checked
    """The worst result among its own checks."""
    label: str
    """The two in a few words, such as `good, unchecked` or `tainted by orders`."""
    version: Version | None
    written_at: datetime | None
    """For a view or a dashboard, that of the oldest table behind it."""
    attempt: Version | None
    """The last run since the version that did not make a new one."""
    cause: Cause | None
    """Its own fault when it is bad; the earliest one upstream when it is tainted; either when it is unusual."""
    checks: list[Check]
    not_rechecked: list[str] = []
    """Checks that failed on an earlier version, and have not run since."""
    measured_at: datetime | None = None
    """When Runlink measured this version. None if it has not, or had no earlier figures to judge it by."""


class Viewer:
    """Words writes and faults, leaving out what comes from runs that the viewer may not read."""

    def __init__(self, history: History, writes: Iterable[Write | None], faults: Iterable[Fault | None] = ()) -> None:
        found = [fault for fault in faults if fault]
        run_ids = {write.run_id for write in (*writes, *(fault.write for fault in found)) if write}
        run_ids.update(fault.stretch.run_id for fault in found if fault.stretch)
        self.names = history.names
        self.visible = set(history.runs.get(run_ids.union(*(fault.failures.values() for fault in found))))

    def version(self, write: Write | None) -> Version | None:
        if write is None:
            return None
        run = (write.run_id, write.job.name, write.git_sha) if write.run_id in self.visible else ()
        return Version(write.state, write.at, write.row_count, *run)

    def cause(self, fault: Fault) -> Cause:
        if fault.stretch:
            anomalies = fault.anomalies if fault.stretch.run_id in self.visible else []
            detail = f"{self.names.short(fault.dataset)} {anomalies_text(anomalies)}"
            return Cause(*fault.dataset, fault.since, detail, self.version(fault.write), [], anomalies)
        checks = [shown_check(check, run_id in self.visible) for check, run_id in fault.failures.items()]
        return Cause(*fault.dataset, fault.since, _what_is_wrong(fault, checks), self.version(fault.write), checks)


def _what_is_wrong(fault: Fault, checks: list[Check]) -> str:
    is_emptied = fault.write and fault.write.state == "emptied"
    spoiled = "it was built with --empty or --sample" if is_emptied else "a run failed after writing a part of it"
    if fault.missing:
        periods = listing([f"{moment(start)} to {moment(end)}" for start, end in fault.missing])
        return f"{spoiled if is_emptied else 'a run failed'}, and the batches from {periods} are missing"
    detail = checks_text(checks) if checks else spoiled
    batches = listing(sorted({check.batch for check in checks if check.batch}))
    if fault.until == NEVER and fault.is_kept:
        passing = f"the check passes on {batches}, " if batches else ""
        return f"{detail}; later builds keep old rows, so that holds until {passing}a full refresh or `runlink accept`"
    if fault.until == NEVER and batches and not fault.write:
        return f"{detail}; that holds until the check passes on {batches}, or `runlink accept`"
    return detail


def anomalies_text(anomalies: Sequence[Anomaly]) -> str:
    if not anomalies:
        return "has unusual figures"
    return anomalies[0].sentence + (f" (and {count(len(anomalies) - 1, 'more figure')})" if anomalies[1:] else "")


def shown_check(check: Check, visible: bool) -> Check:
    return check if visible else Check(check.assertion, check.outcome, check.name, check.columns, check.severity)


def statuses(history: History, datasets: Iterable[Dataset], at: datetime | None = None) -> dict[Dataset, Status]:
    """Each dataset as a reader would find it, now or at a past time."""
    tracer = Tracer(history, at)
    wanted = list(datasets)
    shown = history.names.shown(wanted)
    found = describe(history, tracer, [(name, tracer.at) for name in shown.values()])
    return {dataset: found[shown[dataset], tracer.at] for dataset in wanted}


def version_statuses(history: History, writes: Iterable[Write], at: datetime | None = None) -> dict[Write, Status]:
    """Each version as it was written, with every check that has seen it since. Attempts are left out."""
    versions = [write for write in writes if write.state == "written"]
    found = describe(history, Tracer(history, at), [(write.dataset, write.at) for write in versions])
    return {write: found[write.dataset, write.at] for write in versions}


def describe(history: History, tracer: Tracer, moments: Collection[Moment]) -> dict[Moment, Status]:
    states = tracer.states(moments)
    after = {it: Window(it[0], s.version.at + TICK if s.version else DAWN, it[1]) for it, s in states.items()}
    attempts = history.versions.last(after.values(), "attempts")
    results = checks_of(history, states.values(), tracer.at)
    viewer = Viewer(
        history,
        [*attempts.values(), *(state.version for state in states.values())],
        (state.cause for state in states.values()),
    )
    checkers = history.runs.get(run_id for found in results.values() for run_id in found.values())
    measured, episodes = _measured(tracer, states), _episodes(history, tracer, states.values())
    found = {}
    for it, state in states.items():
        checks = [shown_check(check, run_id in checkers) for check, run_id in results[state].items()]
        owed = _not_rechecked(state.version, checks, episodes.get(state.dataset, [])) if state.version else []
        attempt = attempts[after[it]]
        is_about_it = attempt and overlap(history.partitions.written(attempt), state.parts)
        found[it] = _status(state, checks, owed, attempt if is_about_it else None, viewer)
        found[it].measured_at = measured.get(it)
        if (cause := found[it].cause) and (fault := state.cause) and not fault.unusual:
            # It began with the first wrong version, and not the newest.
            starts = (each.since for each in episodes.get(fault.dataset, ()) if each.since <= fault.since < each.until)
            cause.since = max(starts, default=cause.since)
    return found


def _episodes(history: History, tracer: Tracer, states: Collection[State]) -> dict[Dataset, list[Episode]]:
    """Of their causes, and their own recent ones."""
    times = [(look_back(it.version.at), it.dataset) for it in states if it.version]
    times += [(fault.since, fault.dataset) for it in states if (fault := it.cause) and not fault.unusual]
    found = find_episodes(
        history, tracer.virtual, {name: time for time, name in sorted(times, reverse=True)}, tracer.at
    )
    return {name: list(own) for name, own in groupby(found, lambda it: it.dataset)}


def _not_rechecked(version: Write, checks: list[Check], episodes: list[Episode]) -> list[str]:
    ran = {check_key(it) for it in checks if it.outcome in ("failed", *PASSES)}
    owed = (check for it in episodes for check, wait in it.unproven if wait.since <= version.at <= wait.until)
    return sorted({check_name(it) for it in owed if check_key(it) not in ran})


def _measured(tracer: Tracer, states: Mapping[Moment, State]) -> dict[Moment, datetime]:
    """When Runlink last measured each, if that was since its version was written."""
    seen = tracer.judge.readings.at(states)
    return {
        moment: it.at
        for moment, state in states.items()
        if (it := seen[moment]) and (not state.version or it.at >= state.version.at)
        if tracer.judge.readings.has_baseline(state.dataset, it)
    }


def checks_of(history: History, states: Iterable[State], at: datetime) -> dict[State, dict[Check, str]]:
    """The checks that saw each state, with the run that made each. Where data moves, only the latest results."""
    states = list(states)
    ends = history.versions.replaced((state.dataset, state.version.at) for state in states if state.version)
    upto = {state: Window(state.dataset, until=state.reads_at) for state in states if not state.version}
    checked = history.versions.last_checked(upto.values())
    windows = {state: window._replace(since=lapse_before(checked[window] or DAWN)) for state, window in upto.items()}
    for state in states:
        if state.version:
            end = min(at, ends[state.dataset, state.version.at] - TICK)
            windows[state] = Window(state.dataset, state.version.at, end)
    observations = history.versions.observations(windows.values(), "checks")
    found = {}
    for state, window in windows.items():
        writer = state.version and state.version.run_id
        saw_it, is_fixed = observations[window], state.is_table
        if state.dataset in history.partitions.datasets:
            by_part = history.partitions.checks(window if state.parts == WHOLE else window._replace(until=at))
            saw_it, is_fixed = [seen for part, seen in by_part if overlap([part], state.parts)], False
        results = {
            (identity(check), is_fixed and check.outcome == "failed"): (check, seen.run_id)
            for seen in saw_it
            if not seen.own or seen.run_id == writer
            for check in seen.checks
        }
        found[state] = dict(results.values()) | (state.fault.failures if state.fault else {})
    return found


def awaited_checks(history: History, dataset: Dataset, at: datetime) -> list[str]:
    """A new version is good until its checks have run. These are the ones still to come, for a while after a write."""
    behind = VirtualDatasets(history, at).behind([dataset])[dataset]
    last_two = history.versions.writes((Window(name, until=at) for name in behind), 2).values()
    new = {Window(it[0].dataset, it[1].at, at): it[0].at for it in last_two if it[1:] and at - it[0].at < CHECKS_TAKE}
    awaited = set()
    for window, found in history.versions.observations(new, "checks").items():
        judged: dict[bool, set[str]] = {False: set(), True: set()}
        for seen in found:
            ran = (check for check in seen.checks if check.outcome not in ("errored", "skipped"))
            judged[seen.at >= new[window]].update(check.name or check.assertion for check in ran)
        awaited |= judged[False] - judged[True]
    return sorted(awaited)


def _status(state: State, checks: list[Check], owed: list[str], attempt: Write | None, viewer: Viewer) -> Status:
    outcomes = {check.outcome for check in checks}
    checked: Checked = next((it for it in WORST_FIRST if it in outcomes and it != "skipped"), "unchecked")
    fault, written = state.cause, state.written_at
    known = fault or written or checked != "unchecked"
    if fault and fault.unusual:
        label = "unusual" if fault is state.fault else f"unusual through {viewer.names.short(fault.dataset)}"
    elif fault:
        label = "bad" if fault is state.fault else f"tainted by {viewer.names.short(fault.dataset)}"
    else:
        remarks = {"unchecked": ", unchecked", "errored": ", checks errored", "warned": ", with warnings"}
        remarks["passed"] = ", not rechecked" if owed else ""
        label = f"good{remarks.get(checked, '') if state.version or checks else ''}" if known else "unknown"
    return Status(
        *state.dataset,
        status=state.status if known else "unknown",
        checked=checked,
        label=label,
        version=viewer.version(state.version),
        written_at=written,
        attempt=viewer.version(attempt),
        cause=viewer.cause(fault) if fault else None,
        checks=checks,
        not_rechecked=owed,
    )
