"""Would anyone be told of a problem? It sends nothing."""

from collections.abc import Iterator
from contextlib import suppress

from runlink.alerts.channels import DEFAULT, Channels, label
from runlink.catalog.file import load_catalog
from runlink.catalog.model import Catalog, Notify
from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.doctor.model import Finding
from runlink.lineage.history import read_history
from runlink.lineage.metadata import critical
from runlink.store.database import Store, has_database


def examine(settings: Settings) -> Iterator[Finding]:
    try:
        catalog = load_catalog(settings.catalog)
    except RunlinkError as error:
        yield Finding("catalog", "problem", str(error), "Correct the catalog.")
        return
    channels, owners = Channels(settings.home), catalog.owners.values()
    targets = dict.fromkeys([DEFAULT] * channels.has_default + [it for owner in owners for it in owner.notify])
    faults = [fault for target in targets if (fault := _fault(channels, target))]
    places = ", ".join(map(_name, targets))
    if faults:
        yield from faults
    elif not targets:
        yield Finding("alerts", "note", "none are sent: no `alert_url`, and no owner with `notify`")
    elif any(owner.notify_unusual for owner in owners) or _has_tier_0(settings, catalog):
        yield Finding("alerts", "ok", f"go to {places}")
    else:
        detail = f"They go to {places}, but no table is known to be tier 0, so unusual figures may go untold."
        yield Finding("alerts", "warning", detail, "Give `tier: 0` to some, in the catalog or dbt's `meta`.")


def _has_tier_0(settings: Settings, catalog: Catalog) -> bool:
    if any(rule.tier == 0 for rule in catalog.rules):
        return True
    with suppress(RunlinkError):  # Another check reports a store that cannot be read.
        if has_database(settings):
            with Store(settings.store) as store, read_history(store, settings) as history:
                return any(it.tier == 0 for it in critical(history).values())
    return False


def _fault(channels: Channels, target: Notify) -> Finding | None:
    if target.conn:  # Only the scheduler can read it.
        return None
    from apprise import Apprise

    try:
        if all(Apprise().add(url) for url in channels.urls(target)):
            return None
    except RunlinkError as error:
        return Finding("alerts", "problem", f"{_name(target)} is empty.", str(error))
    return Finding("alerts", "problem", f"Apprise does not accept {_name(target)}.", "Try it with `apprise --dry-run`.")


def _name(target: Notify) -> str:
    return "`alert_url`" if target == DEFAULT else label(target)
