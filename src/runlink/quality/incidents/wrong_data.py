"""Incidents of failed checks and unusual figures."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime

from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.health_states import HealthState
from runlink.quality.incidents.model import Incident, incident_id
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.episodes import Episode
from runlink.quality.taint.faults import LAPSE
from runlink.quality.taint.spread import Taint, downstream
from runlink.store.reads.windows import NEVER, TICK, Window


def wrong_data(history: History, damage: Damage, dropped: Collection[Dataset], at: datetime) -> list[Incident]:
    """Oldest first, with those that have ended."""
    own = damage.bad | damage.unusual
    episodes = sorted(own, key=lambda it: (it.since, not it.unusual, it.dataset))
    starts: dict[Dataset, list[Episode]] = {}
    for episode in episodes:
        starts.setdefault(episode.dataset, []).append(episode)
    reach = {episode: downstream(own[episode]) for episode in episodes}
    meetings = [
        (earlier, taint, later)
        for earlier in episodes
        for taint in reach[earlier]
        for later in starts.get(taint.dataset, ())
        if later is not earlier and taint.covers(later.since)
    ]
    between = {it: Window(it[1].dataset, it[1].since, it[2].since - TICK) for it in meetings}
    checked = history.versions.last_checked(between.values())
    causes: dict[Episode, Episode] = {}
    for meeting, window in between.items():
        earlier, taint, later = meeting
        if later not in causes and _root(earlier, causes) is not later:
            causes |= {later: earlier} if _explains(earlier, taint, later, bool(checked[window])) else {}

    found = {
        it: Incident(incident_id(it.dataset, it.since), "unusual", it.dataset, it.since, episodes=[it])
        for it in episodes
        if it not in causes
    }
    for episode in episodes:
        if episode in causes:
            found[_root(episode, causes)].episodes.append(episode)
    for incident in found.values():
        _describe(incident, reach, damage, dropped, at)
    return list(found.values())


def _explains(earlier: Episode, taint: Taint, later: Episode, was_checked: bool) -> bool:
    """Whether a fault on data that was already wrong is the same one. An old fault must not hide every new one."""
    if later.unusual:  # The judge has already put down to their inputs the figures that it could.
        return not earlier.unusual and taint.since == later.since
    return not was_checked or (earlier.unusual and later.since - taint.since < LAPSE)


def _root(episode: Episode, causes: dict[Episode, Episode]) -> Episode:
    while episode in causes:
        episode = causes[episode]
    return episode


def _describe(
    incident: Incident, reach: dict[Episode, list[Taint]], damage: Damage, dropped: Collection[Dataset], at: datetime
) -> None:
    symptoms: dict[Dataset, HealthState] = {it.dataset: "unproven" for it in incident.episodes if it.until > at}
    for episode in sorted(incident.episodes, key=lambda it: not it.unusual):
        incident.kind = "unusual" if episode.unusual else "bad"
        for name in (taint.dataset for taint in reach[episode] if taint.covers(at)):
            is_own = not episode.unusual and any(it.parent is None for it in damage.covering(name, at))
            symptoms[name] = "unusual" if episode.unusual else "bad" if is_own else "tainted"
    incident.taints = list(dict.fromkeys(taint for episode in incident.episodes for taint in reach[episode]))
    incident.symptoms = {name: [word] for name, word in symptoms.items() if name not in dropped}


def end_of(incident: Incident) -> datetime:
    """When the last of it was put right, leaving out what was dropped or retired while it was wrong."""
    ends = [*(it.until for it in incident.episodes), *(it.until for it in incident.taints)]
    return max((time for time in ends if time != NEVER), default=incident.began)
