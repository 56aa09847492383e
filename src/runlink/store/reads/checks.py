"""The checks that cover datasets."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.checks import Check, read_checks
from runlink.core.names import Dataset
from runlink.store.bulk import among, rows_for
from runlink.store.keys import until
from runlink.store.reads.facets import Facets
from runlink.store.reads.names import Names
from runlink.store.tables import datasets, observations, writes

_DAY = 86_400_000_000
_MOST_DECODED = 20_000

# A facet's key is a hash of its content, so a server can keep these between questions.
_decoded: dict[int, list[Check]] = {}


def covering_checks(
    connection: Connection, names: Names, facets: Facets, wanted: Iterable[Dataset], at: datetime | None = None
) -> dict[Dataset, list[Check]]:
    """The newest result of each check on the last checked version, or on the one before it.

    Two versions, because the checks of the newer one may still be running. A dataset with none is left out.
    """
    keys = names.keys(wanted)
    rows = sorted(rows_for(connection, _recent(), keys, until=until(at)), key=itemgetter(2, 1))
    checks = _checks_in(facets, {row[1] for row in rows})
    found: dict[Dataset, dict[object, Check]] = {}
    for key, facet_id, _ in rows:
        newest = found.setdefault(keys[key], {})
        for check in checks[facet_id]:
            newest[check.tool, check.suite, check.name, check.assertion, check.columns] = check
    return {dataset: list(newest.values()) for dataset, newest in found.items() if newest}


def _checks_in(facets: Facets, keys: set[int]) -> dict[int, list[Check]]:
    found = {key: checks for key in keys if (checks := _decoded.get(key)) is not None}
    new = {key: read_checks(facet) for key, facet in facets.load(keys - found.keys()).items()}
    if len(_decoded) + len(new) > _MOST_DECODED:
        _decoded.clear()
    else:
        _decoded.update(new)
    return found | new


@cache
def _recent() -> Any:
    other = observations.alias()
    last_check = (
        sa.select(other.c.at)
        .where(other.c.dataset_id == datasets.c.id, other.c.at <= sa.bindparam("until"), other.c.kind != "metrics")
        .order_by(other.c.at.desc())
        .limit(1)
        .scalar_subquery()
    )
    # With no offset, both databases would inline this and repeat the seek at each use.
    checked = sa.select(datasets.c.id, last_check.label("at")).where(among(datasets.c.id)).offset(0).subquery()
    versions = (
        sa.select(writes.c.at)
        .where(writes.c.dataset_id == checked.c.id, writes.c.written == 1)
        .where(writes.c.at.between(checked.c.at - 35 * _DAY, checked.c.at))
        .order_by(writes.c.at.desc())
        .limit(1)
        .correlate(checked)
    )
    since = sa.func.coalesce(versions.offset(1).scalar_subquery(), versions.scalar_subquery(), checked.c.at - _DAY)
    recent = sa.and_(observations.c.dataset_id == checked.c.id, observations.c.at.between(since, checked.c.at))
    return (
        sa.select(observations.c.dataset_id, observations.c.facet_id, observations.c.at)
        .join_from(checked, observations, recent)
        .where(observations.c.kind != "metrics")
    )
