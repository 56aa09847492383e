"""Finds the incidents in a history. Nothing about them is stored, so late and repeated events give the same ones."""

from __future__ import annotations

from datetime import datetime

from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.quality.decisions import Decision, decisions
from runlink.quality.incidents.missing_data import add_blocked, add_failures, add_misses
from runlink.quality.incidents.model import Incident
from runlink.quality.incidents.wrong_data import end_of, wrong_data
from runlink.quality.taint.damage import Damage


def find_incidents(history: History, at: datetime, *, ended_since: datetime | None = None) -> list[Incident]:
    """Those that are open, and any wrong data that was put right or accepted after `ended_since`."""
    damage = Damage(history, at, at)
    dropped = history.recorded_graph(at).dropped()
    found = wrong_data(history, damage, dropped, at)
    add_failures(history, found, damage, dropped, at)
    add_misses(history, found, damage, at)
    add_blocked(history, found, damage, at)
    known = profiles(history, {name for it in found for name in it.symptoms}, definitions=False)
    made = decisions(history, at)
    for incident in found:
        incident.symptoms = {name: words for name, words in incident.symptoms.items() if not known[name].retired}
        incident.decisions = [it for it in made if it.action == "ack" and _is_about(it, incident)]
        if not incident.symptoms:
            incident.ended = end_of(incident)
    accepted = {it.incident: it for it in made if it.action == "accept"}
    found += [_accepted(accepted[key], made) for key in sorted(accepted.keys() - {it.id for it in found})]
    return [it for it in found if it.state != "ended" or (ended_since and it.ended >= ended_since)]


def _is_about(decision: Decision, incident: Incident) -> bool:
    """An event that comes late can show an earlier start or cause, and so change the ID."""
    return decision.incident == incident.id or any(
        it.dataset == decision.subjects[0] and it.since <= decision.began < it.until for it in incident.episodes
    )


def _accepted(decision: Decision, made: list[Decision]) -> Incident:
    """Accepted data makes no fault, so the decision is all that is left of its incident."""
    about = [it for it in made if it.incident == decision.incident]
    return Incident(decision.incident, "accepted", decision.subjects[0], decision.began, decision.at, decisions=about)
