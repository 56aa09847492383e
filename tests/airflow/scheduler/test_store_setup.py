"""Where history is kept when Airflow runs on several machines and `store` is unset."""

import psycopg
import pytest

from runlink.airflow.scheduler.store_setup import set_up
from runlink.answers.ask import ask
from runlink.answers.runs import runs
from runlink.core.settings import load_settings
from runlink.doctor import findings, host
from runlink.store.alerts import AlertLog
from runlink.store.database import Store, StoreError
from tests.support.history import Story, at

DATABASE = "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"


@pytest.fixture
def database(home, postgres, monkeypatch):
    """An earlier release has left a store in `home`, and the executor is Celery."""
    story = Story()
    story.run("earlier", at(1), writes=["orders"])
    with Store(load_settings().store) as old:
        AlertLog(story.save(old)).write("orders", "told")
    url = postgres.url(postgres.new_database())
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "LocalExecutor,CeleryExecutor")
    monkeypatch.setenv(DATABASE, url.replace(":", "+psycopg2:", 1))
    monkeypatch.setattr(host, "_losses", list)
    return url


def jobs():
    return [run.job for run in ask(runs)]


def about_store():
    return [(each.status, each.detail) for each in findings.examine() if each.check == "store"]


def test_history_moves_to_a_schema_in_airflows_database_where_other_machines_find_it(database, home, monkeypatch):
    assert "has not been copied" in about_store()[-1][1]
    for _ in range(2):
        set_up(load_settings())
    assert not (home / "lineage.db").exists()
    assert len(list(home.glob("lineage.db.copied-*"))) == 1
    with psycopg.connect(database) as connection:
        query = "select distinct schemaname from pg_tables where tablename like 'runlink%'"
        assert connection.execute(query).fetchall() == [("runlink",)]

    monkeypatch.setenv("RUNLINK_HOME", str(home / "elsewhere"))
    monkeypatch.delenv(DATABASE)
    monkeypatch.setenv(f"{DATABASE}_CMD", f"echo {database}")
    [(status, detail)] = about_store()
    assert (jobs(), status, "schema=runlink" in detail, "canary" in detail) == (["earlier"], "ok", True, False)
    with Store(f"{database}?schema=runlink") as store:
        assert AlertLog(store).read() == {"orders": "told"}


def test_role_that_may_not_create_a_schema_keeps_the_file_and_is_told_the_risk(database, postgres, home, monkeypatch):
    role = database.rpartition("/")[2]
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute(f"create role {role} login password '{postgres.password}'")
        monkeypatch.setenv(DATABASE, database.replace(postgres.user, role, 1))
        set_up(load_settings())
        assert jobs() == ["earlier"]
        assert [status for status, detail in about_store() if "A replaced pod loses it" in detail] == ["warning"]
        connection.execute(f"create schema runlink authorization {role}")
    set_up(load_settings())
    assert (jobs(), (home / "lineage.db").exists()) == (["earlier"], False)


@pytest.mark.parametrize("has_old_file", [False, True])
def test_task_on_a_worker_says_that_it_cannot_reach_the_store_and_starts_none(
    database, home, monkeypatch, has_old_file
):
    worker = home if has_old_file else home / "worker"
    monkeypatch.setenv("RUNLINK_HOME", str(worker))
    monkeypatch.setenv(DATABASE, "airflow-db-not-allowed:///")
    with pytest.raises(StoreError, match="cannot reach the scheduler's store"):
        jobs()
    assert (worker / "lineage.db").exists() == has_old_file


def test_outage_of_airflows_database_is_no_reason_to_use_a_file(database, monkeypatch):
    monkeypatch.setenv(DATABASE, f"{database}_gone")
    with pytest.raises(StoreError, match="Cannot reach Airflow's database"):
        set_up(load_settings())
