"""Brings a store's tables to this release's format.

A new store is made straight from `tables`. An older one goes through `STEPS`, which spell out their own tables so that
a later change to `tables` cannot alter them.
"""

from __future__ import annotations

from collections.abc import Callable

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.store import facet_models, tables
from runlink.store.bulk import chunks, insert, replace_rest, tuples
from runlink.store.errors import StoreError

_STORED = sa.select(tables.version)
_DIALECTS = {
    "sqlite": {"number": "INTEGER", "text": "TEXT", "bytes": "BLOB", "clustered": "WITHOUT ROWID"},
    "postgresql": {"number": "BIGINT", "text": 'TEXT COLLATE "C"', "bytes": "BYTEA", "clustered": ""},
}
_TO_0003 = """
-- Earlier events stay whole, with no template.
ALTER TABLE runlink_events ADD COLUMN template_id {number};
CREATE TABLE runlink_templates (id {number} NOT NULL PRIMARY KEY, body {bytes} NOT NULL);

-- Each entry starts outdated, and is built once the upgrade has let other writers in.
DROP TABLE IF EXISTS runlink_cards;
CREATE TABLE runlink_dataset_cache (
    id {number} NOT NULL PRIMARY KEY, changes {number} NOT NULL, made_after {number} NOT NULL, body {bytes});
INSERT INTO runlink_dataset_cache SELECT id, 1, 0, NULL FROM runlink_datasets;
CREATE INDEX runlink_dataset_cache_outdated ON runlink_dataset_cache (id) WHERE made_after < changes;

ALTER TABLE runlink_writes ADD COLUMN keeps_rows {number};
ALTER TABLE runlink_writes ADD COLUMN sql_id {number};
DROP INDEX runlink_writes_time;
CREATE INDEX runlink_writes_time ON runlink_writes (dataset_id, written, at, keeps_rows);
CREATE INDEX runlink_writes_traced ON runlink_writes (dataset_id, job_id, at, run_id)
    WHERE state = 'declared' AND lineage_id IS NOT NULL;
DROP INDEX runlink_writes_failed;
CREATE INDEX runlink_writes_failed ON runlink_writes (dataset_id, at) WHERE state IN ('failed', 'partial', 'emptied');
CREATE INDEX runlink_runs_failed ON runlink_runs (job_id, started_at) WHERE outcome = 'failed';
DROP INDEX runlink_latest_searched;
CREATE INDEX runlink_latest_searched ON runlink_latest (facet_id)
    WHERE name IN ('schema', 'ownership', 'tags', 'documentation');

CREATE TABLE runlink_drops (id {number} NOT NULL PRIMARY KEY);
INSERT INTO runlink_drops SELECT DISTINCT dataset_id FROM runlink_writes WHERE state = 'dropped';
CREATE TABLE runlink_scratch (id {number} NOT NULL, run_id {text} NOT NULL, PRIMARY KEY (id, run_id)) {clustered};
CREATE TABLE runlink_partitioned (id {number} NOT NULL PRIMARY KEY);
CREATE TABLE runlink_part_rules (position {number} NOT NULL PRIMARY KEY,
    pattern {text} NOT NULL, kind {text} NOT NULL, namespace {text} NOT NULL, name {text} NOT NULL);
CREATE TABLE runlink_node_lists (
    project_id {number} NOT NULL, at {number} NOT NULL, PRIMARY KEY (project_id, at)) {clustered};
CREATE TABLE runlink_nodes (project_id {number} NOT NULL, job_name {text} NOT NULL, dataset_id {number} NOT NULL,
    listed_at {number} NOT NULL, PRIMARY KEY (project_id, job_name, dataset_id)) {clustered};
CREATE INDEX runlink_nodes_listed ON runlink_nodes (project_id, listed_at)
"""


def _to_0003(connection: Connection) -> None:
    from runlink.store.reads.facets import facet_bodies

    for statement in _TO_0003.format_map(_DIALECTS[connection.dialect.name]).split(";"):
        connection.exec_driver_sql(statement)

    # Search now finds descriptions too.
    described = sa.text("SELECT facet_id, name FROM runlink_latest WHERE name IN ('schema', 'documentation')")
    names = dict(tuples(connection, described))
    for keys in chunks(names, 1000):
        bodies = facet_bodies(connection, keys)
        found = [(key, words) for key in bodies if (words := facet_models.search_words(names[key], bodies[key]))]
        insert(connection, tables.terms, found, replace_rest(tables.terms))

    reports = """SELECT owner_id, stamp, facet_id FROM runlink_latest WHERE name = 'schema'
        UNION SELECT dataset_id, max(at) * 4, facet_id FROM runlink_schemas GROUP BY dataset_id, facet_id"""
    rows, typed = sorted(tuples(connection, sa.text(reports))), set()
    for keys in chunks({key for _, _, key in rows}, 1000):
        bodies = facet_bodies(connection, keys)
        typed |= {key for key in bodies if (it := facet_models.read(bodies[key], facet_models.Schema)) and it.is_typed}
    newest = {owner: (owner, facet_models.TYPED_SCHEMA, stamp, key) for owner, stamp, key in rows if key in typed}
    insert(connection, tables.latest, newest.values())


# Each format, oldest first, with what makes it from the one before. 0002 added only a cache, which 0003 replaces.
STEPS: dict[str, Callable[[Connection], None] | None] = {"0001": None, "0002": None, "0003": _to_0003}


def is_current(connection: Connection) -> bool:
    return _stored_format(connection) == max(STEPS)


def upgrade(connection: Connection) -> None:
    """Call it in a write transaction: another process may have done the work since `is_current`."""
    stored = _stored_format(connection)
    if stored is None:
        tables.metadata.create_all(connection, checkfirst=False)
        connection.execute(tables.version.insert().values(version_num=max(STEPS)))
    elif stored != max(STEPS):
        from runlink.store.derive.reindex import reindex_if_renamed

        refuse_newer(connection)
        for made, step in STEPS.items():
            if step and made > stored:
                step(connection)
        connection.execute(tables.version.update().values(version_num=max(STEPS)))
        reindex_if_renamed(connection)  # Last, since this release's code needs this release's tables.


def refuse_newer(connection: Connection) -> None:
    if (stored := connection.execute(_STORED).scalar()) not in STEPS:
        raise StoreError(
            f"This store was written by a newer Runlink (its format is {stored}, and this release knows up to "
            f"{max(STEPS)}). Upgrade Runlink here; the store is unchanged."
        )


def _stored_format(connection: Connection) -> str | None:
    return connection.execute(_STORED).scalar() if sa.inspect(connection).has_table(tables.version.name) else None
