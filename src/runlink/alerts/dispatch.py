"""One pass: compare what is wrong with what each destination has been told, and tell it the difference."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import datetime
from functools import cache
from typing import Literal

import msgspec

from runlink.alerts.channels import DEFAULT, Channels, label
from runlink.alerts.incidents import SCHEMA_NEWS, Incident, incidents
from runlink.alerts.messages import as_text, body
from runlink.catalog.model import Notify, Owner
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.settings import Settings
from runlink.core.times import as_asked, now
from runlink.core.wording import listing, moment
from runlink.delivery.sender import catch_up
from runlink.lineage.history import History, read_history
from runlink.lineage.metadata import profiles
from runlink.quality.status import awaited_checks, statuses
from runlink.store.alerts import AlertLog
from runlink.store.database import Store, store_exists

log = logging.getLogger(__name__)


class Notice(msgspec.Struct):
    kind: Literal["alert", "recovery"]
    title: str
    body: str
    to: str
    """Names the connection or variable, never the URL."""
    status: Literal["sent", "failed", "planned", "unreachable"]
    """Only a dry run lists an `unreachable` owner, whom `to` then names. A real pass logs a warning."""
    error: str | None = None


class _Told(msgspec.Struct):
    """What one URL has been told of one incident."""

    incident: str
    target: Notify
    position: int
    """Among the target's URLs."""
    title: str
    cause: Dataset
    since: datetime
    concerns: frozenset[str]

    @property
    def key(self) -> str:
        return hashlib.sha256(msgspec.json.encode([self.incident, self.target, self.position])).hexdigest()


def alerts(
    settings: Settings, channels: Channels, at: datetime | None = None, *, dry_run: bool = False
) -> list[Notice]:
    """Send what is new. Whatever fails is not marked as told, so the next pass sends it."""
    if settings.store_is_remote:
        raise RunlinkError("Alerts record what they sent in the store's database. Set `store` to it, not to a server.")
    catch_up(settings)
    if not store_exists(settings.store):
        raise RunlinkError("There is no store on this host. Run alerts beside it, or set `store` to a PostgreSQL URL.")
    with Store(settings.store) as store:
        record = AlertLog(store)
        with nullcontext(True) if dry_run else record.lease() as mine, read_history(store, settings) as history:
            if not mine:
                log.warning("Another pass is sending alerts, so this one sends none.")
                return []
            return list(_Pass(history, record, channels, as_asked(at) if at else now(), dry_run).run())


class _Pass:
    def __init__(self, history: History, record: AlertLog, channels: Channels, at: datetime, dry_run: bool) -> None:
        self._history = history
        self._record = record
        self._channels = channels
        self._at = at
        self._dry_run = dry_run
        self._told = {key: msgspec.json.decode(text, type=_Told) for key, text in record.read().items()}
        self._reached: dict[tuple[str, str], str | None] = {}

    def run(self) -> Iterator[Notice]:
        found = incidents(self._history, self._at)
        for incident in found:
            yield from self._announce(incident)
        concerns = frozenset().union(*(incident.concerns for incident in found))
        for told in list(self._told.values()):
            lasting = told.concerns & concerns
            # A new version is good only until its checks have run, and a note now might have to be taken back.
            if lasting == told.concerns or awaited_checks(self._history, told.cause, self._at):
                continue
            if lasting:  # What is well again is news when it next goes wrong.
                self._remember(msgspec.structs.replace(told, concerns=lasting))
            else:
                yield from self._close(told)

    def _announce(self, incident: Incident) -> Iterator[Notice]:
        text = cache(lambda: body(self._history, incident, self._at))
        title = as_text([incident.title])
        known = profiles(self._history, incident.audience)
        owners = [owner for dataset in incident.audience for owner in known[dataset].owners]
        targets = self._targets(incident, owners)
        for target in targets:
            try:
                urls = self._channels.urls(target)
            except RunlinkError as error:
                yield Notice("alert", title, text(), label(target), "failed", str(error))
                continue
            for position, url in enumerate(urls):
                told = _Told(incident.key, target, position, title, incident.cause, incident.since, incident.concerns)
                earlier = self._told.get(told.key)
                told.concerns |= earlier.concerns if earlier else frozenset()
                if earlier and not earlier.concerns.isdisjoint(incident.gravest):
                    self._remember(msgspec.structs.replace(earlier, concerns=told.concerns))
                elif not incident.concerns <= self._known_to(target, position):
                    yield from self._send(told, url, Notice("alert", title, text(), label(target), "planned"))
        if DEFAULT not in targets:
            yield from self._left_out(title, [owner.name for owner in owners if not owner.notify])

    def _left_out(self, title: str, owners: list[str]) -> Iterator[Notice]:
        """No failure, or one such owner would fail every pass though all that could be sent was."""
        for name in dict.fromkeys(as_text([owner]) for owner in owners):
            advice = f"{name} will not be told. Give them `notify` in the catalog, or set RUNLINK_ALERT_URL."
            if self._dry_run:
                yield Notice("alert", title, advice, name, "unreachable")
            else:
                log.warning("%s: %s", title, advice)

    def _close(self, told: _Told) -> Iterator[Notice]:
        if told.incident.startswith("schema ") and told.since < self._at - SCHEMA_NEWS:
            self._forget(told)
            return
        owed = statuses(self._history, [told.cause], self._at)[told.cause].not_rechecked
        caveat = [f"Not proven yet: {listing(owed)} has not run on the new version."] if owed else []
        text = as_text([f"{told.cause.name}: the problem that began at {moment(told.since)} is over.", *caveat])
        notice = Notice("recovery", f"Recovered: {told.title}", text, label(told.target), "planned")
        try:
            (url,) = self._channels.urls(told.target)[told.position : told.position + 1]
        except (RunlinkError, ValueError):
            # It may be unreadable only for now, or only from here, as a connection is outside Airflow.
            log.warning("The destination %s cannot be read, so its note of recovery waits.", label(told.target))
            return
        yield from self._send(told, url, notice)

    def _send(self, told: _Told, url: str, notice: Notice) -> Iterator[Notice]:
        key = told.incident, url
        if key not in self._reached:  # Two owners may share a channel.
            self._reached[key] = notice.error = self._deliver(told, url, notice)
            notice.status = "failed" if notice.error else "planned" if self._dry_run else "sent"
            yield notice
        if self._reached[key] is None:
            (self._remember if notice.kind == "alert" else self._forget)(told)

    def _deliver(self, told: _Told, url: str, notice: Notice) -> str | None:
        """The error, if any."""
        if self._dry_run:
            return None
        if not self._record.renew():
            return "Another pass took over."
        try:
            self._channels.send(url, told.incident, notice.title, notice.body, recovered=notice.kind == "recovery")
        except RunlinkError as error:
            return str(error)
        return None

    def _targets(self, incident: Incident, owners: list[Owner]) -> list[Notify]:
        targets = [target for owner in owners for target in owner.notify]
        if self._channels.has_default:
            needs_default = not owners or not all(owner.notify for owner in owners)
        else:  # The pass then fails and says so, unless this is a schema change that reaches nobody's data.
            needs_default = not targets and bool(incident.audience)
        return list(dict.fromkeys([*targets, *[DEFAULT] * needs_default]))

    def _known_to(self, target: Notify, position: int) -> frozenset[str]:
        """As a repair moves down a pipeline the cause moves with it, and that is no news."""
        here = (told for told in self._told.values() if (told.target, told.position) == (target, position))
        return frozenset().union(*(told.concerns for told in here))

    def _remember(self, told: _Told) -> None:
        if self._told.get(told.key) != told and not self._dry_run:
            self._record.write(told.key, msgspec.json.encode(told).decode())
        self._told[told.key] = told

    def _forget(self, told: _Told) -> None:
        if not self._dry_run:
            self._record.write(told.key, None)
        del self._told[told.key]
