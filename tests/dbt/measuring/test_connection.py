"""Queries through a real dbt, on PostgreSQL."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from runlink.dbt.measuring.connection import Connection
from runlink.dbt.running.command import Command
from runlink.measure.reader import NotRead
from tests.support.dbt import write_files
from tests.support.measuring import postgres_target

PATIENCE = 200


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return Command(str(path), ["parse"], os.environ, path.parent)


@pytest.fixture(scope="module")
def started(tmp_path_factory, postgres):
    """Behind a wrapper script, in a project that does not parse."""
    folder, name = tmp_path_factory.mktemp("shop"), postgres.new_database()
    profile = {"shop": {"target": "dev", "outputs": {"dev": postgres_target(postgres, name) | {"threads": 1}}}}
    files = {"dbt_project.yml": "name: shop\nprofile: shop", "profiles.yml": json.dumps(profile)}
    write_files(folder, files | {"models/broken.sql": "{{ ref('nothing') }}"})
    dbt = script(folder / "wrapper", 'echo "runlink: hello"; echo $$ > pid; exec dbt "$@"')
    with psycopg.connect(postgres.url(name), autocommit=True) as own, Connection(dbt, lambda: False) as connection:
        own.execute("create type mood as enum ('calm'); create table t as select 'calm'::mood as m, '007' as code")
        connection.start()
        assert connection.threads(PATIENCE) == 1
        yield connection, own, folder


def test_text_stays_text_and_no_lock_is_left(started):
    connection, own, _ = started

    assert connection.types("select * from t", PATIENCE) == {"m": "USER-DEFINED", "code": "TEXT"}
    assert connection.rows("select code, 'null', 'true', '', '{{ x }} %s' from t", PATIENCE) == [
        ["007", "null", "true", "", "{{ x }} %s"]
    ]
    assert own.execute("select count(*) from pg_locks where relation = 't'::regclass").fetchone() == (0,)


@pytest.mark.parametrize(("sql", "seconds", "why"), [("pg_sleep(500)", 1, "time"), ("1 / 0", PATIENCE, "unreadable")])
def test_a_slow_or_failing_query_leaves_its_one_thread_free(started, sql, seconds, why):
    with pytest.raises(NotRead) as raised:
        started[0].rows(f"select {sql}", seconds)

    assert raised.value.omission == why
    assert started[0].rows("select code from t", PATIENCE) == [["007"]]


def test_another_dbt_takes_over_from_one_that_was_killed(started):
    connection, own, folder = started
    with ThreadPoolExecutor() as pool:
        doomed = pool.submit(connection.rows, "select pg_sleep(20), 'doomed'", PATIENCE)
        while not own.execute("select 1 from pg_stat_activity where query like 'select pg_sleep(20)%'").fetchone():
            time.sleep(0.05)
        os.kill(int((folder / "pid").read_text()), signal.SIGKILL)

        assert doomed.exception().omission == "unreadable"
    assert connection.rows("select code from t", PATIENCE) == [["007"]]


@pytest.mark.parametrize(("text", "seconds", "why"), [("echo No way", PATIENCE, "No way"), ("sleep 900", 0.2, "^$")])
def test_a_dbt_that_never_answers_is_given_up(tmp_path, text, seconds, why):
    with Connection(script(tmp_path / "other", text), lambda: False) as connection:
        connection.start()
        with pytest.raises(NotRead, match=why):
            connection.threads(seconds)
