"""Is Runlink set up to record and deliver? Each check yields findings, and each fault comes with its fix."""

from collections.abc import Iterator
from contextlib import closing

from runlink.answers.remote import fetch
from runlink.core.disk import lack_of_room
from runlink.core.errors import RunlinkError
from runlink.core.near_names import near_names
from runlink.core.settings import Settings, keys_in_use, load_settings, setting
from runlink.delivery.outbox import Outbox, Status
from runlink.delivery.pruning import PRUNING_PROBLEM
from runlink.delivery.routes import STORE, TRANSPORT, Routes
from runlink.doctor import alerts, host
from runlink.doctor.model import Finding
from runlink.store.database import store_exists
from runlink.store.errors import StoreUnwritable

_READ_LATER = {"store", "outbox_limit_mb", "artifacts_conn_id", "alert_url", "pages_url", "extraction_timeout"}
_KEYS = {*Settings.__dataclass_fields__, *_READ_LATER} - {"chosen_store", "outbox_limit"}
_WHOLE_NUMBERS = {
    "outbox_limit_mb": "megabytes, like 1024",
    "keep_days": "days, like 90",
    "measure_seconds": "seconds, like 60",
}
_SLOW_SECONDS = 300


def examine() -> list[Finding]:
    """Sends no event, and starts no store."""
    try:
        settings = load_settings()
        checks = (_settings, _home, _destinations, _backlog, alerts.examine, host.examine)
        return [finding for check in checks for finding in check(settings)]
    except RunlinkError as error:
        return [Finding("settings", "problem", str(error), "Correct the file, or point AIRFLOW_CONFIG at another.")]
    except OSError as error:
        return [Finding("home", "problem", str(error), "Run this as the user that Airflow runs as.")]


def _settings(settings: Settings) -> Iterator[Finding]:
    faults = [
        Finding("settings", "warning", f"`{key}` is not a setting.", f"Rename it to `{near[0]}`.")
        for key in sorted(keys_in_use() - _KEYS)
        if (near := near_names(key, _KEYS, likeness=0.8))
    ]
    if settings.disabled:
        faults.append(Finding("settings", "problem", "Runlink is disabled, and records nothing.", "Unset `disabled`."))
    for key, unit in _WHOLE_NUMBERS.items():
        if (value := setting(key)) and not (value.isdecimal() and int(value)):
            fix = f"Set it to a whole number of {unit}."
            faults.append(Finding("settings", "problem", f"`{key}` is {value!r}, and is ignored.", fix))
    environment = f", environment {settings.environment}" if settings.environment else ""
    yield from faults or [Finding("settings", "ok", f"namespace {settings.namespace}{environment}")]


def _home(settings: Settings) -> Iterator[Finding]:
    if blocked := Outbox(settings.home).unwritable_folder():
        fix = "Let this user write there, or set `home` to a folder where it can."
        yield Finding("home", "problem", f"{blocked} is not a writable folder, so no event is recorded.", fix)
    elif lack := lack_of_room(settings.home, 0):
        detail = f"{settings.home} is full: {lack}."
        yield Finding("home", "problem", detail, "Free some space, with `runlink prune` for one, or move `home`.")
    else:
        yield Finding("home", "ok", f"{settings.home} is writable")


def _destinations(settings: Settings) -> Iterator[Finding]:
    routes = Routes(settings)
    if not routes.configured:
        yield Finding(STORE, "problem", "Events go nowhere.", "Set a `transport`, or unset `store`.")
    elif STORE not in routes.configured:
        yield Finding(STORE, "ok", "none: events are only forwarded")
    else:
        yield _reach(routes, STORE, settings)
    if settings.transport_conn_id:
        detail = f"from the connection {settings.transport_conn_id}, which only the scheduler reads; see the backlog"
        yield Finding(TRANSPORT, "ok", detail)
    elif settings.transport:
        try:
            yield from (_reach(routes, name, settings) for name in routes.transports())
        except RunlinkError as error:
            yield Finding(TRANSPORT, "problem", routes.explain(error), "Correct the `transport` setting.")


def _reach(routes: Routes, name: str, settings: Settings) -> Finding:
    try:
        if name == STORE and not settings.store_is_remote and not store_exists(settings.store):
            return Finding(name, "ok", f"{routes.explain(settings.store.removeprefix('sqlite:///'))} is not made yet")
        with closing(routes.connect(name)) as destination:
            detail = destination.check()
        if name == STORE and settings.store_is_remote:
            fetch(settings, "health", {})
        return Finding(name, "ok", detail)
    except StoreUnwritable as error:
        return Finding(
            name, "problem", str(error).removesuffix(error.fix).strip(), f"{error.fix} Events wait meanwhile."
        )
    except Exception as error:  # noqa: BLE001 - A transport may raise anything.
        fix = f"Check the `{name.partition('.')[0]}` setting, and that what it names is up. Events wait meanwhile."
        return Finding(name, "problem", routes.explain(error), fix)


def _backlog(settings: Settings) -> Iterator[Finding]:
    outbox = Outbox(settings.home, settings.outbox_limit)
    is_live, fed = outbox.has_live_sender(), outbox.fed_destinations(Routes(settings).configured)
    faults = [fault for each in outbox.statuses(fed) for fault in _faults(outbox, each, is_live)]
    for name in outbox.destinations():
        if name.partition(".")[0] not in fed and not outbox.queue(name).is_empty():
            detail = f"Events wait for {name}, which is no longer set."
            faults.append(
                Finding("backlog", "warning", detail, f"Set it again, or delete {outbox.queue(name).folder}.")
            )
    if problem := outbox.new.note(PRUNING_PROBLEM):
        faults.append(Finding("keep_days", "warning", f"Pruning failed. {problem}", "Run `runlink prune`."))
    waiting = max((outbox.backlog(name).events for name in fed), default=0)
    sender = "a sender is alive" if is_live else "no sender is running"
    yield from faults or [Finding("backlog", "ok" if is_live else "note", f"{waiting:,} events waiting; {sender}")]


def _faults(outbox: Outbox, found: Status, is_live: bool) -> Iterator[Finding]:
    name = found.destination
    waiting = f"{found.waiting:,} events have waited up to {found.oldest_seconds:,} s for {name}."
    if found.waiting and not (outbox.new.has_room() and outbox.queue(name).has_room()):
        fix = "Deliver them with `runlink send`, or raise `outbox_limit_mb`."
        yield Finding("backlog", "problem", f"{waiting} The outbox is full, and new events are lost.", fix)
    elif found.waiting and found.problem:
        fix = "Mend the destination. They then go on their own, or with `runlink send`."
        yield Finding("backlog", "problem", f"{waiting} {found.problem}", fix)
    elif found.waiting and not is_live:
        yield Finding(
            "backlog", "warning", f"{waiting} No sender is running.", "Start the scheduler, or `runlink send`."
        )
    elif found.oldest_seconds > _SLOW_SECONDS:
        yield Finding("backlog", "warning", waiting, f"See whether {name} is slow or hangs, and the sender's log.")
    if found.dead_letters:
        fix = "See why with `runlink send --dead-letters`, then --replay or --discard them."
        yield Finding("backlog", "warning", f"{name} refused {found.dead_letters:,} events.", fix)
    if found.dropped:
        fix = f"`runlink export` has those that reached the store. Delete each dropped.txt under {outbox.folder}."
        yield Finding("backlog", "warning", f"{found.dropped:,} events for {name} were dropped at the size limit.", fix)
