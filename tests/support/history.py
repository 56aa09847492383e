"""Builds a history of events in a few lines, and asks questions of it on SQLite and PostgreSQL.

    from tests.support.history import Story, at, reading, table

    def test_orders_have_one_version(store):
        story = Story()
        story.run("load", at(1), writes=["raw"], sha="a1")
        story.run("build", at(2), reads=["raw"], writes=["orders"], rows=10)
        story.check("orders", at(3), "failed")
        with reading(story.save(store)) as history:
            assert len(history.versions.history(table("orders"))) == 1

A dataset is a short name in `WAREHOUSE`, a `Dataset`, or a ready entry from `entry()`.
"""

import dataclasses
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import msgspec
import psycopg
import pytest

from runlink.core import facets
from runlink.core.checks import Check, check_facets
from runlink.core.columns import ColumnInput, ColumnLineage, lineage_facets
from runlink.core.context import RunContext, RunRef, derive_run_id
from runlink.core.events import Run, dataset_entry, dataset_event, job_event
from runlink.core.git import Source
from runlink.core.names import Dataset
from runlink.core.settings import load_settings
from runlink.lineage.history import read_history
from runlink.store.database import Store
from runlink.store.dataset_cache import renew_cache
from runlink.store.ingest import ingest
from runlink.store.reads.visibility import Right

NAMESPACE = "default"
WAREHOUSE = "postgres://db:5432"
DAY_ZERO = datetime(2026, 3, 2, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


def at(hours=0, *, days=0, minutes=0):
    return DAY_ZERO + timedelta(days=days, hours=hours, minutes=minutes)


def table(name):
    return name if isinstance(name, Dataset) else Dataset(WAREHOUSE, name)


def entry(name, *, schema=None, columns=None, owner=None, tags=None, kind=None, rows=None, checks=(), about=None):
    """`schema` is {column: type}. `columns` is {column: ["table.column", ...]}. `about` are further facets."""
    known = facets.schema(schema or {}) | (about or {})
    if columns is not None:
        fields = {column: [_column(source) for source in sources] for column, sources in columns.items()}
        known |= lineage_facets(ColumnLineage(fields))
    if owner:
        known |= facets.standard("OwnershipDatasetFacet", owners=[{"name": owner}])
    if tags:
        known |= facets.standard("TagsDatasetFacet", tags=[{"key": k, "value": str(v)} for k, v in tags.items()])
    if kind:
        known |= facets.standard("DatasetTypeDatasetFacet", datasetType=kind)
    wrote = None if rows is None else facets.standard("OutputStatisticsOutputDatasetFacet", rowCount=rows)
    return dataset_entry(table(name), known, read=check_facets(checks), wrote=wrote)


class Story:
    def __init__(self):
        self.events = []

    def run(
        self,
        job,
        start,
        reads=(),
        writes=(),
        *,
        outcome="succeeded",
        took=MINUTE,
        parent=None,
        sha=None,
        rows=None,
        run_facets=None,
        job_facets=None,
        **closing,
    ):
        """Add a run and return its `RunContext`, to be the `parent` of others. `outcome=None` leaves it running.

        `closing` goes to `Run.closed`: `reason`, `wrote`, `partial`.
        """
        run = self._run(job, start, parent)
        run.run_facets |= run_facets or {}
        run.job_facets |= job_facets or {}
        if sha:
            run.job_facets |= facets.source_code(Source(url="https://example.com/shop.git", sha=sha))
        run.inputs, run.outputs = _entries(reads), _entries(writes, rows=rows)
        self.events.append(run.started(start))
        if outcome:
            self.events.append(run.closed(start + took, outcome, **closing))
        return run.context

    def dag(self, dag_id, start, **options):
        """Add a run that belongs to an Airflow DAG, as do the runs under it."""
        return self.run(dag_id, start, job_facets=facets.job_type("AIRFLOW", "DAG"), **options)

    def check(self, name, when, *checks, job=None, parent=None):
        """Add a run that only checks a dataset. A check is a `Check`, or the outcome of a `not_null` on `id`."""
        found = [Check("not_null", c, "not_null_id", ("id",)) if isinstance(c, str) else c for c in checks]
        run = self._run(job or f"check.{table(name).name}", when, parent)
        noted = dataclasses.replace(run, inputs=[entry(name, checks=found)])
        self.events += [run.started(when), noted.noted(when), run.closed(when + timedelta(seconds=1), "succeeded")]
        return run.context

    def declare(self, job, when, reads=(), writes=(), *, job_facets=None):
        self.events.append(job_event(NAMESPACE, job, when, job_facets or {}, _entries(reads), _entries(writes)))

    def describe(self, name, when, **details):
        """Add a dataset event; `details` are those of `entry`."""
        self.events.append(dataset_event(table(name), when, entry(name, **details).get("facets", {})))

    def lines(self):
        return [msgspec.json.encode(event) for event in self.events]

    def save(self, store):
        """Store the events so far, and return the store."""
        assert ingest(store, self.lines()).rejected == []
        renew_cache(store)
        return store

    def _run(self, job, start, parent):
        ref = RunRef(NAMESPACE, job, derive_run_id(start, f"{job}:{len(self.events)}"))
        return Run(parent.child(ref) if parent else RunContext(ref))


@contextmanager
def reading(store, may_read_dag=None):
    """A `History`, with the settings of the environment."""
    rights = may_read_dag and (lambda dag_id: Right.ALL if may_read_dag(dag_id) else Right.NONE)
    with read_history(store, load_settings(), rights) as history:
        yield history


def new_store_url(database, request, folder):
    """An empty store's URL; `database` is `sqlite` or `postgres`."""
    if database == "sqlite":
        return f"sqlite:///{folder / 'lineage.db'}"
    server = request.getfixturevalue("postgres")
    schema = f"store_{uuid.uuid4().hex[:10]}"  # Far quicker to make and to remove than a database.
    with psycopg.connect(server.url()) as connection:
        connection.execute(f"create schema {schema}")
    return f"{server.url()}?options=-csearch_path={schema}"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, home, monkeypatch):
    """An empty store on each database, which the `runlink` command sees too."""
    url = new_store_url(request.param, request, home)
    monkeypatch.setenv("RUNLINK_STORE", url)
    with Store(url) as opened:
        yield opened


@pytest.fixture
def sqlite_store(home):
    """The default store in `home`: quicker, for a test that has no SQL of its own to try."""
    with Store(load_settings().store) as opened:
        yield opened


def _entries(names, **details):
    return [name if isinstance(name, dict) else entry(name, **details) for name in names]


def _column(source):
    if isinstance(source, ColumnInput):
        return source
    name, _, column = source.rpartition(".")
    return ColumnInput(table(name), column, "DIRECT", "IDENTITY")
