"""The profiles of datasets in a history: kind, owners, tier, definition, PII and SLA."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import chain

from runlink.catalog.model import Rule
from runlink.catalog.profiles import Profile, default_kind, job_owners, profile_from
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.lineage.traversal import Walk
from runlink.store.keys import Job
from runlink.store.reads.dataset_cache import DESCRIBING


def profiles(history: History, datasets: Iterable[Dataset], *, definitions: bool = True) -> dict[Dataset, Profile]:
    """One for each dataset asked for, in a few queries. With no store, use `catalog.profiles.merge_profile`."""
    groups = history.names.groups(datasets)
    keys, read = history.facets.describing(groups), DESCRIBING
    if not definitions:  # Each dataset has its own, so no two could share a profile.
        keys, read = {name: own[:-1] for name, own in keys.items()}, read[:-1]
    loaded = history.facets.load(chain.from_iterable(keys.values()))
    ownership = read.index("ownership")
    unowned = [name for name, own in keys.items() if not loaded.get(own[ownership])]
    of_writers = history.facets.keys_of_writers(unowned, "ownership")
    loaded |= history.facets.load(of_writers.values())

    @cache  # Datasets mostly share their namespace, rules and facets.
    def profile(namespace: str, rules: tuple[Rule, ...], of_writer: int | None, *own: int | None) -> Profile:
        facets = {name: loaded[key] for name, key in zip(read, own, strict=True) if key is not None}
        return profile_from(history.catalog, rules, default_kind(namespace), facets, loaded.get(of_writer))

    rules_for = history.catalog.rules_for
    return {
        dataset: profile(names[0].namespace, rules_for(names), of_writers.get(names[0]), *keys[names[0]])
        for dataset, names in groups.items()
    }


def reader_profiles(history: History, walked: Walk) -> dict[Job, Profile]:
    """Each holds only the job's owners."""
    jobs = walked.readers()
    facets = history.facets.of_jobs(jobs, ["ownership"])
    return {job: Profile(owners=job_owners(history.catalog, facets.get(job, {}).get("ownership"))) for job in jobs}


def critical(history: History) -> dict[Dataset, Profile]:
    """The datasets that are tier 0 or have an SLA, and are not retired, by name."""
    patterns = [rule.pattern for rule in history.catalog.rules if rule.tier == 0 or rule.sla]
    candidates = {name for pattern in patterns for name in history.directory.matching(pattern)}
    candidates |= history.facets.tagged("\nt%0%")  # Each spelling of tier 0 starts with a t.
    found = profiles(history, candidates)
    return {name: it for name, it in sorted(found.items()) if (it.tier == 0 or it.sla) and not it.retired}
