"""The text of an alert. What matters most comes first, since some services cut it at 1,000 characters."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from datetime import datetime

from runlink.alerts.incidents import Incident
from runlink.answers.why import why
from runlink.core.redaction import redact
from runlink.core.wording import count, listing, moment, one_line, short
from runlink.lineage.audience import Affected, contacts
from runlink.lineage.history import History
from runlink.store.reads.names import UnknownDataset

# Chat services read <!channel> and <url|words> as commands, and some turn them back on after escaping.
# Teams reads [words](url) in a title.
_INERT = str.maketrans(
    "<>", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
)


def as_text(lines: Iterable[str]) -> str:
    return "\n".join(redact(one_line(line)).translate(_INERT).replace("](", "] (")[:400] for line in lines)


def body(history: History, incident: Incident, at: datetime) -> str:
    return as_text(_lines(history, incident, at))


def _lines(history: History, incident: Incident, at: datetime) -> Iterator[str]:
    yield f"{incident.cause.name}: {incident.detail} ({moment(incident.since)})."
    try:
        answer = why(history, str(incident.subject), at=at if incident.reach is None else incident.since)
    except UnknownDataset:
        yield "No event has named it. If its job does run, check the name in the catalog."
        return
    if suspect := answer.cause:
        yield f"Top suspect: {short(suspect.name)}: {suspect.detail}."
        if suspect.code and (link := suspect.code.compare_url or suspect.code.commit_url):
            yield link
        if suspect.run_id:
            yield f"Run: {suspect.run_id}"
    else:
        yield "Top suspect: none was found."
    yield from _reach(answer.affected if incident.reach is None else incident.reach, answer.truncated)
    if owners := answer.tell if incident.reach is None else contacts(incident.reach):
        yield f"Owners: {listing([owner.name for owner in owners], 8)}."
    yield f"More: runlink why {shlex.quote(incident.subject.name)}"


def _reach(affected: list[Affected], truncated: bool) -> Iterator[str]:
    if affected:
        how_many = f"{'at least ' if truncated else ''}{count(len(affected), 'dataset')}"
        yield f"Also affects {how_many}: {listing([it.label for it in affected], 5)}."
