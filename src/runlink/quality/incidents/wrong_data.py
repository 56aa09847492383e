"""Incidents of failed checks and unusual figures."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime

from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.incidents.model import Incident, incident_id
from runlink.quality.status import HealthState
from runlink.quality.taint.damage import Damage
from runlink.quality.taint.episodes import Episode
from runlink.quality.taint.faults import LAPSE, Taint
from runlink.quality.taint.spread import downstream
from runlink.store.reads.failures import Failures
from runlink.store.reads.windows import TICK, Window


def wrong_data(history: History, damage: Damage, dropped: Collection[Dataset], at: datetime) -> list[Incident]:
    """Oldest first, with those that have ended."""
    own = damage.bad | damage.unusual
    episodes = sorted(own, key=lambda it: (it.since, not it.unusual, it.dataset))
    effects = _effects(history, downstream(taint for found in own.values() for taint in found), episodes)
    spoilers = _spoilers(history, episodes)
    homes: dict[Episode | str, Incident] = {}
    reached: dict[Incident, set[Taint]] = {}
    for episode in episodes:
        name, since = episode.dataset, episode.since
        key = episode if episode in homes else spoilers.get(episode) or episode
        incident = homes.setdefault(key, Incident(incident_id(name, since), "unusual", name, since))
        incident.episodes.append(episode)
        incident.kind = incident.kind if episode.unusual else "bad"
        for taint in downstream(own[episode], reached.setdefault(incident, set())):
            reached[incident].add(taint)
            incident.taints.append(taint)
            for effect in effects.get(taint, ()):
                homes.setdefault(effect, incident)
    for incident in reached:
        incident.symptoms = {
            name: [word] for name, word in _symptoms(incident, damage, at).items() if name not in dropped
        }
    return list(reached)


def _spoilers(history: History, episodes: list[Episode]) -> dict[Episode, str]:
    """The run that left each table incomplete, which may have done so to many. `--empty` is a flag of a whole build."""
    writes = {it: write for it in episodes if (write := it.faults[0].write) and write.state in ("partial", "emptied")}
    emptying = {write.run_id for write in writes.values() if write.state == "emptied"}
    builds = Failures(history.connection, history.names).parents(emptying) if emptying else {}
    return {episode: builds.get(write.run_id) or write.run_id for episode, write in writes.items()}


def _effects(history: History, taints: list[Taint], episodes: list[Episode]) -> dict[Taint, list[Episode]]:
    """The episodes that began on data that was already wrong, and for that reason."""
    starts: dict[Dataset, list[Episode]] = {}
    for episode in episodes:
        starts.setdefault(episode.dataset, []).append(episode)
    between = {
        (taint, later): Window(taint.dataset, taint.since, later.since - TICK)
        for taint in taints
        for later in starts.get(taint.dataset, ())
        if taint.covers(later.since)
    }
    checked = history.versions.last_checked(between.values())
    found: dict[Taint, list[Episode]] = {}
    for (taint, later), window in between.items():
        if _explains(taint, later, was_checked=bool(checked[window])):
            found.setdefault(taint, []).append(later)
    return found


def _explains(taint: Taint, later: Episode, *, was_checked: bool) -> bool:
    """An old fault must not hide every new one downstream."""
    if later.unusual:  # The judge has already put down to their inputs the figures that it could.
        return not taint.fault.unusual and taint.since == later.since
    return not was_checked or (taint.fault.unusual and later.since - taint.since < LAPSE)


def _symptoms(incident: Incident, damage: Damage, at: datetime) -> dict[Dataset, HealthState]:
    """The worst for each dataset."""
    found: dict[Dataset, HealthState] = {it.dataset: "unproven" for it in incident.episodes if it.until > at}
    lasting = [taint for taint in incident.taints if taint.covers(at)]
    found |= {taint.dataset: "unusual" for taint in lasting if taint.fault.unusual}
    for name in (taint.dataset for taint in lasting if not taint.fault.unusual):
        found[name] = "bad" if any(it.parent is None for it in damage.covering(name, at)) else "tainted"
    return found
