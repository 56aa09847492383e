"""Deciding about incidents."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Body, HTTPException, Request, Response

from runlink.answers.incidents import Case, Incident, decided, decision, find_case, worded
from runlink.answers.pages.incidents import all_incidents, with_new_decisions
from runlink.core.times import now
from runlink.lineage.history import History
from runlink.quality.decisions import Action, decision_events
from runlink.quality.incidents import model
from runlink.store.ingest import ingest
from runlink.store.reads.windows import Window
from runlink.web.access import Viewer, refuse_other_sites
from runlink.web.backend import Backend, CurrentBackend, CurrentHistory, CurrentViewer
from runlink.web.responses import json_response, returns

router = APIRouter(tags=["Incidents"])


@router.post("/incidents/{incident}/{action}", responses=returns(Incident))
def post_decision(
    request: Request,
    history: CurrentHistory,
    viewer: CurrentViewer,
    backend: CurrentBackend,
    incident: str,
    action: Action,
    note: Annotated[str | None, Body(embed=True)] = None,
) -> Response:
    """`ack` takes an incident. `accept` says that its data is right. Both need the right to edit its DAG."""
    refuse_other_sites(request)
    return json_response(decide(history, viewer, backend, incident, action, note))


def decide(history: History, viewer: Viewer, backend: Backend, key: str, action: Action, note: str | None) -> Incident:
    case = _kept_case(history, backend, key) or find_case(history, key, now())
    if not may_decide(history, viewer, case.incident):
        raise HTTPException(403, "Only a user who may edit the DAG of this incident can acknowledge or accept it.")
    (before,) = worded(history, [case], None)
    made = decision(before, action, viewer.name, note)
    ingest(backend.store(), map(msgspec.json.encode, decision_events(made)))
    backend.note_change()
    return decided(before, made)


def _kept_case(history: History, backend: Backend, key: str) -> Case | None:
    """Finding it afresh takes seconds in a large store. But a version that nobody has seen must not be accepted."""
    if kept := backend.background.latest(all_incidents, history, rarely=True):
        for case in with_new_decisions(history, [it for it in kept.answer.cases if it.incident.id == key]):
            if not any(history.versions.last(Window(name, kept.at) for name in case.incident.origins).values()):
                return case
    return None


def may_decide(history: History, viewer: Viewer, incident: model.Incident) -> bool:
    """Each dataset at fault belongs to the DAG that last wrote it, or else to the one that checked or measured it."""
    windows = [Window(name) for name in incident.origins]
    written = history.versions.last(windows)
    runs = {it.dataset: run_id for it in incident.episodes for run_id in it.faults[-1].failures.values()}
    runs |= {it.dataset: stretch.run_id for it in incident.episodes if (stretch := it.faults[-1].stretch)}
    runs |= {it.dataset: it.run_id for it in (incident.attempt, *written.values()) if it}
    dags = history.visibility.dags_of(runs.values())
    return all(viewer.may_edit_dag(dags.get(runs.get(name, ""))) for name in incident.origins)
