"""The stretches of time in which a dataset itself was bad or unusual."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain

from runlink.core.checks import Check
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.decisions import Spans, is_accepted, unaccepted
from runlink.quality.figures.model import Anomaly, Stretch
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.reads.failures import Periods
from runlink.store.reads.partitions import WHOLE, ByPart
from runlink.store.reads.versions import Observation, Write
from runlink.store.reads.windows import DAWN, NEVER, TICK, Window

LAPSE = timedelta(days=7)
"""Where no new version can end a failure, a check that the others have run without for this long has been removed."""
PASSES = ("passed", "warned")


class WrongParts:
    """A write of one part leaves the others as they were, so each part is wrong for its own stretch of time."""

    def __init__(self, spans: Iterable[tuple[str, datetime, datetime]], at: datetime) -> None:
        """Each part, with when it began and ceased to be wrong. What ended after `at` has not ended."""
        self.spans = tuple((part, since, as_of(at, until)) for part, since, until in spans)
        self.until = max(until for _, _, until in self.spans)
        self._by_part = ByPart((part, (since, until)) for part, since, until in self.spans)

    def among(self, parts: Iterable[str], time: datetime) -> bool:
        """Whether a reader of these parts got wrong rows."""
        return any(_is_during(*span, time) for found in self._by_part.overlapping(parts) for span in found)


@dataclass(eq=False, slots=True, repr=False)
class Wrong:
    """A stretch of time in which a dataset gave its readers wrong data."""

    dataset: Dataset
    write: Write | None
    """The first version that holds it, or the attempt that spoiled the table. None where no known job writes."""
    since: datetime
    until: datetime
    """When it ended, or `NEVER`."""
    _: KW_ONLY
    parts: WrongParts | None = None
    """Set when its dataset is written or checked in parts."""
    is_kept: bool = False
    """Whether later versions kept the wrong rows."""

    def covers(self, time: datetime, parts: Iterable[str] = WHOLE) -> bool:
        return self.parts.among(parts, time) if self.parts else _is_during(self.since, self.until, time)


@dataclass(eq=False, slots=True)
class Fault(Wrong):
    """The dataset itself was bad or unusual."""

    failures: dict[Check, str] = field(default_factory=dict)
    """Each failed check, with the run that made it. A partial write needs none."""
    failed_at: datetime = DAWN
    """When the last of them failed."""
    stretch: Stretch | None = None
    """Set when it is only unusual. Such a fault lasts over any number of versions."""
    missing: Periods | None = None
    """Of a partial write that named its failed batches, those that have not been built since."""

    @property
    def unusual(self) -> bool:
        return self.stretch is not None

    @property
    def is_spoiled(self) -> bool:
        return self.write is not None and self.write.state in ("partial", "emptied")

    @property
    def can_be_kept(self) -> bool:
        """The next version's checks would not show whether it is still there."""
        return self.is_spoiled or any(check.batch for check in self.failures)

    @property
    def anomalies(self) -> list[Anomaly]:
        return self.stretch.anomalies if self.stretch else []

    @property
    def order(self) -> tuple[bool, datetime, Dataset, timedelta]:
        """What a check said comes before what Runlink noticed; then the earliest, and the longest."""
        return self.unusual, self.since, self.dataset, NEVER - self.until


@dataclass(eq=False, slots=True, repr=False)
class Taint(Wrong):
    """What a fault did to one dataset, over any number of versions. That of a view or a dashboard has no `write`."""

    fault: Fault
    """The first that reached it."""
    parent: Taint | None = None
    last: Write | None = None
    """The last version that read the wrong data."""
    children: list[Taint] = field(default_factory=list)
    """What it reached directly. Two faults that meet share all that lies beyond."""


def failed_versions(
    history: History, virtual: VirtualDatasets, windows: Iterable[Window], at: datetime, unread: Spans | None = None
) -> list[Fault]:
    """The faults that end with the next version, if not before. Those that were accepted are left out."""
    versions, to_read = history.versions, partial(unaccepted, history, at, unread=unread)
    whole = (it for it in windows if it.dataset not in history.partitions.datasets)
    read = versions.observations((part for window in whole for part in to_read(window)), "failed")
    failed = [(window.dataset, seen) for window, found in read.items() for seen in found]
    current = versions.last(Window(dataset, until=seen.at) for dataset, seen in failed)
    tried = versions.writes((Window(name, seen.at, seen.at) for name, seen in failed if seen.own), which="attempts")
    views = virtual.views({dataset for dataset, _ in failed})

    by_write: dict[tuple[Dataset, Write | None], Fault] = {}
    for name, seen in failed:
        attempts = tried[Window(name, seen.at, seen.at)] if seen.own else []
        write = next((it for it in attempts if it.run_id == seen.run_id), current[Window(name, until=seen.at)])
        fault = by_write.setdefault((name, write), Fault(name, write, write.at if write else seen.at, NEVER))
        fault.failures |= {check: seen.run_id for check in seen.checks if check.outcome == "failed"}
        fault.failed_at = seen.at

    ends = versions.replaced((it.dataset, it.since) for it in by_write.values())
    faults, moving = [], {}
    for fault in by_write.values():
        fault.until = as_of(at, end := ends[fault.dataset, fault.since])
        if not fault.write or (fault.dataset in views and fault.write.state == "written"):
            moving[fault] = to_read(Window(fault.dataset, fault.since, min(at, end - TICK)))
        elif not is_accepted(history, at, fault.dataset, fault.since):
            faults.append(fault)
    results = versions.observations(chain.from_iterable(moving.values()), "checks")
    for fault, spans in moving.items():
        faults += _while_failing(fault, (seen for span in spans for seen in results[span]))
    return faults


def _while_failing(version: Fault, results: Iterable[Observation]) -> Iterator[Fault]:
    """The data of a view or a source changes with no new version, so there the latest result of each check stands."""
    failing: dict[object, tuple[Check, Observation]] = {}
    passed: set[object] = set()
    fault, clear_since = None, version.write.at if version.write else None
    for seen in results:
        failing = {key: (check, when) for key, (check, when) in failing.items() if seen.at - when.at <= LAPSE}
        for check in sorted(seen.checks, key=lambda check: check.outcome == "failed"):
            if check.outcome == "failed":
                failing[identity(check)] = check, seen
            elif check.outcome in PASSES:
                failing.pop(identity(check), None)
                passed.add(identity(check))
        if failing:
            since = clear_since if clear_since and passed.isdisjoint(failing) else seen.at
            fault = fault or replace(version, since=since)
            fault.failures = {check: when.run_id for check, when in failing.values()}
            fault.failed_at = max(when.at for _, when in failing.values())
        elif fault:
            yield replace(fault, until=seen.at)
            fault = clear_since = None
    if fault:
        yield fault


def unusual_faults(history: History, stretches: Iterable[Stretch], at: datetime) -> list[Fault]:
    """Figures that someone has accepted were right all along, and make no fault."""
    wrong = (it for it in stretches if not it.accepted and not is_accepted(history, at, it.dataset, it.since))
    windows = {it: Window(it.dataset, it.since, it.since) for it in wrong}
    writes = history.versions.last(windows.values())
    return [Fault(it.dataset, writes[window], it.since, it.until, stretch=it) for it, window in windows.items()]


def identity(check: Check) -> tuple[object, ...]:
    """What makes two results be of one check."""
    return check.name or check.assertion, check.columns, check.batch


def check_key(check: Check) -> tuple[object, ...]:
    """The same whatever the batch, since a new version often comes with a new one."""
    return identity(check)[:2]


def lapse_before(time: datetime) -> datetime:
    return max(time, DAWN + LAPSE) - LAPSE


def as_of(at: datetime, end: datetime) -> datetime:
    return end if end <= at else NEVER


def _is_during(since: datetime, until: datetime, time: datetime) -> bool:
    return since <= time and (time < until or until == NEVER)
