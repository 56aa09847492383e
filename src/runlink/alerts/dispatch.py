"""One pass: compare what is wrong with what each destination has been told, and tell it the difference."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import Literal

import msgspec
from msgspec.structs import replace

from runlink.alerts.channels import DEFAULT, Channels, label
from runlink.alerts.incidents import SCHEMA_NEWS, Alert, current_alerts
from runlink.alerts.messages import as_text, body, more_failures, recovery
from runlink.catalog.model import Notify, Owner
from runlink.core.errors import RunlinkError
from runlink.core.names import Dataset
from runlink.core.settings import Settings
from runlink.core.times import as_asked, now
from runlink.delivery.sender import catch_up
from runlink.lineage.history import History, read_history
from runlink.lineage.metadata import profiles
from runlink.quality.deadlines.standings import next_deadlines
from runlink.quality.status import awaited_checks
from runlink.quality.taint.virtual_datasets import VirtualDatasets
from runlink.store.alerts import AlertLog
from runlink.store.database import Store, store_exists
from runlink.store.reads.windows import DAWN, NEVER, Window

log = logging.getLogger(__name__)

_FIRST_DEADLINES = "first deadlines"
_SAME_CHECKING = timedelta(minutes=10)
"""The checks of one build end one by one. Those that fail this soon after a message are a part of its news."""


class Notice(msgspec.Struct):
    kind: Literal["alert", "recovery"]
    title: str
    body: str
    to: str
    """Names the connection or variable, never the URL."""
    status: Literal["sent", "failed", "planned", "unreachable", "withheld"] = "planned"
    """A dry run lists an `unreachable` owner, whom `to` then names. `runlink alert` logs a warning.
    It also lists the open incidents that are `withheld` from everyone, with the reason as the body."""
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
    failed_build: bool = False
    checks: frozenset[tuple[Dataset, str]] = frozenset()
    sent_at: datetime = DAWN

    @property
    def key(self) -> str:
        return hashlib.sha256(msgspec.json.encode([self.incident, self.target, self.position])).hexdigest()


def alerts(
    settings: Settings, channels: Channels, at: datetime | None = None, *, dry_run: bool = False, quiet: bool = False
) -> list[Notice]:
    """Send what is new. Whatever fails is not marked as told, so the next pass sends it.

    A `quiet` pass is one of many, and logs no warning: it lists an unreachable owner as a dry run does.
    """
    if settings.store_is_remote:
        raise RunlinkError("Alerts record what they sent in the store's database. Set `store` to it, not to a server.")
    catch_up(settings)
    if not store_exists(settings.store):
        raise RunlinkError("There is no store on this host. Run alerts beside it, or set `store` to a PostgreSQL URL.")
    with Store(settings.store) as store:
        record = AlertLog(store)
        with nullcontext(True) if dry_run else record.lease() as mine, read_history(store, settings) as history:
            if not mine:
                message = "Another pass is sending alerts, so this one sends none."
                log.log(logging.DEBUG if quiet else logging.WARNING, message)
                return []
            return list(_Pass(history, record, channels, as_asked(at) if at else now(), dry_run, quiet).run())


@dataclass
class _Pass:
    _history: History
    _record: AlertLog
    _channels: Channels
    _at: datetime
    _dry_run: bool
    _quiet: bool

    def __post_init__(self) -> None:
        recorded = self._record.read()
        self._first_deadlines = msgspec.json.decode(recorded.pop(_FIRST_DEADLINES, "{}"), type=dict[str, datetime])
        self._told = {key: msgspec.json.decode(text, type=_Told) for key, text in recorded.items()}
        self._open: set[str] = set()
        self._reached: dict[tuple[str, str], str | None] = {}

    def run(self) -> Iterator[Notice]:
        found = current_alerts(self._history, self._at, self._not_due())
        self._open = {alert.key for alert in found}
        for alert in found:
            yield from self._announce(alert, as_text([alert.title])) if alert.title else ()
        concerns = {alert.key: alert.concerns for alert in found}
        told_of = {told.incident for told in self._told.values()}
        for alert in (it for it in found if self._dry_run and not it.title and it.key not in told_of):
            title = as_text([f"incident {alert.key} of {self._history.names.short(alert.cause)}"])
            yield Notice("alert", title, alert.silence, "anyone", "withheld")
        # A cause can move to another dataset, and so to another incident, of which nobody has been told.
        shared = {it for key, found in concerns.items() for it in found if key not in told_of or _is_shared(it)}
        for told in list(self._told.values()):
            lasting = told.concerns & (shared | concerns.get(told.incident, frozenset()))
            if lasting == told.concerns or (not lasting and told.incident in self._open) or self._may_go_on(told):
                continue
            if lasting:  # What is well again is news when it next goes wrong.
                self._remember(replace(told, concerns=lasting))
            else:
                yield from self._close(told, [it for it in found if it.concerns & told.concerns])

    def _not_due(self) -> set[Dataset]:
        """An SLA often comes before its table, and no event says when. So it counts from the first pass that saw it."""
        unbuilt = {name: it.at for name, it in next_deadlines(self._history, self._at).items() if not it.is_built}
        first = {str(name): self._first_deadlines.get(str(name), due) for name, due in unbuilt.items()}
        if first != self._first_deadlines and not self._dry_run:
            self._record.write(_FIRST_DEADLINES, msgspec.json.encode(first).decode() if first else None)
        return {name for name in unbuilt if self._at < first[str(name)]}

    def _may_go_on(self, told: _Told) -> bool:
        """A new version is good only until its checks have run. A fixed job has yet to bring new data downstream."""
        held = [Dataset(*it.removeprefix("late ").split("#", 1)) for it in told.concerns if it.startswith("late ")]
        shown = VirtualDatasets(self._history, self._at).behind(held).values()
        last = self._history.versions.last(Window(name, until=self._at) for names in shown for name in names)
        written = {window.dataset: version.at for window, version in last.items() if version}
        newest = (max((written[name] for name in names if name in written), default=NEVER) for names in shown)
        is_waiting = told.failed_build and any(time < told.since for time in newest)
        return is_waiting or bool(awaited_checks(self._history, told.cause, self._at))

    def _announce(self, alert: Alert, title: str) -> Iterator[Notice]:
        text = cache(lambda: body(self._history, alert, self._at, self._channels.pages))
        known = profiles(self._history, alert.audience)
        owners = [owner for dataset in alert.audience for owner in known[dataset].owners]
        owners = [owner for owner in owners if owner.notify_unusual or not alert.only_asking]
        targets = self._targets(alert, owners)
        for target in targets:
            try:
                urls = self._channels.urls(target)
            except RunlinkError as error:
                yield Notice("alert", title, text(), label(target), "failed", str(error))
                continue
            for position, url in enumerate(urls):
                about = alert.cause, alert.since, alert.concerns, alert.failed_build, frozenset(alert.checks)
                told = _Told(alert.key, target, position, title, *about, self._at)
                earlier = self._told.get(told.key)
                told.concerns |= earlier.concerns if earlier else frozenset()
                if earlier and not earlier.concerns.isdisjoint(alert.gravest):
                    yield from self._follow_up(alert, earlier, url)
                elif not alert.concerns <= self._known_to(target, position):
                    yield from self._send(told, url, Notice("alert", title, text(), label(target)))
        if DEFAULT not in targets:
            yield from self._left_out(title, [owner.name for owner in owners if not owner.notify])

    def _follow_up(self, alert: Alert, earlier: _Told, url: str) -> Iterator[Notice]:
        """A check that fails downstream is an effect. One more on a table that was failing may be a second fault."""
        told = replace(earlier, concerns=earlier.concerns | alert.concerns, checks=frozenset(alert.checks))
        failing = {name for name, _ in earlier.checks}
        new = sorted(key for key in told.checks - earlier.checks if key[0] in failing)
        if new and self._at - earlier.sent_at > _SAME_CHECKING:
            title, text = more_failures(self._history, alert, new, self._channels.pages)
            notice = Notice("alert", title, text, label(told.target))
            yield from self._send(replace(told, sent_at=self._at), url, notice)
        else:
            self._remember(told)

    def _left_out(self, title: str, owners: list[str]) -> Iterator[Notice]:
        """No failure, or one such owner would fail every pass though all that could be sent was."""
        for name in dict.fromkeys(as_text([owner]) for owner in owners):
            advice = f"{name} will not be told. Give them `notify` in the catalog, or set RUNLINK_ALERT_URL."
            if self._dry_run or self._quiet:
                yield Notice("alert", title, advice, name, "unreachable")
            else:
                log.warning("%s: %s", title, advice)

    def _close(self, told: _Told, others: list[Alert]) -> Iterator[Notice]:
        if told.incident.startswith("schema ") and told.since < self._at - SCHEMA_NEWS:
            self._forget(told)
            return
        try:
            (url,) = self._channels.urls(told.target)[told.position : told.position + 1]
        except (RunlinkError, ValueError):
            # It may be unreadable only for now, or only from here, as a connection is outside Airflow.
            message = f"The destination {label(told.target)} cannot be read, so its note of recovery waits."
            log.log(logging.DEBUG if self._quiet else logging.WARNING, message)
            return
        text = recovery(self._history, told.incident, told.cause, told.since, self._at, self._channels.pages, others)
        yield from self._send(told, url, Notice("recovery", f"Recovered: {told.title}", text, label(told.target)))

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

    def _targets(self, alert: Alert, owners: list[Owner]) -> list[Notify]:
        targets = [target for owner in owners for target in owner.notify]
        if self._channels.has_default:
            needs_default = not owners or not all(owner.notify for owner in owners)
        else:  # The pass then fails and says so, unless this is a schema change that reaches nobody's data.
            needs_default = not targets and bool(alert.audience)
        return list(dict.fromkeys([*targets, *[DEFAULT] * needs_default]))

    def _known_to(self, target: Notify, position: int) -> frozenset[str]:
        """As a repair moves down a pipeline the cause moves with it, and that is no news. A second cause is."""
        here = (told for told in self._told.values() if (told.target, told.position) == (target, position))
        return frozenset(
            it for told in here for it in told.concerns if told.incident not in self._open or _is_shared(it)
        )

    def _remember(self, told: _Told) -> None:
        if self._told.get(told.key) != told and not self._dry_run:
            self._record.write(told.key, msgspec.json.encode(told).decode())
        self._told[told.key] = told

    def _forget(self, told: _Told) -> None:
        if not self._dry_run:
            self._record.write(told.key, None)
        del self._told[told.key]


def _is_shared(concern: str) -> bool:
    """An outage fails many jobs at once, and one message says that a table waits for them."""
    return not concern.startswith("wrong ")
