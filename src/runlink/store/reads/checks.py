"""The checks that cover datasets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Cover, newest_covers, read_checks
from runlink.core.names import Dataset
from runlink.store.bulk import each_key, tuples_for
from runlink.store.keys import DAY, until
from runlink.store.reads.dataset_cache import CacheEntry, DatasetCache
from runlink.store.reads.facets import facet_bodies
from runlink.store.reads.names import Names
from runlink.store.run_state import MEASURED
from runlink.store.tables import observations, writes

_MEASURED = [sa.literal(kind) for kind in MEASURED]
_Owner = TypeVar("_Owner")
_Facets = tuple[int, ...]


def covering_checks(
    connection: Connection, names: Names, cache: DatasetCache, wanted: Iterable[Dataset], at: datetime | None = None
) -> dict[Dataset, list[Cover]]:
    """The newest result of each check on the last checked version, or on the one before it.

    Two versions, because the checks of the newer one may still be running. A dataset with none is left out.
    """
    keys = names.keys(wanted)
    cached, keys = ({}, keys) if at else cache.already_read(keys, lambda entry: entry.covers)
    checked_by = recent_checks(connection, keys, until(at))
    covers = covers_in(connection, checked_by.values(), filter(None, map(cache.read.get, keys)))
    found = {name: covers[facets] for name, facets in checked_by.items() if covers[facets]}
    return found | {name: entry.covers for name, entry in cached.items() if entry.covers}


def recent_checks(connection: Connection, owners: Mapping[int, _Owner], bound: int) -> dict[_Owner, _Facets]:
    """The facets that hold those results, oldest first. The keys of one owner count as one dataset."""
    rows = tuples_for(connection, _recent(), sorted(owners), until=bound)
    found: dict[_Owner, list[int]] = {}
    for key, facet_id, _ in sorted(rows, key=itemgetter(2, 1)):
        found.setdefault(owners[key], []).append(facet_id)
    return {owner: tuple(keys) for owner, keys in found.items()}


def covers_in(
    connection: Connection, wanted: Iterable[_Facets], entries: Iterable[CacheEntry]
) -> dict[_Facets, list[Cover]]:
    """The checks in each list of facets. A list that one of `entries` was built from is not read again."""
    found = {entry.checked_by: entry.covers for entry in entries}
    new = set(wanted).difference(found)
    read = {key: read_checks(body) for key, body in facet_bodies(connection, set(chain.from_iterable(new))).items()}
    return found | {facets: newest_covers([read[key] for key in facets if read[key]]) for facets in new}


@cache
def _recent() -> Any:
    asked, other = each_key(), observations.alias()
    last_check = (
        sa.select(other.c.at)
        .where(other.c.dataset_id == asked.c.id, other.c.at <= sa.bindparam("until"), other.c.kind.not_in(_MEASURED))
        .order_by(other.c.at.desc())
        .limit(1)
        .scalar_subquery()
    )
    # With no offset, both databases would inline this and repeat the seek at each use.
    checked = sa.select(asked.c.id, last_check.label("at")).offset(0).subquery()
    versions = (
        sa.select(writes.c.at)
        .where(writes.c.dataset_id == checked.c.id, writes.c.written == 1)
        .where(writes.c.at.between(checked.c.at - 35 * DAY, checked.c.at))
        .order_by(writes.c.at.desc())
        .limit(2)
        .correlate(checked)
        .subquery()
    )
    since = sa.func.coalesce(sa.select(sa.func.min(versions.c.at)).scalar_subquery(), checked.c.at - DAY)
    recent = sa.and_(observations.c.dataset_id == checked.c.id, observations.c.at.between(since, checked.c.at))
    return (
        sa.select(observations.c.dataset_id, observations.c.facet_id, sa.func.max(observations.c.at))
        .join_from(checked, observations, recent)
        .where(observations.c.kind.not_in(_MEASURED))
        .group_by(observations.c.dataset_id, observations.c.facet_id)
    )
