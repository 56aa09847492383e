"""Incidents: what is wrong, grouped by cause, with who has taken each."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.redaction import redact
from runlink.core.times import as_asked, now
from runlink.core.wording import check_name, listing, moment, short_names
from runlink.lineage.audience import Affected, Contact, contacts, described, tier_order
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.quality.decisions import Action, Decision
from runlink.quality.incidents import model
from runlink.quality.incidents.search import find_incidents
from runlink.quality.status import Cause, HealthState, Viewer, statuses
from runlink.store.facet_models import Identifier
from runlink.store.reads.windows import NEVER, TICK

MAX_NOTE = 2000
_MOST_RECALLED = 10
_TITLES = {
    "bad": "went bad",
    "emptied": "was emptied",
    "partial": "was left incomplete",
    "unusual": "has unusual figures",
    "failed": "failed to build",
    "late": "is overdue",
    "accepted": "was accepted",
}
_ENDED_TITLES = {"has unusual figures": "had unusual figures", "is overdue": "was late"}


class UnknownIncident(RunlinkError):
    """No incident has that ID."""


class Reached(Affected):
    symptoms: list[HealthState]
    """Empty once it is right again."""


class Note(msgspec.Struct):
    action: Action
    at: datetime
    by: str | None
    note: str | None


class Incident(msgspec.Struct):
    """One cause. That may be fixed already, and leave only what was built from it."""

    id: str
    state: model.State
    kind: model.Kind
    dataset: str
    """The cause, as NAMESPACE#NAME."""
    namespace: str
    name: str
    title: str
    """What happened to the cause, in words to follow its name: `failed to build`."""
    began: datetime
    """The time of the first wrong version, failed run or missed deadline."""
    fixed: datetime | None
    """When the last of the datasets in `evidence` was written right. What was built from them may still be wrong."""
    ended: datetime | None
    detail: str
    run_id: str | None
    tier: int | None
    """The most critical among what it reached."""
    owner: str | None
    """Whoever last acknowledged it, or else the first of `owners`."""
    owners: list[Contact]
    """Those of the cause first."""
    reached: list[Reached]
    """With the cause. What is still wrong comes first, by urgency."""
    count: int
    """Of what it reached, including those that `limit` left out."""
    still_wrong: int
    notes: list[Note]
    evidence: list[Cause]
    """The failed checks or unusual figures: those of the cause, then those that follow from it."""


class Case(NamedTuple):
    """An incident before it is put into words, which differ by what the viewer may read."""

    incident: model.Incident
    reached: list[Reached]

    @property
    def tier(self) -> int | None:
        return min((it.tier for it in self.reached if it.tier is not None), default=None)


def incidents(
    history: History,
    incident: str | None = None,
    ended: bool = False,
    at: datetime | None = None,
    limit: int | None = 100,
) -> list[Incident]:
    """Those that are open, tier 0 first; with `ended`, then those that ended in the last 35 days.

    With `incident`, only the one with that ID. `limit` bounds the datasets listed for each.
    """
    when = as_asked(at) if at else now()
    found = diagnose(history, when, ended=ended) if incident is None else [find_case(history, incident, when)]
    return worded(history, found, limit)


def diagnose(history: History, at: datetime, *, ended: bool = False) -> list[Case]:
    return cases(history, list(find_incidents(history, at, ended=ended)))


def find_case(history: History, text: str, at: datetime, *, or_dataset: bool = False) -> Case:
    """By its ID, or a start of it that no other has. `or_dataset` also takes the name of a dataset that it reached."""
    start, every = text.strip().lower(), []
    for it in find_incidents(history, at, ended=True):
        if it.id == start:
            return cases(history, [it])[0]
        every.append(it)
    found = [it for it in every if start and not or_dataset and it.id.startswith(start)]
    if or_dataset:
        name = history.resolve(text)
        found = [it for it in every if name in it.reached and (it.symptoms or it.kind not in ("failed", "late"))]
        if not found:
            raise UnknownIncident(f"No incident has reached {name.name}. Say when it became wrong, with --since.")
        found = [it for it in found if it.state != "ended"] or [max(found, key=lambda it: it.ended)]
    if not found:
        raise UnknownIncident(f"No incident has the ID {text[:60]!r}. `runlink incidents --all` lists them.")
    if len(ids := sorted({it.id for it in found})) > 1:
        raise RunlinkError(f"{text[:60]!r} matches several incidents. Use one of: {listing(ids, 10)}.")
    return cases(history, found)[0]


def decision(it: Incident, action: Action, by: str | None, note: str | None) -> Decision:
    if it.state == "ended":
        raise RunlinkError(f"Incident {it.id} has ended, so there is nothing to decide.")
    if action == "accept" and not it.evidence:
        raise RunlinkError(f"Incident {it.id} is about missing data, so there is nothing to accept. Use `ack`.")
    if len(note := (note or "").strip()) > MAX_NOTE:
        raise RunlinkError(f"A note holds at most {MAX_NOTE:,} characters.")
    subjects = dict.fromkeys(
        [Identifier(it.namespace, it.name), *(Identifier(c.namespace, c.name) for c in it.evidence)]
    )
    text = redact(note.encode(errors="replace").decode())
    return Decision(action, it.id, list(subjects), it.began, now(), by, text or None, it.fixed and it.fixed - TICK)


def decided(it: Incident, made: Decision) -> Incident:
    """The incident once the decision is stored."""
    notes = [*it.notes, Note(made.action, made.at, made.by, made.note)]
    state: model.State = "acknowledged" if made.action == "ack" else "ended"
    ended = made.at if made.action == "accept" else None
    return msgspec.structs.replace(it, state=state, ended=ended, owner=made.by or it.owner, notes=notes)


def cases(history: History, found: list[model.Incident]) -> list[Case]:
    known = profiles(history, {name for it in found for name in it.reached}, definitions=False)
    facts = {name: msgspec.structs.asdict(described(name, it)) for name, it in known.items()}
    listed = [
        Case(it, [Reached(**facts[name], symptoms=it.symptoms.get(name, [])) for name in it.reached]) for it in found
    ]
    for case in listed:
        case.reached.sort(key=lambda it: (not it.symptoms, it.urgency, it.key))
    return sorted(listed, key=_order)


def _order(case: Case) -> tuple[object, ...]:
    it = case.incident
    return NEVER - it.ended, tier_order(case.tier), it.kind == "unusual", -len(it.symptoms), it.began, it.cause


def worded(history: History, found: Iterable[Case], limit: int | None) -> list[Incident]:
    if limit is not None and limit < 1:
        raise RunlinkError("The limit must be a positive number.")
    found = list(found)
    faults = (episode.faults[-1] for case in found for episode in case.incident.episodes[:limit])
    viewer = Viewer(history, (case.incident.attempt for case in found), faults)
    listed = [_worded(case, viewer, limit) for case in found]
    accepted = [(case.incident, it) for case, it in zip(found, listed, strict=True) if it.kind == "accepted"]
    # Accepted data makes no fault, so what was wrong is read from just before the decision.
    for incident, it in accepted[:_MOST_RECALLED]:
        (status,) = statuses(history, [incident.cause], incident.fixed - TICK).values()
        it.detail = f"{status.cause.detail}; that was accepted as right" if status.cause else it.detail
    return listed


def _worded(case: Case, viewer: Viewer, limit: int | None) -> Incident:
    it, reached = case
    evidence = [
        msgspec.structs.replace(viewer.cause(episode.faults[-1]), since=episode.since)
        for episode in it.episodes[:limit]
    ]
    version = evidence[0].version if evidence else viewer.version(it.attempt)
    owners = contacts(sorted(reached, key=lambda other: other.key != it.cause))
    fixed = max((episode.faults[-1].until for episode in it.episodes), default=NEVER)
    named = [*(decision.by for decision in reversed(it.decisions)), *(owner.name for owner in owners)]
    return Incident(
        id=it.id,
        state=it.state,
        kind=it.kind,
        dataset=str(it.cause),
        namespace=it.cause.namespace,
        name=it.cause.name,
        title=_title(it),
        began=it.began,
        fixed=None if fixed == NEVER else fixed,
        ended=None if it.ended == NEVER else it.ended,
        detail=_detail(it, evidence),
        run_id=version.run_id if version else None,
        tier=case.tier,
        owner=next(filter(None, named), None),
        owners=owners,
        reached=reached[:limit],
        count=len(reached),
        still_wrong=len(it.symptoms),
        notes=[Note(decision.action, decision.at, decision.by, decision.note) for decision in it.decisions],
        evidence=evidence,
    )


def _title(it: model.Incident) -> str:
    """An incident is `bad` once a check has failed anywhere in it, though none may have failed on its cause."""
    own = [fault for episode in it.episodes if episode.dataset == it.cause for fault in episode.faults]
    if not own or any(fault.failures for fault in own):
        title = _TITLES[it.kind]
    else:
        title = _TITLES.get(own[0].write.state if own[0].write else "", _TITLES["unusual"])
    return _ENDED_TITLES.get(title, title) if it.state == "ended" else title


def _detail(it: model.Incident, evidence: list[Cause]) -> str:
    if not evidence and it.kind != "late":
        failed_run = "its last run failed" if it.symptoms else "a run failed, and a later one succeeded"
        return "its data was accepted as right" if it.kind == "accepted" else failed_run
    if not evidence:
        waited = f"no new version {'since' if it.symptoms else 'came in time after'}"
        return f"{waited} {moment(it.written_at)}" if it.written_at else "no run has written it"
    failed = (cause for cause in evidence if cause.checks and (cause.namespace, cause.name) == it.cause)
    own, words = next(failed, evidence[0]), it.symptoms.get(it.cause)
    if words == ["unproven"]:
        checks = listing(sorted({check_name(check) for check in own.checks})) or "the failed check"
        return f"it was rebuilt, but {checks} has not passed since it failed"
    if words or it.state == "ended":
        return own.detail if words else f"{own.detail}; that has since been put right"
    if all(found == ["unproven"] for found in it.symptoms.values()):
        unproven = listing(sorted(short_names(it.symptoms).values()))
        return f"{own.detail}; that data is gone, but {unproven} is not proven yet"
    return f"{own.detail}; that data is gone, but what was built from it is still wrong"
