"""What is bad, unusual, failed, late or stale now, grouped by cause."""

from __future__ import annotations

from datetime import datetime

import msgspec

from runlink.answers.incidents import Incident, Reached, diagnose, worded
from runlink.core.times import as_asked, now
from runlink.core.wording import listing, moment
from runlink.lineage.history import History
from runlink.lineage.parts import part_asked
from runlink.quality.deadlines.present import silent_since
from runlink.quality.incidents.model import Kind, State
from runlink.quality.status import Status, awaited_checks, describe
from runlink.quality.taint.states import Tracer
from runlink.store.reads.partitions import WHOLE

# After these, the table may not hold the version that was judged.
_UNSETTLED = {"running": "a run is writing it", "failed": "its last run failed", "dropped": "it was dropped"}


class Problem(msgspec.Struct):
    """An open incident, with only what is still wrong."""

    kind: Kind
    namespace: str
    name: str
    since: datetime
    detail: str
    run_id: str | None
    tier: int | None
    """The most critical among the datasets."""
    datasets: list[Reached]
    """Most urgent first. The cause is among them while it is wrong."""
    count: int
    """Of the datasets, including those that `limit` left out."""
    incident: str
    state: State


class Health(msgspec.Struct):
    at: datetime
    problems: list[Problem]
    """Tier 0 first."""
    count: int
    """Of the problems, including those that `limit` left out."""
    dataset: Status | None = None
    awaited_checks: list[str] = []
    """Those that saw the dataset's last version but one, and have not yet judged the last."""
    silent_since: datetime | None = None
    """When the last run of any job started, if another is overdue."""


def health(history: History, dataset: str | None = None, at: datetime | None = None, limit: int | None = 100) -> Health:
    """Every problem, or with `dataset` the status of that one alone. `limit` bounds each list."""
    when = as_asked(at) if at else now()
    if dataset is not None:
        name = history.resolve(dataset)
        part = part_asked(history, dataset, name)
        tracer = Tracer(history, at, {name: part})
        status = describe(history, tracer, [(name, tracer.at)])[name, tracer.at]
        is_last = not part or history.partitions.last(name, WHOLE, when) == tracer.state(name).version
        return Health(when, [], 0, status, awaited_checks(history, name, when) if is_last else [])
    cases = diagnose(history, when)
    problems = list(map(_problem, worded(history, cases[:limit], limit)))
    return Health(when, problems, len(cases), silent_since=silent_since(history, when))


def _problem(it: Incident) -> Problem:
    wrong = [dataset for dataset in it.reached if dataset.symptoms]
    cause = it.namespace, it.name, it.began, it.detail, it.run_id
    return Problem(it.kind, *cause, it.tier, wrong, it.still_wrong, it.id, it.state)


def obstacle(answer: Health, oldest: datetime, *, require_checks: bool, wait_on_unusual: bool = False) -> str | None:
    """Why the dataset is not fit to be read now, in words; None when it is."""
    status = answer.dataset
    assert status is not None
    if status.cause and (wait_on_unusual or status.status != "unusual"):
        return f"it is {status.label}: {status.cause.detail}."
    if status.written_at is None:
        return "no recorded run has written it."
    if status.written_at < oldest:
        return f"it was written at {moment(status.written_at)}, before {moment(oldest)}."
    if status.attempt and status.attempt.state in _UNSETTLED:
        return f"{_UNSETTLED[status.attempt.state]}."
    if answer.awaited_checks:
        return f"these checks have not judged the new version yet: {listing(answer.awaited_checks)}."
    if require_checks and status.checked in ("unchecked", "errored"):
        return "a check could not run." if status.checked == "errored" else "no check has judged it."
    return None
