"""Finds the incidents in a history. Nothing about them is stored, so late and repeated events give the same ones."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.quality.decisions import Decision, decisions
from runlink.quality.incidents.missing_data import add_blocked, add_failures, add_misses, crashed_builds, ended_misses
from runlink.quality.incidents.model import Incident
from runlink.quality.incidents.wrong_data import wrong_data
from runlink.quality.taint.damage import Damage


def find_incidents(history: History, at: datetime, *, ended: bool = False) -> Iterator[Incident]:
    """Those that are open, or with `ended` those that lately were too. Those that take long to find come last."""
    damage = Damage(history, at, at)
    dropped = history.recorded_graph(at).dropped()
    found = wrong_data(history, damage, dropped, at)
    add_failures(history, found, damage, dropped, at)
    found += crashed_builds(history, damage, dropped, at, at)
    add_misses(history, found, damage, at)
    add_blocked(history, found, damage, at)
    made = decisions(history, at)
    accepted = {it.incident: it for it in made if it.action == "accept"}
    yield from (it for it in _with_states(history, found, made) if ended or it.state != "ended")
    if ended:
        yield from (_accepted(accepted[key], made) for key in sorted(accepted.keys() - {it.id for it in found}))
        known = {it.id for it in found}
        over = [it for it in crashed_builds(history, damage, dropped, damage.horizon, at) if not it.symptoms]
        over += ended_misses(history, [*found, *over], damage, at)
        yield from _with_states(
            history, [it for it in over if it.id not in known and it.last_repair > damage.horizon], made
        )


def _with_states(history: History, found: list[Incident], made: list[Decision]) -> list[Incident]:
    known = profiles(history, {name for it in found for name in it.symptoms}, definitions=False)
    for incident in found:
        incident.symptoms = {name: words for name, words in incident.symptoms.items() if not known[name].retired}
        incident.decisions = [it for it in made if it.action == "ack" and _is_about(it, incident)]
        if not incident.symptoms:
            incident.ended = incident.last_repair
    return found


def _is_about(decision: Decision, incident: Incident) -> bool:
    """An event that comes late can show an earlier start or cause, and so change the ID."""
    return decision.incident == incident.id or any(
        it.dataset == decision.subjects[0] and it.since <= decision.began < it.until for it in incident.episodes
    )


def _accepted(decision: Decision, made: list[Decision]) -> Incident:
    """Accepted data makes no fault, so the decision is all that is left of its incident."""
    about = [it for it in made if it.incident == decision.incident]
    return Incident(decision.incident, "accepted", decision.subjects[0], decision.began, decision.at, decisions=about)
