"""The checks that cover datasets."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Cover, read_covers
from runlink.core.names import Dataset
from runlink.store.bulk import each_key, tuples_for
from runlink.store.keys import until
from runlink.store.reads.facets import Facets
from runlink.store.reads.names import Names
from runlink.store.tables import observations, writes

_DAY = 86_400_000_000


def covering_checks(
    connection: Connection, names: Names, facets: Facets, wanted: Iterable[Dataset], at: datetime | None = None
) -> dict[Dataset, list[Cover]]:
    """The newest result of each check on the last checked version, or on the one before it.

    Two versions, because the checks of the newer one may still be running. A dataset with none is left out.
    """
    keys = names.keys(wanted)
    rows = sorted(tuples_for(connection, _recent(), sorted(keys), until=until(at)), key=itemgetter(2, 1))
    covers = {key: read_covers(body) for key, body in facets.bodies({row[1] for row in rows}).items()}
    found: dict[Dataset, dict[str, Cover]] = {}
    for key, facet_id, _ in rows:
        older = found.get(name := keys[key])
        found[name] = older | covers[facet_id] if older else covers[facet_id]
    return {name: list(newest.values()) for name, newest in found.items() if newest}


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
        sa.select(observations.c.dataset_id, observations.c.facet_id, observations.c.at)
        .join_from(checked, observations, recent)
        .where(observations.c.kind != "metrics")
    )
