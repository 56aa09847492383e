import multiprocessing
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dev.cluster import free_port
from runlink.core.errors import RunlinkError
from runlink.store import migrations, tables
from runlink.store.database import Store, StoreError
from runlink.store.dataset_cache import renew_cache
from runlink.store.export import export
from runlink.store.ingest import ingest
from tests.support.history import new_store_url
from tests.support.snapshot import random_story, snapshot, walks

# A store of each released format, as `sqlite3 lineage.db .dump` writes it. Never change one.
FROZEN = sorted((Path(__file__).parent / "frozen").glob("*.sql"))


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, home):
    return new_store_url(request.param, request, home)


def become_next_release(monkeypatch, *then):
    def step(connection):
        for statement in ("CREATE TABLE runlink_extra (note TEXT)", "INSERT INTO runlink_extra VALUES ('once')", *then):
            connection.exec_driver_sql(statement)

    monkeypatch.setitem(migrations.STEPS, "9000", step)


def open_at_once(url, lines):
    """Each line is stored by a process of its own, and all open the store at the same instant."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(len(lines))

    def start(line):
        barrier.wait()
        with Store(url) as store:
            ingest(store, [line])

    processes = [context.Process(target=start, args=[line]) for line in lines]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * len(lines)


def test_processes_that_start_together_make_one_store(url):
    lines = random_story(1).lines()[:6]
    open_at_once(url, lines)
    with Store(url) as store:
        assert sorted(export(store)) == sorted(lines)


def test_next_release_upgrades_once_under_concurrent_starts_and_keeps_the_history(url, monkeypatch):
    story = random_story(1)
    with Store(url) as store:
        before = snapshot(story.save(store))
    become_next_release(monkeypatch)
    open_at_once(url, story.lines()[:3])
    with Store(url) as store, store.reading() as connection:
        assert connection.exec_driver_sql("SELECT note FROM runlink_extra").all() == [("once",)]
        assert snapshot(store) == before


def test_upgrade_that_fails_changes_nothing(url, monkeypatch):
    Store(url).close()
    become_next_release(monkeypatch, "SELECT * FROM absent")
    with pytest.raises(StoreError):
        Store(url)
    monkeypatch.undo()
    with Store(url) as store, store.reading() as connection:
        assert not sa.inspect(connection).has_table("runlink_extra")


def test_store_of_a_newer_release_is_refused_even_by_a_process_that_had_it_open(url, monkeypatch):
    with Store(url) as older:
        become_next_release(monkeypatch)
        Store(url).close()
        monkeypatch.undo()
        with pytest.raises(StoreError, match="newer Runlink"):
            ingest(older, random_story(1).lines())
    with pytest.raises(RunlinkError, match=r"newer Runlink \(its format is 9000.*Upgrade Runlink"):
        Store(url)


@pytest.mark.parametrize("dump", FROZEN, ids=lambda path: path.stem)
def test_store_of_each_released_format_opens_and_answers_as_a_new_one(dump, home, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript(dump.read_text())
    with Store(f"sqlite:///{tmp_path}/old.db") as old, Store(f"sqlite:///{tmp_path}/new.db") as new:
        assert ingest(new, export(old)).stored > 0
        assert snapshot(old) == snapshot(new)
        renew_cache(old)
        assert walks(old) == walks(new), "a cache entry of this release would differ, so a migration must discard them"
        with old.reading() as connection:
            differences = compare_metadata(MigrationContext.configure(connection), tables.metadata)
        assert differences == [], "the tables have changed with no migration"


def test_both_postgres_drivers_and_sqlite_give_the_same_answers(postgres, home):
    urls = [f"sqlite:///{home}/lineage.db"]
    for scheme in ("postgres", "postgresql+psycopg2"):
        urls.append(postgres.url(postgres.new_database()).replace("postgresql", scheme, 1))
    answers = []
    for url in urls:
        with Store(url) as store:
            lines = random_story(2).lines()
            ingest(store, lines[::2])
            ingest(store, lines)
            answers.append(snapshot(store))
    assert answers[0] == answers[1] == answers[2]


def test_database_that_is_down_is_named_without_its_password():
    with pytest.raises(StoreError, match="Check the `store` setting") as caught:
        Store(f"postgresql://user:canary@127.0.0.1:{free_port()}/lineage?password=canary")
    assert "canary" not in str(caught.value)


@pytest.mark.parametrize("url", ["mysql://user:canary@db/lineage", "canary", "sqlite://"])
def test_other_urls_are_refused_with_an_example(url):
    with pytest.raises(RunlinkError, match="Use sqlite:") as caught:
        Store(url)
    assert "canary" not in str(caught.value)
