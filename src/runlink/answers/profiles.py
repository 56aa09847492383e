"""The profiles of datasets in a history: kind, owners, tier, definition, PII and SLA."""

from __future__ import annotations

from collections.abc import Iterable

from runlink.answers.history import History
from runlink.catalog.profiles import FACETS, Profile, default_kind, profile_from
from runlink.core.names import Dataset


def profiles(history: History, datasets: Iterable[Dataset], *, definitions: bool = True) -> dict[Dataset, Profile]:
    """One for each dataset asked for, in a few queries. With no store, use `catalog.profiles.merge_profile`."""
    groups = history.names.groups(datasets)
    declared = history.facets.of_datasets(groups, [name for name in FACETS if definitions or name != "documentation"])
    unowned = (names[0] for names in groups.values() if "ownership" not in declared.get(names[0], ()))
    of_writers = history.facets.of_writers(unowned, "ownership")
    found: dict[Dataset, Profile] = {}
    # Datasets mostly share their rules and facets, and `Facets` loads each facet once.
    alike: dict[tuple[object, ...], Profile] = {}
    for dataset, names in groups.items():
        rules, kind = history.catalog.rules_for(names), default_kind(names[0])
        facets, of_writer = declared.get(names[0], {}), of_writers.get(names[0])
        key = (kind, id(of_writer), *map(id, rules), *facets, *map(id, facets.values()))
        if key not in alike:
            alike[key] = profile_from(history.catalog, rules, kind, facets, of_writer)
        found[dataset] = alike[key]
    return found


def critical(history: History) -> dict[Dataset, Profile]:
    """The datasets that are tier 0 or have an SLA, and are not retired, by name."""
    patterns = [rule.pattern for rule in history.catalog.rules if rule.tier == 0 or rule.sla]
    candidates = {name for pattern in patterns for name in history.directory.matching(pattern)}
    candidates |= history.facets.tagged("\nt%0%")  # Each spelling of tier 0 starts with a t.
    found = profiles(history, candidates)
    return {name: it for name, it in sorted(found.items()) if (it.tier == 0 or it.sla) and not it.retired}
