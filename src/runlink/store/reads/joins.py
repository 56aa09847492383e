"""Which names are one dataset, by the catalog's aliases and the events' symlinks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Protocol

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.names import SCHEMES, Dataset
from runlink.store.bulk import among, tuples_for
from runlink.store.tables import datasets, links

Group = tuple[Dataset, ...]
"""All the names of a dataset, the one to show first."""

_LOCATIONS = ("file", "hdfs:", "dbfs:", *(f"{name}:" for name, scheme in SCHEMES.items() if scheme.is_bucket))
_LINKED = (
    sa.select(links.c.dataset_id, datasets.c.id, datasets.c.namespace, datasets.c.name)
    .join_from(links, datasets, datasets.c.id == links.c.other_id)
    .where(among(links.c.dataset_id))
)


class Aliases(Protocol):
    """Names that people have declared to be one dataset."""

    def group(self, name: Dataset) -> Group:
        """The same for each name in it."""

    def is_alias(self, name: Dataset) -> bool:
        """Whether another of its names is the one to show."""


def linked(
    connection: Connection, groups: Mapping[Dataset, Group], aliases: Aliases | None, keys: dict[Dataset, int]
) -> dict[Dataset, Group]:
    """The groups that symlinks make of some of these, for each name in them. `keys` works out a key that it lacks."""
    neighbours: dict[Dataset, list[Dataset]] = defaultdict(list)
    frontier = set(chain.from_iterable(groups.values()))
    seen = set(frontier)
    while frontier:
        by_key, beyond = {keys[name]: name for name in frontier}, list[Dataset]()
        for key, other_key, namespace, name in tuples_for(connection, _LINKED, by_key):
            other = Dataset(namespace, name)
            keys[other] = other_key
            neighbours[by_key[key]].append(other)
            beyond += aliases.group(other) if aliases else (other,)
        frontier = set(beyond) - seen
        seen |= frontier

    def around(name: Dataset) -> Iterable[Dataset]:
        return (*neighbours.get(name, ()), *aliases.group(name)) if aliases else neighbours[name]

    found: dict[Dataset, Group] = {}
    for start in neighbours:
        if start not in found:
            group = in_order(reachable(start, around), aliases)
            found |= dict.fromkeys(group, group)
    return found


def reachable(start: Dataset, around: Callable[[Dataset], Iterable[Dataset]]) -> set[Dataset]:
    found, pending = {start}, [start]
    while pending:
        new = set(around(pending.pop())) - found
        found |= new
        pending += new
    return found


def in_order(names: Iterable[Dataset], aliases: Aliases | None) -> Group:
    """A table's name says more than the place of its files."""

    def preference(name: Dataset) -> tuple[bool, bool, Dataset]:
        return bool(aliases and aliases.is_alias(name)), name.namespace.startswith(_LOCATIONS), name

    return tuple(sorted(names, key=preference))
