"""A store that is full, read-only or damaged: what says so, and how it recovers."""

import os
import resource
from contextlib import contextmanager
from functools import partial

import msgspec
import pytest
import sqlalchemy as sa

from runlink.answers.retention import prune_store
from runlink.core.settings import load_settings
from runlink.delivery.emit import emit
from runlink.delivery.outbox import Outbox
from runlink.delivery.sender import Sender
from runlink.doctor.findings import examine
from runlink.store.database import Store
from runlink.store.errors import StoreDamaged, StoreFull
from runlink.store.export import export
from runlink.store.ingest import ingest
from tests.support.cli import runlink
from tests.support.history import Story, at, new_store_url
from tests.support.server import app_client, serving


def hourly(hours):
    story = Story()
    for hour in hours:
        story.run("build", at(hour), ["raw"], ["orders"])
    return story


@pytest.fixture
def file(home):
    with Store(load_settings().store) as store:
        hourly(range(300)).save(store)
    return home / "lineage.db"


def problems():
    return " ".join(f"{it.detail} {it.fix}" for it in examine() if (it.check, it.status) == ("store", "problem"))


@contextmanager
def free_megabytes(megabytes):
    """On a disk of 100 GB."""
    with pytest.MonkeyPatch.context() as patch:
        blocks = (2**20, 2**20, 100_000, megabytes, megabytes, 0, 0, 0, 0, 255)
        patch.setattr(os, "statvfs", lambda _: os.statvfs_result(blocks))
        yield


def test_store_leaves_the_last_of_a_disk_free_and_its_events_wait(file, home, monkeypatch):
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")
    with app_client() as client:
        with free_megabytes(400):
            emit(hourly([400]).events)
            assert Sender(load_settings()).drain(0.3) == {}
            answer = client.get("/api/v1/health")
            assert (answer.status_code, "runlink prune" in answer.text) == (503, True)
            assert "400 MB free" in problems()
        with free_megabytes(40):
            emit(hourly([401]).events)
        assert Outbox(home).backlog("store").events == 2
        assert Sender(load_settings()).drain(60) == {"store": 2}
        assert (client.get("/api/v1/health").status_code, problems()) == (200, "")


def test_health_fails_from_a_failed_write_until_one_succeeds(file):
    with serving(token="secret") as server:
        post = partial(server.client.post, "/api/v1/lineage/batch", headers={"Authorization": "Bearer secret"})
        assert server.client.get("/api/v1/health").status_code == 200
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
        events = msgspec.json.encode(hourly(range(300, 900)).events)
        assert "Free some space" in post(content=events).json()["detail"]
        assert server.client.get("/api/v1/health").status_code == 503
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert post(content=events).status_code == server.client.get("/api/v1/health").status_code == 200


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-40_960] + b"\xff" * 40_960,
        bytes.swapcase,
    ],
    ids=["empty", "cut", "overwritten", "no database"],
)
def test_damaged_file_is_reported_and_left_as_it_is(file, damage):
    file.write_bytes(damaged := damage(file.read_bytes()))
    with app_client() as client:
        answer = client.get("/api/v1/health")
    assert (answer.status_code, "Restore a backup" in answer.text) == (503, True)
    assert "Restore a backup" in problems()
    assert file.read_bytes() == damaged


def test_open_store_notices_that_its_file_was_cut_and_then_replaced(file):
    with Store(load_settings().store) as store:
        file.write_bytes(b"")
        with pytest.raises(StoreDamaged):
            store.check()
        aside = file.parent / "aside"
        aside.mkdir()
        for path in list(file.parent.glob("lineage.db*")):
            path.rename(aside / path.name)
        Store(load_settings().store).close()
        hourly([1]).save(store)
    with Store(load_settings().store) as store:
        assert len(list(export(store))) == 2


def test_read_only_database_is_reported(request, home, monkeypatch):
    Store(url := new_store_url("postgres", request, home)).close()
    replica = sa.make_url(url).update_query_dict({"options": "-cdefault_transaction_read_only=on"})
    monkeypatch.setenv("RUNLINK_STORE", replica.render_as_string(hide_password=False))
    with app_client() as client:
        assert client.get("/api/v1/health").status_code == 503
    assert "A replica cannot be the `store`" in problems()


def test_read_only_file_is_reported(file):
    """Permissions do not bind root, but SQLite only reads a file whose header asks for a later writer."""
    data = file.read_bytes()
    file.write_bytes(data[:18] + b"\3" + data[19:])
    with app_client() as client:
        assert client.get("/api/v1/health").status_code == 503
    assert "Let this user write" in problems()


def test_prune_takes_smaller_steps_when_its_log_finds_no_room(file, monkeypatch):
    writing, sizes = Store.writing, []

    @contextmanager
    def within_a_small_log(store):
        with writing(store) as connection:
            before = connection.connection.total_changes
            yield connection
            if (changes := connection.connection.total_changes - before) > 400:
                raise StoreFull
            sizes.append(changes)

    monkeypatch.setattr(Store, "writing", within_a_small_log)
    size = file.stat().st_size
    with Store(load_settings().store, to_prune=True) as store:
        assert prune_store(store, load_settings(), at(days=99)).runs == 299
    assert (len(sizes) > 4, file.stat().st_size < size / 2) == (True, True)
    assert not file.with_name("lineage.db-reserve").exists()


def test_prune_through_a_server_needs_its_token(file):
    with serving(token="secret") as server:
        env = os.environ | {"RUNLINK_STORE": server.url}
        assert "valid token for writing" in runlink("prune", "--keep-days", "1", env=env, code=2).stderr
        done = runlink("prune", "--keep-days", "1", env=env | {"RUNLINK_TOKEN": "secret"})
    assert done.stdout.startswith("Dropped 299 runs")


def test_sender_prunes_once_a_day_with_keep_days_and_never_without(file, monkeypatch):
    def events_after_sending():
        Sender(load_settings()).drain(120)
        with Store(load_settings().store) as store:
            count = len(list(export(store)))
            ingest(store, map(msgspec.json.encode, hourly([0]).events))
            return count

    assert events_after_sending() >= 600
    monkeypatch.setenv("RUNLINK_KEEP_DAYS", "30")
    assert [events_after_sending(), events_after_sending()] == [2, 4]
