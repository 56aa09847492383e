"""What else a problem in one dataset reaches, and whom to tell."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

import msgspec

from runlink.catalog.profiles import Profile, is_consumer
from runlink.core.names import Dataset
from runlink.core.wording import short_names
from runlink.lineage.history import History
from runlink.lineage.metadata import profiles
from runlink.lineage.traversal import Walk, walk

MAX_AFFECTED = 5000
_NO_TIER = 1000
_SEMANTIC_LAYER = ("metric", "saved_query", "semantic_model")


class Contact(msgspec.Struct, frozen=True):
    name: str
    email: str | None
    slack: str | None


class Named(msgspec.Struct):
    dataset: str
    """NAMESPACE#NAME."""
    namespace: str
    name: str

    @property
    def key(self) -> Dataset:
        return Dataset(self.namespace, self.name)


class Affected(Named):
    kind: str
    tier: int | None
    owners: list[Contact]

    @property
    def is_consumer(self) -> bool:
        return is_consumer(self.kind)

    @property
    def is_critical(self) -> bool:
        return self.tier == 0 or self.is_consumer

    @property
    def urgency(self) -> tuple[bool, bool, bool, int]:
        """Tier 0 first, then dashboards, then the other tiers. Metrics come last, since there are so many."""
        tier = 0 if self.is_consumer else tier_order(self.tier)
        return self.tier != 0, self.kind in _SEMANTIC_LAYER, not self.is_consumer, tier


def labels(affected: Collection[Affected], beside: Iterable[Dataset] = ()) -> list[str]:
    """Each with its kind and tier, under the shortest name that tells it from the others and from those `beside`."""
    names, found = short_names([*beside, *(it.key for it in affected)]), []
    for it in affected:
        is_unclear = it.is_consumer and not names[it.key].startswith(f"{it.kind}.")
        notes = [*([it.kind] if is_unclear else []), *([] if it.tier is None else [f"tier {it.tier}"])]
        found.append(names[it.key] + (f" ({', '.join(notes)})" if notes else ""))
    return found


def tier_order(tier: int | None) -> int:
    return _NO_TIER if tier is None else tier


def described(dataset: Dataset, profile: Profile) -> Affected:
    owners = [Contact(owner.name, owner.email, owner.slack) for owner in profile.owners]
    return Affected(str(dataset), *dataset, profile.kind, profile.tier, owners)


def blast_radius(
    history: History,
    dataset: Dataset,
    at: datetime | None,
    columns: Collection[str] | None = None,
    limit: int = MAX_AFFECTED,
) -> tuple[list[Affected], bool]:
    """A dataset and all that is downstream of it, most urgent first; and whether the list was cut short."""
    return blast_radii(history, {dataset: columns}, at, limit)[dataset]


def blast_radii(
    history: History, starts: Mapping[Dataset, Collection[str] | None], at: datetime | None, limit: int = MAX_AFFECTED
) -> dict[Dataset, tuple[list[Affected], bool]]:
    """The `blast_radius` of each start's columns. What several reach is read once."""
    graph = history.graph(at)
    graph.edges_from(starts)
    walks = {start: walk(graph, {start: columns}, limit=limit) for start, columns in starts.items()}
    known = profiles(history, {name for found in walks.values() for name in found.reached}, definitions=False)
    listed = {name: described(name, profile) for name, profile in known.items()}
    urgency = {name: it.urgency for name, it in listed.items()}

    def in_order(found: Walk) -> list[Affected]:
        order = sorted((urgency[name], reached.depth, name) for name, reached in found.reached.items())
        return [listed[name] for _, _, name in order]

    return {start: (in_order(found), found.truncated) for start, found in walks.items()}


def contacts(affected: Iterable[Affected]) -> list[Contact]:
    """Each owner once, in the order of the datasets."""
    found: dict[str, Contact] = {}
    for owner in (owner for dataset in affected for owner in dataset.owners):
        known = found.get(owner.name.lower(), owner)
        found[owner.name.lower()] = Contact(known.name, known.email or owner.email, known.slack or owner.slack)
    return list(found.values())
