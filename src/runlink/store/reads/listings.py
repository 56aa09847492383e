"""Pages through all that the store holds: namespaces, datasets, jobs and raw events."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from runlink.core.names import Dataset
from runlink.store.bulk import among, rows_for
from runlink.store.keys import FOREVER, Job, codecs, dataset_key, from_micros, job_key, to_micros, until
from runlink.store.tables import datasets, events, jobs, runs, seen

Named = TypeVar("Named", Dataset, Job)

_KINDS: dict[type, tuple[sa.Table, Any]] = {Dataset: (datasets, dataset_key), Job: (jobs, job_key)}
_SEEN = sa.select(seen).where(among(seen.c.id))
_NEWEST_RUN = (
    sa.select(runs.c.run_id)
    .where(runs.c.job_id == jobs.c.id)
    .order_by(runs.c.started_at.desc(), runs.c.run_id.desc())
    .limit(1)
    .scalar_subquery()
)
_NEWEST_RUNS = sa.select(jobs.c.namespace, jobs.c.name, _NEWEST_RUN).where(among(jobs.c.id))


class Span(NamedTuple):
    """When events first and last named something."""

    first: datetime
    last: datetime


class Listings:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def namespaces(self, only: str | None = None) -> dict[str, Span]:
        """Of datasets and jobs alike, by name."""
        names = sa.union_all(*(sa.select(table.c.id, table.c.namespace) for table in (datasets, jobs))).subquery()
        statement = (
            sa.select(names.c.namespace, sa.func.min(seen.c.first_at), sa.func.max(seen.c.last_at))
            .join_from(names, seen, seen.c.id == names.c.id)
            .where(sa.true() if only is None else names.c.namespace == only)
            .group_by(names.c.namespace)
        )
        return {name: _span(first, last) for name, first, last in sorted(self._rows(statement))}

    def page(
        self,
        kind: type[Named],
        namespace: str | None,
        limit: int,
        offset: int = 0,
        *,
        like: str | None = None,
        newest_first: bool = False,
    ) -> tuple[list[Named], int]:
        """Some names, and how many there are in all. `like` is an SQL pattern, in any letter case."""
        table = _KINDS[kind][0]
        wanted = [] if namespace is None else [table.c.namespace == namespace]
        wanted += [] if like is None else [table.c.name.ilike(like.replace("\\", "\\\\"), escape="\\")]
        statement = sa.select(table.c.namespace, table.c.name).where(*wanted)
        if newest_first:
            statement = statement.join(seen, seen.c.id == table.c.id).order_by(seen.c.last_at.desc())
        rows = self._rows(statement.order_by(table.c.name, table.c.namespace).limit(limit).offset(offset))
        return [kind(*row) for row in rows], self._count(table, *wanted)

    def spans(self, wanted: Iterable[Named]) -> dict[Named, Span]:
        """A name that no event gave is left out."""
        keys = {_KINDS[type(name)][1](name): name for name in wanted}
        return {keys[key]: _span(first, last) for key, first, last in rows_for(self._connection, _SEEN, keys)}

    def newest_runs(self, wanted: Iterable[Job]) -> dict[Job, str]:
        rows = rows_for(self._connection, _NEWEST_RUNS, map(job_key, wanted))
        return {Job(namespace, name): run_id for namespace, name, run_id in rows if run_id}

    def run_count(self, job: Job) -> int:
        return self._count(runs, runs.c.job_id == job_key(job))

    def events(
        self, after: datetime | None, before: datetime | None, limit: int, offset: int, *, newest_first: bool
    ) -> tuple[list[bytes], int]:
        within = sa.and_(events.c.at >= (to_micros(after) if after else -FOREVER), events.c.at < until(before))
        order = [column.desc() if newest_first else column for column in events.primary_key]
        statement = sa.select(events.c.body).where(within).order_by(*order).limit(limit).offset(offset)
        return [codecs.decompress(body) for (body,) in self._rows(statement)], self._count(events, within)

    def _rows(self, statement: Any) -> list[Any]:
        return list(self._connection.execute(statement))

    def _count(self, table: sa.Table, *wanted: Any) -> int:
        return self._connection.execute(sa.select(sa.func.count()).select_from(table).where(*wanted)).scalar_one()


def _span(first: int, last: int) -> Span:
    return Span(from_micros(first), from_micros(last))
