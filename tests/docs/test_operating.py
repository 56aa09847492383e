"""The examples of the store, the server and delivery. Each host that they name is replaced by one on loopback."""

import gzip
import json
import os
import sys
from pathlib import Path

import httpx
import psycopg
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from psycopg.types.json import Jsonb

from runlink.store.database import Store
from tests.docs.manual import example, served, shell
from tests.support.backend import Backend
from tests.support.cli import exported, runlink, runlink_json
from tests.support.history import Story, at, entry
from tests.support.incident import Shop

TRACK = f"""'{sys.executable}' -c 'from runlink import track\nwith track("job"): pass'"""
CLIENT = f"""'{sys.executable}' -c '
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, JobEvent
OpenLineageClient().emit(JobEvent(eventTime="2027-01-01T00:00:00Z", job=Job("spark", "join"), producer="urn:test"))'"""


def configured(block, **variables):
    """An environment whose airflow.cfg is the block."""
    Path("airflow.cfg").write_text(block.text)
    return os.environ | {"AIRFLOW_CONFIG": str(Path("airflow.cfg").resolve())} | variables


def jobs(**options):
    return [event["job"]["name"] for event in exported(**options)]


def test_ingest_keeps_what_it_can(tmp_path):
    story = Story()
    for hour in range(27):
        story.declare("join", at(hour), ["orders"], ["totals"])
    *spark, last = story.lines()
    (tmp_path / "spark").mkdir()
    (tmp_path / "spark/events.jsonl").write_bytes(b"\n".join(spark))
    (tmp_path / "flink.jsonl").write_bytes(b"\n".join([spark[0], last, b"{}"]))
    example("store", "Loading events").run(code=2)
    assert len(exported()) == 27


def test_prune_keeps_the_last_night(sqlite_store):
    Shop().save(sqlite_store)
    example("store", "Pruning").run()
    assert [run["started_at"][:10] for run in runlink_json("runs", "stg")] == ["2026-03-04"]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_store_is_recovered_from_its_backup_and_the_outbox(home, monkeypatch, kept):
    with Store(f"sqlite:///{home}/lineage.db") as store:
        Shop().save(store)
    before = exported()
    monkeypatch.chdir(home)
    shell("runlink export | gzip > lineage.jsonl.gz")
    os.truncate("lineage.db", int(Path("lineage.db").stat().st_size * kept))
    shell(TRACK)
    example("store", "Recovery").run()
    assert (exported()[:-2], jobs()[-2:]) == (before, ["job", "job"])


def test_a_store_moves_to_postgres_and_to_a_backup(sqlite_store, postgres):
    Shop().save(sqlite_store)
    url = postgres.url(postgres.new_database())
    example("store", "Moving").using({"postgresql://runlink@db/lineage": url}).run()
    backup = list(map(json.loads, gzip.decompress(Path("lineage.jsonl.gz").read_bytes()).splitlines()))
    assert backup == exported() == exported(env=os.environ | {"RUNLINK_STORE": url}) != []


def test_history_comes_over_from_marquezs_table(postgres):
    shop, url = Shop(), postgres.url(postgres.new_database())
    with psycopg.connect(url) as marquez:
        marquez.execute("create table lineage_events (event jsonb)")
        marquez.cursor().executemany("insert into lineage_events values (%s)", [[Jsonb(it)] for it in shop.events])
    example("migrating", "From Marquez").using({"psql marquez": f"psql {url}"}).run()
    assert len(exported()) == len(shop.events)


def test_the_celery_settings_put_the_store_on_postgres(postgres):
    url = postgres.url(postgres.new_database())
    ours = {"postgresql://runlink:PASSWORD@db/lineage": url, "s3://bucket": Path.cwd()}
    shell(TRACK, env=configured(example("deploying", "Celery").using(ours)))
    assert jobs(env=os.environ | {"RUNLINK_STORE": url}) == ["job", "job"]


def test_doctor_finds_only_the_missing_commit(tmp_path, monkeypatch):
    monkeypatch.delenv("RUNLINK_HOME")
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    (tmp_path / "dags").mkdir()
    shell(TRACK)
    printed = runlink("doctor").stdout.replace(str(tmp_path), "/opt/airflow")
    example("delivery", "runlink doctor").assert_shows(printed)


def posted(block, host, **variables):
    """The path and the login of the requests that a run makes."""
    with Backend() as backend:
        shell(f"{TRACK}\nrunlink send", env=configured(block.using({host: backend.url}), **variables))
    assert len(backend.events) == 2
    return {(post.path, post.headers.get("Authorization")) for post in backend.posts}


def test_marquez_gets_events_on_its_route():
    assert posted(example("delivery", "Marquez"), "http://marquez:5000") == {("/api/v1/lineage", None)}


def test_datahub_gets_events_on_its_route():
    requests = posted(example("delivery", "DataHub"), "https://datahub-gms:8080", DATAHUB_TOKEN="token")
    assert requests == {("/openapi/openlineage/api/v1/lineage", "Bearer token")}


def test_openmetadata_gets_events_on_its_route():
    requests = posted(example("delivery", "OpenMetadata"), "https://openmetadata:8585", OPENMETADATA_JWT="token")
    assert requests == {("/api/v1/openlineage/lineage", "Bearer token")}


def test_the_kafka_transport_writes_to_its_topic():
    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    metadata = cluster.list_topics("openlineage", timeout=60)
    (server,) = (f"{broker.host}:{broker.port}" for broker in metadata.brokers.values())
    shell(f"{TRACK}\nrunlink send", env=configured(example("delivery", "Kafka").using({"kafka:9092": server})))
    consumer = Consumer({"bootstrap.servers": server, "group.id": "test"})
    consumer.assign([TopicPartition("openlineage", number, 0) for number in metadata.topics["openlineage"].partitions])
    messages = consumer.consume(2, timeout=60)
    consumer.close()
    assert [json.loads(message.value())["eventType"] for message in messages] == ["START", "COMPLETE"]


def test_the_server_answers_curl_and_reports_on_a_batch(sqlite_store):
    story = Story()
    story.run("build", at(1), ["raw.orders"], [entry("totals", columns={"total": ["raw.orders.discount_amount"]})])
    block = example("api", "The HTTP API")
    with served(block.commands[0]) as (line, url):
        block = block.using({"http://127.0.0.1:5000": url})
        block.assert_shows(line)
        report = httpx.post(f"{url}/api/v1/lineage/batch", json=[*story.events, 1])
        answer = json.loads(shell(f"{block.commands[1]} --silent"))
    assert report.json() == json.loads(example("api", "Sending events", "json").text)
    assert [(node["name"], node["columns"]) for node in answer["datasets"]] == [("totals", ["total"])]


def test_a_server_behind_a_proxy_takes_its_name_and_asks_for_a_token():
    with served(*example("api", "`runlink serve`").commands) as (_, url):
        proxied = httpx.Client(base_url=url, headers={"Host": "lineage.example.com"})
        assert [proxied.get(f"/api/v1/{path}").status_code for path in ("health", "export")] == [200, 401]


def test_openlineage_clients_reach_a_server_with_its_token():
    (serve,) = example("producers", "Spark", "runlink serve").using({"...": "TOKEN", "0.0.0.0": "127.0.0.1"}).commands
    with served(serve) as (_, url):
        variables = example("producers", "Spark", "OPENLINEAGE_URL").using({"http://runlink:5000": url})
        shell(CLIENT, env=os.environ | variables.environment())
        settings = example("api", "Sending events", "yaml").using({"https://lineage.example.com": url})
        Path("openlineage.yml").write_text(settings.text)
        shell(CLIENT.replace("join", "stream"))
    assert sorted(jobs()) == ["join", "stream"]
