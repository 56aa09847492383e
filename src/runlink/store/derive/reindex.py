"""Derives the store's tables from its events again, as a change in how datasets are named needs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.names import dataset
from runlink.store import tables
from runlink.store.bulk import insert
from runlink.store.derive.apply_event import apply_stored
from runlink.store.export import event_pages
from runlink.store.ingest import derive
from runlink.store.parts import PartRule, Parts
from runlink.store.tables import dataset_cache, datasets

_AT_ONCE = 5000
_DERIVED = (
    *(tables.datasets, tables.jobs, tables.links, tables.seen, tables.latest, tables.schemas, tables.runs),
    *(tables.writes, tables.input_sets, tables.recipes, tables.observations, tables.scratch),
    *(tables.node_lists, tables.nodes, tables.drops, tables.partitioned),
)


def reindex_if_renamed(connection: Connection) -> None:
    """If this release would give any stored dataset another name."""
    parts, names = Parts.stored(connection), connection.execute(sa.select(datasets.c.namespace, datasets.c.name)).all()
    if any(parts.whole(dataset(row.namespace, row.name)) != tuple(row) for row in names):
        reindex(connection, parts.rules)


def reindex(connection: Connection, rules: Sequence[PartRule] = ()) -> None:
    """In one write transaction, so readers see the old tables until it ends. The events are not changed."""
    for table in (*_DERIVED, tables.part_rules):
        connection.execute(table.delete())
    insert(connection, tables.part_rules, [(position, *rule) for position, rule in enumerate(rules)])
    parts = Parts(rules)
    for bodies in event_pages(lambda: nullcontext(connection), _AT_ONCE):
        derive(connection, apply_stored(bodies, parts))
    connection.execute(dataset_cache.delete().where(~sa.exists().where(datasets.c.id == dataset_cache.c.id)))
