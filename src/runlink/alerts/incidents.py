"""What is worth a message now."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from runlink.answers.backfill.origins import origins
from runlink.answers.incidents import Incident, diagnose, worded
from runlink.core.names import Dataset
from runlink.core.wording import check_text, listing
from runlink.lineage.audience import Affected, blast_radius
from runlink.lineage.history import History
from runlink.quality.incidents import model
from runlink.quality.schema_change import SchemaChange, schema_change
from runlink.quality.taint.faults import check_key
from runlink.store.keys import Job
from runlink.store.reads.windows import NEVER, TICK, Window

SCHEMA_NEWS = timedelta(days=3)
"""How long a schema change is news. After that its readers have adapted, or failed and said so."""

_EARLIER_VERSIONS = 500
_HEADLINES = {
    "bad": "is bad",
    "late": "missed its deadline",
    "stale": "is stale",
    "tainted": "was built from bad data",
    "unusual": "has unusual figures",
    "failed": "failed to build",
    "blocked": "is held up by a failed build",
}
_MISSED = ("late", "stale")
_WRONG = ("bad", "tainted", "unusual", "unproven")


class Alert(NamedTuple):
    key: str
    """The same for as long as the cause lasts, through new versions and new deadlines."""
    title: str | None
    """None when it is open, but nothing that is still wrong is worth a message."""
    cause: Dataset
    detail: str
    since: datetime
    concerns: frozenset[str]
    """What must be well again for it to be over."""
    subject: Dataset
    """The one to ask `why` about: the cause of wrong data, or the most urgent dataset that is late."""
    audience: list[Dataset]
    """Those whose owners are told."""
    reach: list[Affected] | None = None
    """Of a schema change. For the others `why` works it out."""
    only_asking: bool = False
    """Whether to tell only the owners who ask for all unusual figures."""
    failed_build: bool = False
    wrong_at: datetime | None = None
    """The time to ask `why` about, when that is past."""
    good_at: datetime | None = None
    """Known for unusual figures. It keeps an older fault upstream out of the suspects."""
    checks: Mapping[tuple[Dataset, str], str] = {}
    """Those that are failing, by their dataset and identity, with their results in words."""
    silence: str = ""
    """Why it has no title."""

    @property
    def gravest(self) -> frozenset[str]:
        """Wrong data is news even to those who know that it is late."""
        return frozenset(it for it in self.concerns if it.startswith("wrong ")) or self.concerns


class _Schema(NamedTuple):
    at: datetime
    key: int
    writer: Job | None = None


def current_alerts(history: History, at: datetime, not_due: Collection[Dataset]) -> list[Alert]:
    """The missed deadlines of the datasets that are `not_due` are left out."""
    cases = diagnose(history, at)
    tries = {it.id: it.attempt.run_id for it, _ in cases if it.attempt and _is_only_unfinished(it)}
    retried = {run_id for run_id, it in origins(history, tries.values()).items() if it.awaits_retry}
    found = (
        _alert(history, it, not_due, tries.get(it.id) in retried)._replace(checks=_checks(case.incident))
        for case, it in zip(cases, worded(history, cases, None), strict=True)
    )
    return [*found, *_schema_breaks(history, at)]


def _is_only_unfinished(incident: model.Incident) -> bool:
    """Its runs wrote nothing, or only a part, and another try may yet put that right."""
    return all(it.is_spoiled and not it.failures for episode in incident.episodes for it in episode.faults)


def _checks(incident: model.Incident) -> dict[tuple[Dataset, str], str]:
    failing = ((it.dataset, check) for it in incident.episodes if it.until == NEVER for check in it.failing)
    return {(name, str(check_key(check))): check_text(check) for name, check in failing}


def _alert(history: History, incident: Incident, not_due: Collection[Dataset], awaits_retry: bool) -> Alert:
    cause = Dataset(incident.namespace, incident.name)
    asking = {
        owner.name for owner in history.catalog.owners.values() if owner.notify_unusual and incident.kind == "unusual"
    }
    watched = [it for it in incident.reached if it.is_critical or any(owner.name in asking for owner in it.owners)]
    due = (it for it in incident.reached if it.key not in not_due)
    missed = [(it, word) for it in due for word in it.symptoms if word in _MISSED]
    found = [
        (it, word) for it in watched for word in it.symptoms if word in _HEADLINES and word not in _MISSED
    ] + missed
    concerns = {f"late {it.dataset}" for it, word in found if word not in _WRONG}
    # It is not over for anyone while a part of what it reached is still wrong, or unproven.
    if any(word in _WRONG for it in incident.reached for word in it.symptoms):
        concerns |= {f"wrong {it.dataset}" for it in watched if not it.symptoms or it.symptoms[0] in _WRONG}
    first, word = min(
        missed if awaits_retry else found,
        key=lambda it: (not it[0].is_critical and it not in missed, list(_HEADLINES).index(it[1])),
        default=(None, ""),
    )
    # What nothing measures has no figures of its own.
    is_unmeasured = first and word == "unusual" and first.key != cause and not _is_measured(history, first.key)
    headline = "was built from unusual data" if is_unmeasured else _HEADLINES.get(word)
    return Alert(
        key=incident.id,
        title=f"{history.names.short(first.key)} {headline}" if first else None,
        cause=cause,
        detail=incident.detail,
        since=incident.began,
        concerns=frozenset(concerns),
        subject=first.key if first and not incident.evidence else cause,
        audience=[cause, *(it.key for it, _ in found)],
        only_asking=not missed and not any(it.is_critical for it, _ in found),
        wrong_at=incident.fixed and incident.fixed - TICK,
        good_at=incident.began - TICK if incident.evidence and incident.evidence[0].anomalies else None,
        failed_build=any(word == "blocked" for _, word in found),
        silence=_silence(incident, not_due, awaits_retry),
    )


def _is_measured(history: History, dataset: Dataset) -> bool:
    return "figures" in history.measurements.kinds([dataset]).get(dataset, ())


def _silence(incident: Incident, not_due: Collection[Dataset], awaits_retry: bool) -> str:
    if awaits_retry:
        return "Airflow will try it again."
    if any(it.key in not_due and it.symptoms for it in incident.reached):
        return "It is not built yet, and is told if it misses its next deadline."
    if any(it.is_critical for it in incident.reached):
        return "No tier-0 dataset or dashboard is known to be wrong now."
    more = ", or an owner `notify_unusual: true`" if incident.kind == "unusual" else ""
    return f"It reaches no tier 0, dashboard or deadline. In the catalog, give a dataset `tier: 0`{more}."


def _schema_breaks(history: History, at: datetime) -> Iterator[Alert]:
    since = at - SCHEMA_NEWS
    for dataset in history.versions.reshaped(since, at):
        for when, change in _lasting_breaks(history, _schemas(history, dataset, since, at), since):
            # The readers are those from before the change: one that has since failed may no longer name the column.
            reached, _ = blast_radius(history, dataset, when - TICK, change.broken)
            if reach := [it for it in reached if it.key != dataset]:
                key = f"schema {dataset} {' '.join(sorted(change.broken))}"
                title = f"{history.names.short(dataset)} broke {listing(change.broken)}"
                audience = [it.key for it in reach if it.owners]
                yield Alert(
                    key, title, dataset, str(change), when, frozenset([key]), dataset, audience, reach, wrong_at=when
                )


def _schemas(history: History, dataset: Dataset, since: datetime, at: datetime) -> list[_Schema]:
    """As its writers gave them; or, if none did, as anyone did."""
    versions = history.versions.history(dataset, since, at, limit=_EARLIER_VERSIONS)
    versions += history.versions.history(dataset, at=since - TICK, limit=3)
    if written := [_Schema(it.at, it.schema_key, it.job) for it in reversed(versions) if it.schema_key]:
        return written
    (earlier,) = history.versions.last_schemas([Window(dataset, until=since - TICK)]).values()
    (reported,) = history.versions.schemas([Window(dataset, since, at)]).values()
    return [_Schema(when, key) for when, key in [(since - TICK, earlier), *reported] if key]


def _lasting_breaks(
    history: History, schemas: list[_Schema], since: datetime
) -> Iterator[tuple[datetime, SchemaChange]]:
    facets = history.facets.load(schema.key for schema in schemas)
    known: set[int] = set()
    for old, new in pairwise(schemas):
        known.add(old.key)
        if new.at < since or old.key == new.key or not (change := schema_change(facets[old.key], facets[new.key])):
            continue
        # An earlier schema comes back with a repair, or as two tools take turns to report the columns they know.
        # It is a break only when one writer takes back a column that it had added.
        takes_back = new.writer and new.writer == old.writer and not change.added and not change.retyped
        lasting = schema_change(facets[old.key], facets[schemas[-1].key])
        if (takes_back or new.key not in known) and lasting and not set(change.broken).isdisjoint(lasting.broken):
            yield new.at, change
