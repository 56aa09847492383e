"""One word for how each dataset is doing, from its status, its last run and its deadlines."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime

import msgspec

from runlink.catalog.profiles import Profile
from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.lineage.history import History
from runlink.quality.deadlines.present import silent_since
from runlink.quality.deadlines.standings import Standing, standings
from runlink.quality.status import HealthState, Status, describe
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.states import Tracer
from runlink.store.reads.windows import NEVER

_WRONG = ("bad", "tainted")


class Condition(msgspec.Struct):
    word: HealthState
    """The worst that applies, in the order of `HealthState`."""
    status: Status
    missed: datetime | None
    """The deadline that it has missed, unless its data is wrong."""


def conditions(history: History, tracer: Tracer, known: Mapping[Dataset, Profile]) -> dict[Dataset, Condition]:
    statuses = describe(history, tracer, [(name, tracer.at) for name in known])
    sound = (name for (name, _), status in statuses.items() if status.status not in _WRONG)
    due, at = {name: known[name] for name in sound if known[name].sla}, now()
    judged = standings(history, due, at, damage=Damage(history, at, at, due)) if due else []
    missed = {standing.dataset: standing for standing in judged if standing.status == "missed"}
    is_silent = tracer.at == NEVER and silent_since(history, at) is not None
    return {name: _condition(status, missed.get(name), is_silent) for (name, _), status in statuses.items()}


def _condition(status: Status, missed: Standing | None, is_silent: bool) -> Condition:
    word = status.status
    if word not in _WRONG and status.attempt and status.attempt.state == "failed":
        word = "failed"
    elif missed:
        word = "late" if missed.rule == "ready_by" else "stale"
    elif word == "good" and status.written_at and is_silent:
        word = "stale"
    return Condition(word, status, missed.deadline if missed else None)
