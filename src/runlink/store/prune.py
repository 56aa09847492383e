"""Deletes runs with their events, leaving the tables as loading the other events afresh would."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.store import tables
from runlink.store.bulk import among, delete, insert, stream, tuples, tuples_for
from runlink.store.database import Store
from runlink.store.dataset_cache import outdate_cache, renew_cache
from runlink.store.derive.apply_event import apply_stored
from runlink.store.derive.run_rows import RunRows
from runlink.store.derive.scratch import scratch_rows
from runlink.store.errors import StoreFull
from runlink.store.event_bodies import COLUMNS, facets_of, load_events
from runlink.store.parts import Parts
from runlink.store.reads.old_runs import OldRun
from runlink.store.run_state import stored_states, unpack
from runlink.store.tables import events, facets, input_sets, observations, recipes, runs, schemas, templates, writes

_RUNS_IN_A_TRANSACTION = 1000
_ROWS_IN_A_SWEEP = 4**10

_AT_TIMES = sa.select(*COLUMNS).where(among(events.c.at))
_UNUSED_RECIPES = recipes.delete().where(
    ~sa.exists().where(*(writes.c[column.name] == column for column in recipes.columns))
)
_UNUSED_INPUTS = input_sets.delete().where(~sa.exists().where(recipes.c.inputs_id == input_sets.c.inputs_id))
_UNUSED_TEMPLATES = sa.except_(sa.select(templates.c.id), sa.select(events.c.template_id))
_UNLISTED_FACETS = sa.except_(
    sa.select(facets.c.id),
    *(sa.select(table.c.facet_id) for table in (tables.latest, schemas, observations)),
    *(sa.select(writes.c[name]) for name in ("schema_id", "lineage_id", "untraced_id", "sql_id")),
)


def delete_runs(store: Store, old_runs: Sequence[OldRun]) -> Iterator[int]:
    """Yields how many have gone so far. Each step is a short transaction, so it can be stopped, and writers get in."""
    count = done = 0
    steps = _Steps(store, _RUNS_IN_A_TRANSACTION)
    while done < len(old_runs):
        count += steps.take(partial(_delete, old_runs, done))
        done += steps.size
        yield count


def sweep(store: Store) -> None:
    """Delete what no run uses any longer, and give the space back."""
    steps = _Steps(store, _ROWS_IN_A_SWEEP)
    while steps.take(_sweep) == steps.size:
        pass
    store.shrink()
    with suppress(StoreFull):  # The cache changes no answer.
        renew_cache(store)


class _Steps:
    """Transactions that get smaller while the disk has no room for them, and then give back space as they go."""

    def __init__(self, store: Store, size: int) -> None:
        self.size = self._usual_size = size
        self._store = store

    def take(self, step: Callable[[Connection, int], int]) -> int:
        while True:
            if self.size < self._usual_size:
                with suppress(StoreFull):
                    self._store.shrink(in_steps=True)
            try:
                with self._store.writing() as connection:
                    return step(connection, self.size)
            except StoreFull:
                if self.size == 1:
                    raise
                self.size = max(1, self.size // 4)


def _sweep(connection: Connection, most: int) -> int:
    """Finds and deletes unused rows in one transaction, since a new event may use any of them again."""
    connection.execute(_UNUSED_RECIPES)
    connection.execute(_UNUSED_INPUTS)
    delete(connection, templates, gone := sorted(tuples(connection, _UNUSED_TEMPLATES))[:most])
    unused = {key for (key,) in tuples(connection, _UNLISTED_FACETS)}
    for (template,) in stream(connection, sa.select(templates.c.body)) if unused else ():
        unused.difference_update(facets_of(template))
    for (packed,) in stream(connection, sa.select(runs.c.state)) if unused else ():
        state = unpack(packed)
        unused.difference_update(key for _, key in (*state.run_facets.values(), *state.job_facets.values()))
    keys = [(key,) for key in sorted(unused)[: most - len(gone)]]
    for table in (facets, tables.terms):
        delete(connection, table, keys)
    return len(gone) + len(keys)


def _delete(old_runs: Sequence[OldRun], start: int, connection: Connection, most: int) -> int:
    chosen = old_runs[start : start + most]
    states = stored_states(connection, [run.run_id for run in chosen])
    # A run that had another event since it was chosen stays.
    chunk = [run for run in chosen if not (it := states.get(run.run_id)) or (it.first_at, it.last_at) == run[:2]]
    if not chunk:
        return 0
    span = min(run.first_at for run in chunk), max(run.last_at for run in chunk)
    of_runs = sa.select(events.c.at, events.c.digest, *COLUMNS).where(events.c.at.between(*span))
    found = tuples(connection, of_runs.where(events.c.run_id.in_([run.run_id for run in chunk])))
    parts = Parts.stored(connection)
    # A declaration has no stored state.
    declared = apply_stored(load_events(connection, [row for row in found if row[2] not in states]), parts)
    states = {run.run_id: states[run.run_id] for run in chunk if run.run_id in states} | declared.runs
    rows = RunRows()
    for run_id, state in states.items():
        rows.add(run_id, state)
    delete(connection, events, found)
    delete(connection, runs, rows.runs)
    delete(connection, tables.scratch, scratch_rows(states))
    delete(connection, writes, rows.writes)
    delete(connection, observations, rows.observations)
    outdate_cache(connection, rows.datasets())
    named = {(key, at) for at, _, run_id, *_ in found for key in (*states[run_id].inputs, *states[run_id].outputs)}
    nearby = sa.select(schemas).where(among(schemas.c.dataset_id), schemas.c.at.between(*span))
    reported = {row for row in tuples_for(connection, nearby, {key for key, _ in named}) if row[:2] in named}
    delete(connection, schemas, reported := reported | declared.schemas)
    # Another run may have reported a schema of the same dataset at the same instant.
    others = tuples_for(connection, _AT_TIMES, {at for _, at, _ in reported})
    insert(connection, schemas, apply_stored(load_events(connection, others), parts).schemas)
    return len(states)
