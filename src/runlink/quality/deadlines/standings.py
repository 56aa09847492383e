"""How each dataset stands against its SLA."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from runlink.catalog.profiles import Profile
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.lineage.metadata import critical, profiles
from runlink.quality.deadlines.timeline import Judgement, Timeline, Verdict, deadlines
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.virtual_datasets import VirtualDatasets, lowest
from runlink.store.reads.windows import NEVER, Window

# A deadline's verdict depends on whether the one before was made up for, so judging starts a few periods early.
_RUN_UP = 4


class Standing(NamedTuple):
    dataset: Dataset
    rule: Literal["ready_by", "max_age"]
    deadline: datetime | None
    status: Verdict
    needs_after: datetime
    ready_at: datetime | None
    period: timedelta
    written_at: datetime | None
    """Of the data that it held at the deadline, good or not."""


class Due(NamedTuple):
    at: datetime
    is_built: bool


def promised(history: History) -> dict[Dataset, Profile]:
    """The datasets with an SLA. One that the catalog names is due even if its job has never reported anything."""
    named = [rule.pattern for rule in history.catalog.rules if rule.sla and not rule.pattern.is_wild]
    unmatched = (it for it in named if not history.directory.matching(it))
    unreported = profiles(history, map(history.catalog.stand_in, unmatched))
    return {name: it for name, it in (critical(history) | unreported).items() if it.sla and not it.retired}


def standings(
    history: History, known: Mapping[Dataset, Profile], at: datetime, since: datetime | None = None, *, damage: Damage
) -> list[Standing]:
    """The deadline of the day for each rule of each dataset; with `since`, every deadline from then on."""
    slas = {name: profile.sla for name, profile in known.items() if profile.sla}
    start = since or at
    due = cache(lambda cron, zone: deadlines(cron, zone, start, at, _RUN_UP))
    starts = {
        dataset: min(
            due(sla.ready_by, sla.timezone)[0] if sla.ready_by else start,
            start - _RUN_UP * sla.max_age if sla.max_age else start,
        )
        for dataset, sla in slas.items()
    }
    began = damage.extent[0] if damage.extent else at
    found = []
    for dataset, timeline in _timelines(history, damage, starts, at):
        sla = slas[dataset]
        rules: list[tuple[Literal["ready_by", "max_age"], timedelta, list[Judgement]]] = []
        if sla.ready_by:
            times = due(sla.ready_by, sla.timezone)
            judged = list(timeline.ready_by(times, at))
            shown = _between(judged, since, at) if since else [_of_the_day(judged, at, began, ZoneInfo(sla.timezone))]
            rules.append(("ready_by", times[-1] - times[-2], shown))
        if sla.max_age:
            *past, current = timeline.max_age(sla.max_age, at)
            if not timeline.written(at) and at - began <= sla.max_age:  # Its age counts from the first event.
                current = current._replace(deadline=began + sla.max_age, status="pending")
            rules.append(("max_age", sla.max_age, [*(_between(past, since, at) if since else ()), current]))
        found += [
            Standing(dataset, rule, *it, period, timeline.written(min(it.deadline or at, at) if since else at))
            for rule, period, shown in rules
            for it in shown
        ]
    return found


def next_deadlines(history: History, at: datetime) -> dict[Dataset, Due]:
    """When each dataset can next turn late or stale, if nothing is written meanwhile."""
    slas = {name: profile.sla for name, profile in promised(history).items() if profile.sla}
    behind = VirtualDatasets(history, at).behind(slas)
    last = history.versions.last(Window(name, until=at) for names in behind.values() for name in names)
    following = cache(lambda cron, zone: deadlines(cron, zone, at, at, 0)[-1])
    found = {}
    for name, sla in slas.items():
        written = [it.at for table in behind[name] if (it := last[Window(table, until=at)])]
        times = [following(sla.ready_by, sla.timezone)] if sla.ready_by else []
        times += (time + sla.max_age for time in written or [at] if sla.max_age)
        found[name] = Due(min((time for time in times if time >= at), default=NEVER), bool(written))
    return found


def first_missed(standing: Standing, profile: Profile) -> datetime:
    """The first deadline since it was last written, which stays the same while more of them pass."""
    latest, due = standing.deadline or standing.needs_after, standing.written_at
    if due is None or not profile.sla:
        return latest
    if standing.rule == "max_age" or not profile.sla.ready_by:
        return min(latest, due + standing.period)
    for _ in range(2):  # That write met the deadline that followed it.
        due = deadlines(profile.sla.ready_by, profile.sla.timezone, due, due, 0)[-1]
    return min(latest, due)


def _between(judged: list[Judgement], since: datetime, at: datetime) -> list[Judgement]:
    return [it for it in judged if it.deadline and since <= it.deadline <= at]


def _of_the_day(judged: list[Judgement], at: datetime, began: datetime, zone: ZoneInfo) -> Judgement:
    """The last deadline that passed, until the day of the next one begins. A miss stays until it is made up for."""
    last, coming = judged[-2:]
    assert last.deadline and coming.deadline
    if last.status == "missed":  # One that fell before the first event could not have been met.
        return last if last.deadline >= began else coming
    today = at.astimezone(zone).date()
    if last.deadline.astimezone(zone).date() == today:
        return last
    return coming if coming.deadline.astimezone(zone).date() == today else last


def _timelines(
    history: History, damage: Damage, starts: Mapping[Dataset, datetime], at: datetime
) -> Iterator[tuple[Dataset, Timeline]]:
    behind = damage.virtual.behind(starts)
    earliest: dict[Dataset, datetime] = {}
    for dataset, start in starts.items():
        for name in behind[dataset]:
            earliest[name] = min(start, earliest.get(name, start))
    recent = history.versions.times(Window(name, start, at) for name, start in earliest.items())
    times = {window.dataset: found for window, found in recent.items()}
    for window, version in history.versions.last(Window(n, until=start) for n, start in earliest.items()).items():
        times[window.dataset][:0] = [version.at] if version else []
    for dataset in sorted(starts):
        tables = lowest(damage.virtual.inputs(behind[dataset]), [name for name in behind[dataset] if times[name]])
        wrong = [(taint.since, taint.until) for taint in damage.taints.get(dataset, ())]
        yield dataset, Timeline([times[name] for name in tables], wrong)
