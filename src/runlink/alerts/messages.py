"""The text of an alert. What matters most comes first, since some services cut it at 1,000 characters."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlencode

from runlink.alerts.incidents import Alert
from runlink.answers.why import why
from runlink.answers.why.model import Suspect
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.redaction import redact
from runlink.core.wording import count, listing, moment, one_line
from runlink.lineage.audience import contacts, labels
from runlink.lineage.history import History
from runlink.quality.decisions import decisions
from runlink.store.reads.names import UnknownDataset

# Chat services read <!channel> and <url|words> as commands, and some turn them back on after escaping.
# Teams reads [words](url) in a title.
_INERT = str.maketrans(
    "<>", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"
)


def as_text(lines: Iterable[str]) -> str:
    return "\n".join(redact(one_line(line)).translate(_INERT).replace("](", "] (")[:400] for line in lines)


def body(history: History, alert: Alert, at: datetime, pages: str | None) -> str:
    return as_text(_lines(history, alert, at, pages))


def more_failures(
    history: History, alert: Alert, keys: list[tuple[Dataset, str]], pages: str | None
) -> tuple[str, str]:
    """The title and the body for checks that have begun to fail on a dataset that was failing others."""
    name = keys[0][0]
    lines = [f"{key[0].name}: {alert.checks[key]}." for key in keys[:5]]
    lines += [*link(pages, alert.key, name), f"More: runlink why {shlex.quote(name.name)}"]
    return as_text([f"{history.names.short(name)} fails another check"]), as_text(lines)


def recovery(
    history: History, key: str, cause: Dataset, since: datetime, at: datetime, pages: str | None, others: list[Alert]
) -> str:
    """`others` are the open alerts about the same datasets."""
    accepted = [it for it in decisions(history, at) if it.action == "accept" and it.incident == key]
    ending = f"was accepted as right by {accepted[-1].by or 'someone'}" if accepted else "is over"
    lines = [f"{cause.name}: the problem that began at {moment(since)} {ending}."]
    lines += [f"Still open for the same data: incident {it.key}, in {history.names.short(it.cause)}." for it in others]
    lines += link(pages, "", cause)
    with suppress(RunlinkError):  # There may have been no version to compare with.
        suspects = [] if accepted else why(history, str(cause), None, at, since, limit=0).suspects
        edits = [it for it in suspects if it.kind == "code" and it.weight != "weak"]
        edits = edits or [it for it in suspects if it.dataset == str(cause) and it.code and it.code.diff]
        if edit := max(edits, key=lambda it: it.at or since, default=None):
            lines += _suspect(history, "Changed since", edit)
    return as_text(lines)


def _suspect(history: History, heading: str, suspect: Suspect) -> Iterator[str]:
    yield f"{heading}: {history.names.short(Dataset(suspect.namespace, suspect.name))}: {suspect.detail}."
    if suspect.code and suspect.code.link:
        yield suspect.code.link
    if suspect.run_id:
        yield f"Run: {suspect.run_id}"


def _lines(history: History, alert: Alert, at: datetime, pages: str | None) -> Iterator[str]:
    name = history.names.short(alert.cause)
    detail = alert.detail if alert.detail.startswith(f"{name} ") else f"{name}: {alert.detail}"
    yield f"{detail} ({moment(alert.since)})."
    yield from link(pages, alert.key, alert.cause)
    was_written = alert.good_at and history.versions.history(alert.cause, at=alert.good_at, limit=1)
    try:
        answer = why(history, str(alert.subject), None, alert.wrong_at or at, alert.good_at if was_written else None)
    except UnknownDataset:
        yield "No event has named it. If its job does run, check the name in the catalog."
        return
    yield from _suspect(history, "Top suspect", answer.cause) if answer.cause else ["Top suspect: none was found."]
    if affected := answer.affected if alert.reach is None else alert.reach:
        how_many = f"{'at least ' if answer.truncated else ''}{count(len(affected), 'dataset')}"
        yield f"Also affects {how_many}: {listing(labels(affected), 5)}."
    if owners := answer.tell if alert.reach is None else contacts(alert.reach):
        yield f"Owners: {listing([owner.name for owner in owners], 8)}."
    yield f"More: runlink why {shlex.quote(alert.subject.name)}"
    if alert.reach is None:
        yield f"Take it: runlink ack {alert.key}"


def link(pages: str | None, key: str, dataset: Dataset) -> list[str]:
    """To the incident's page. What has no incident, as a schema change has none, links to its dataset."""
    page, query = ("incident", {"id": key}) if key.isalnum() else ("dataset", {"dataset": str(dataset)})
    return [f"{pages.rstrip('/')}/{page}?{urlencode(query, errors='replace')}"] if pages else []
