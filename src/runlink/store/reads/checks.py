"""The checks that cover datasets."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Cover, newest_covers, read_covers
from runlink.core.names import Dataset
from runlink.store.bulk import each_key, tuples_for
from runlink.store.keys import until
from runlink.store.reads.facets import Facets
from runlink.store.reads.names import Names
from runlink.store.tables import observations, writes

_DAY = 86_400_000_000
_MOST_KEPT = 50_000  # Checks, which take about 20 MB.


class _Decoded:
    """A facet's key is a hash of its content, so a server can keep these between questions and threads."""

    def __init__(self) -> None:
        self._kept: dict[int, list[Any]] = {}
        self._size = 0

    def covers(self, facets: Facets, keys: set[int]) -> dict[int, list[Any]]:
        kept = self._kept
        found = {key: kept[key] for key in keys if key in kept}
        new = {key: read_covers(body) for key, body in facets.bodies(keys.difference(found)).items()}
        self._size += max(len(new), sum(map(len, new.values())))
        if self._size > _MOST_KEPT:
            self._kept, self._size = {}, 0
        else:
            kept |= new
        return found | new


_decoded = _Decoded()


def covering_checks(
    connection: Connection, names: Names, facets: Facets, wanted: Iterable[Dataset], at: datetime | None = None
) -> dict[Dataset, list[Cover]]:
    """The newest result of each check on the last checked version, or on the one before it.

    Two versions, because the checks of the newer one may still be running. A dataset with none is left out.
    """
    keys = names.keys(wanted)
    rows = tuples_for(connection, _recent(), sorted(keys), until=until(at))
    rows.sort(key=itemgetter(2, 1))
    covers = _decoded.covers(facets, set(map(itemgetter(1), rows)))
    found: dict[Dataset, list[Any]] = {}
    for key, facet_id, _ in rows:
        if results := covers[facet_id]:
            found.setdefault(keys[key], []).append(results)
    return {name: newest_covers(results) for name, results in found.items()}


@cache
def _recent() -> Any:
    asked, other = each_key(), observations.alias()
    last_check = (
        sa.select(other.c.at)
        .where(other.c.dataset_id == asked.c.id, other.c.at <= sa.bindparam("until"), other.c.kind != "metrics")
        .order_by(other.c.at.desc())
        .limit(1)
        .scalar_subquery()
    )
    # With no offset, both databases would inline this and repeat the seek at each use.
    checked = sa.select(asked.c.id, last_check.label("at")).offset(0).subquery()
    versions = (
        sa.select(writes.c.at)
        .where(writes.c.dataset_id == checked.c.id, writes.c.written == 1)
        .where(writes.c.at.between(checked.c.at - 35 * _DAY, checked.c.at))
        .order_by(writes.c.at.desc())
        .limit(2)
        .correlate(checked)
        .subquery()
    )
    since = sa.func.coalesce(sa.select(sa.func.min(versions.c.at)).scalar_subquery(), checked.c.at - _DAY)
    recent = sa.and_(observations.c.dataset_id == checked.c.id, observations.c.at.between(since, checked.c.at))
    return (
        sa.select(observations.c.dataset_id, observations.c.facet_id, sa.func.max(observations.c.at))
        .join_from(checked, observations, recent)
        .where(observations.c.kind != "metrics")
        .group_by(observations.c.dataset_id, observations.c.facet_id)
    )
