"""What a catalog holds, once it is read and checked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Literal

import msgspec

from runlink.catalog.aliases import Aliases
from runlink.catalog.patterns import Pattern, PatternIndex
from runlink.core.names import Dataset
from runlink.store.parts import PartRule

NAMESPACE = "catalog"
"""Of assets and manual steps that have no namespace of their own."""
TAGS = "tracking://tags"
EVENTS = "tracking://events"


class Notify(msgspec.Struct, frozen=True):
    """Where an Apprise URL is kept. Exactly one field is set."""

    conn: str | None = None
    env: str | None = None


class Owner(msgspec.Struct, frozen=True):
    name: str
    email: str | None = None
    slack: str | None = None
    notify: tuple[Notify, ...] = ()
    notify_unusual: bool = False
    """Whether to tell them of unusual figures in any of their datasets, and not only in tier 0 and dashboards."""


class Sla(msgspec.Struct, frozen=True):
    """At least one of `ready_by` and `max_age` is set."""

    ready_by: str | None = None
    """A cron expression that croniter accepts."""
    timezone: str = "UTC"
    max_age: timedelta | None = None


class Rule(msgspec.Struct, frozen=True, eq=False):
    """What the catalog says of the datasets that match a pattern. None is no opinion."""

    pattern: Pattern
    where: str
    """The file and line."""
    owners: tuple[str, ...] | None = None
    tier: int | None = None
    domain: str | None = None
    definition: str | None = None
    kind: str | None = None
    url: str | None = None
    pii: tuple[str, ...] = ()
    sla: Sla | None = None
    protected: bool | None = None
    retired: datetime | None = None
    """Since when. `retired: true` is the start of time, and `false` its end."""


class Link(msgspec.Struct, frozen=True):
    """An edge that a person has stated."""

    source: Pattern
    target: Pattern
    where: str
    evidence: Literal["curated", "confirmed"] = "curated"
    fields: dict[str, tuple[str, ...]] = {}
    """The source's columns behind each of the target's."""
    reads: tuple[str, ...] = ()
    """The source's columns that bear on the whole target."""
    via: str | None = None
    """The manual step that makes the edge."""
    by: str | None = None
    date: str | None = None

    @property
    def columns(self) -> list[str]:
        """All that it names of the source."""
        return sorted({*self.reads, *(column for columns in self.fields.values() for column in columns)})


class Catalog:
    """Shared between threads and questions, so nothing in it changes."""

    def __init__(
        self,
        owners: Iterable[Owner] = (),
        rules: Iterable[Rule] = (),
        links: Sequence[Link] = (),
        assets: Iterable[Dataset] = (),
        aliases: Aliases | None = None,
        parts: Sequence[PartRule] = (),
    ) -> None:
        self.owners = {owner.name.lower(): owner for owner in owners}
        self.rules = sorted(rules, key=lambda rule: rule.pattern.specificity)
        """Weakest first: a narrower pattern wins, and then a later one."""
        self.links = links
        self.assets = frozenset(assets)
        """Datasets that exist because the catalog says so."""
        self.aliases = aliases
        self.parts = list(parts)
        self.links_from = PatternIndex((link.source, position) for position, link in enumerate(links))
        self.links_into = PatternIndex((link.target, position) for position, link in enumerate(links))
        self.retirements = PatternIndex((rule.pattern, rule.retired) for rule in self.rules if rule.retired)
        self._rules = PatternIndex((rule.pattern, rule) for rule in self.rules)
        ends = (_as_typed(end) for link in links for end in (link.source, link.target))
        self._spellings = {str(name).lower(): name for name in sorted(ends)}
        self._fed = {str(_as_typed(link.target)).lower() for link in links if not link.target.is_wild}

    def rules_for(self, names: Iterable[Dataset]) -> tuple[Rule, ...]:
        """The rules for one dataset, given all its names; weakest first."""
        return self._rules.matching(names)

    def owner(self, name: str) -> Owner:
        """With contacts, if the catalog has them."""
        return self.owners.get(name.lower()) or Owner(name)

    def stand_in(self, pattern: Pattern) -> Dataset:
        """The node for a name that nothing has reported, so that its edges are not lost. One for any letter case."""
        name = _as_typed(pattern)
        return self._spellings.get(str(name).lower(), name)

    def feeds(self, pattern: Pattern) -> bool:
        """Whether an edge leads to this very name, which is then a node even if nothing reports it."""
        return str(_as_typed(pattern)).lower() in self._fed


def _as_typed(pattern: Pattern) -> Dataset:
    return pattern.dataset or Dataset(NAMESPACE, pattern.text)
