"""The command and the operator, on the log of a real server."""

import json
from contextlib import suppress

import psycopg
import pytest

from runlink.airflow.operators import QueryLogOperator
from runlink.delivery.outbox import Outbox
from tests.support.cli import exported, runlink
from tests.support.spec import assert_valid

EXPORT = """
    select d.datname, r.rolname, s.query, s.calls, now() as captured_at from pg_stat_statements s
    join pg_database d on d.oid = s.dbid join pg_roles r on r.oid = s.userid where d.datname = current_database()
"""
WORK = [
    "create extension pg_stat_statements",
    "set pg_stat_statements.track_planning = on",
    "create schema mart",
    "create table orders (id int, email text, day date)",
    "create table leak (id int)",
    "insert into orders values (1, 'canary@x', '2027-01-05')",
    "create table mart.recent as select * from orders where email <> 'canary'",
    *[f"select id from mart.recent where day > date '2027-01-01' - interval '{n} days' limit {n}" for n in range(1, 9)],
    "select extract(year from day), timestamp with time zone '2027-01-01' from orders where id in (1, 2, 3)",
    "insert into leak select 1 / (id - 1) from orders",
]


@pytest.fixture(scope="module")
def database(postgres):
    name = postgres.new_database()
    with psycopg.connect(postgres.url(name), autocommit=True) as connection:
        for statement in WORK:
            with suppress(psycopg.errors.DivisionByZero):
                connection.execute(statement)
    return name


def assert_lineage(events, postgres, database):
    prefix = f"postgres://localhost:{postgres.port}#{database}."
    flows = [
        [[f"{entry['namespace']}#{entry['name']}" for entry in event[side]] for side in ("inputs", "outputs")]
        for event in events
        if database in event["job"]["name"]
    ]
    orders, recent = f"{prefix}public.orders", f"{prefix}mart.recent"
    assert sorted(flows) == [[[recent], []], [[orders], []], [[orders], [recent]]]
    assert "canary" not in json.dumps(events)


def test_export_is_stored_once_however_often_it_is_read(postgres, database, home, tmp_path):
    to_csv = f"copy ({EXPORT}) to stdout csv header"
    with psycopg.connect(postgres.url(database)) as connection, connection.cursor().copy(to_csv) as copy:
        (tmp_path / "log.csv").write_bytes(b"".join(copy))
    command = ["querylog", tmp_path / "log.csv", "--namespace", f"postgresql://127.0.0.1:{postgres.port}"]

    printed = runlink(*command, "--print")
    assert not home.exists()
    assert printed.stderr.endswith("into 3 jobs. Left out 1 that did not succeed.\n")
    runlink(*command)
    runlink(*command)

    events = exported()
    assert_lineage(events, postgres, database)
    assert sorted(events, key=lambda event: event["job"]["name"]) == list(map(json.loads, printed.stdout.splitlines()))


def test_export_with_no_database_names_the_option(tmp_path):
    (tmp_path / "log.csv").write_text("query\nselect * from orders\n")
    command = ["querylog", tmp_path / "log.csv", "--namespace", "postgres://db", "--print"]
    assert "--database" in runlink(*command, code=2).stderr
    assert json.loads(runlink(*command, "--database", "shop").stdout)["inputs"][0]["name"] == "shop.public.orders"


def test_operator_fetches_the_log_through_a_connection(postgres, database, home, monkeypatch):
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", postgres.url(database))
    returned = QueryLogOperator(task_id="log", conn_id="warehouse").execute({})
    events = assert_valid(map(json.loads, Outbox(home).take().data.splitlines()))
    assert_lineage(events, postgres, database)
    assert returned["jobs"] == len(events)


def test_operator_finds_a_table_that_the_search_path_gave(postgres, home, monkeypatch):
    database = postgres.new_database()
    with psycopg.connect(postgres.url(database), autocommit=True) as connection:
        for statement in (WORK[0], "create schema crm", "set search_path = crm", "create table leads (id int)"):
            connection.execute(statement)
        connection.execute("select id from leads")
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", postgres.url(database))
    QueryLogOperator(task_id="log", conn_id="warehouse").execute({})
    read = [entry["name"] for line in Outbox(home).take().data.splitlines() for entry in json.loads(line)["inputs"]]
    assert [name for name in read if name.startswith(database)] == [f"{database}.crm.leads"]
