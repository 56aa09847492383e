"""What people have decided about incidents. Each decision is a run of one job, so it travels as any event does."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Literal
from weakref import WeakKeyDictionary

import msgspec

from runlink.core import facets
from runlink.core.context import RunContext, RunRef, derive_run_id
from runlink.core.events import Run
from runlink.core.facets import Json
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.store import facet_models
from runlink.store.keys import Job
from runlink.store.reads.windows import NEVER, TICK, Window

JOB = Job("runlink", "runlink.decision")
_FACET = "runlink_decision"

Action = Literal["ack", "accept"]
Spans = dict[Dataset, list[tuple[datetime, datetime]]]
"""Both ends of each are included."""
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Decision(msgspec.Struct, frozen=True):
    action: Action
    incident: str
    datasets: list[facet_models.Identifier]
    """The cause, then the others whose own checks or figures were wrong."""
    began: _Time
    at: _Time
    by: str | None = None
    note: str | None = None
    until: _Time | None = None
    """When their own data was right again, if it is. A later fault is no part of the decision."""

    @property
    def subjects(self) -> list[Dataset]:
        return [Dataset(it.namespace, it.name) for it in self.datasets]


_read: WeakKeyDictionary[History, list[Decision]] = WeakKeyDictionary()
_accepted: WeakKeyDictionary[History, dict[datetime, Spans]] = WeakKeyDictionary()


def decision_events(decision: Decision) -> list[Json]:
    run_id = derive_run_id(decision.at, f"{decision.incident}/{decision.action}/{decision.at.isoformat()}")
    about = facets.custom(_FACET, **facets.present(**msgspec.to_builtins(decision)))
    run = Run(RunContext(RunRef(*JOB, run_id)), about)
    return [run.started(decision.at), run.closed(decision.at, "succeeded", wrote=False)]


def decisions(history: History, at: datetime) -> list[Decision]:
    """Those made up to `at`, oldest first."""
    if history not in _read:
        _read[history] = _all_decisions(history)
    return [it for it in _read[history] if it.at <= at]


def _all_decisions(history: History) -> list[Decision]:
    runs = history.runs.recent([JOB])
    stated = history.runs.run_facets((run.run_id for run in runs), [_FACET])
    read = (facet_models.read(msgspec.json.encode(stated[run.run_id].get(_FACET)), Decision) for run in reversed(runs))
    return [it for it in read if it and it.datasets]


def accepted_periods(history: History, at: datetime) -> Spans:
    """For each dataset, the times in which someone has said that it was right, whatever its checks and figures said."""
    known = _accepted.setdefault(history, {})
    if at not in known:
        accepted = [(name, it) for it in decisions(history, at) if it.action == "accept" for name in it.subjects]
        shown, known[at] = history.names.shown(name for name, _ in accepted), {}
        for name, decision in accepted:
            known[at].setdefault(shown[name], []).append((decision.began, decision.until or decision.at))
    return known[at]


def unaccepted(history: History, at: datetime, window: Window, unread: Spans | None = None) -> list[Window]:
    """The parts of a window that are neither accepted nor `unread`, in order."""
    name, start, end = window
    found = []
    for since, until in sorted([*accepted_periods(history, at).get(name, ()), *(unread or {}).get(name, ())]):
        if since <= end and until >= start:
            found += [Window(name, start, since - TICK)] if since > start else []
            start = min(until, NEVER - TICK) + TICK
    return [*found, Window(name, start, end)] if start <= end else found


def is_accepted(history: History, at: datetime, dataset: Dataset, time: datetime) -> bool:
    return not unaccepted(history, at, Window(dataset, time, time))


def accepted_times(history: History, at: datetime) -> dict[Dataset, list[datetime]]:
    """When each dataset's figures were made its baseline."""
    current = {it.at for it in decisions(history, at) if not it.until}
    periods = accepted_periods(history, at)
    return {name: [until for _, until in found if until in current] for name, found in periods.items()}
