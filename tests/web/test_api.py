import gzip
import inspect
import json
import re

import pytest

from dev.cluster import free_port
from runlink.answers.ask import QUESTIONS, question_named
from runlink.web.api.store import MAX_BATCH_EVENTS
from runlink.web.bodies import MAX_BODY_BYTES
from tests.support.history import Story, at
from tests.support.server import app_client

BATCH = "/api/v1/lineage/batch"
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def client(home):
    with app_client() as opened:
        yield opened


def events():
    story = Story()
    story.run("load", at(1), writes=["raw"])
    story.run("build", at(2), ["raw"], ["orders"])
    return story.events


def stored(client):
    return [json.loads(line) for line in client.get("/api/v1/export").text.splitlines()]


def test_bad_events_in_a_batch_are_listed_by_index_and_the_rest_kept(client):
    good = events()
    receipt = client.post(BATCH, json=[good[0], {"eventTime": "soon"}, *good[1:], None]).json()
    assert receipt["status"] == "partial_success"
    assert receipt["summary"] == {"received": 6, "successful": 4, "failed": 2, "retriable": 0, "non_retriable": 2}
    assert [(failed["index"], failed["retriable"]) for failed in receipt["failed_events"]] == [(1, False), (5, False)]
    assert stored(client) == good


def test_single_event_is_taken_gzipped_and_a_bad_one_is_a_400(client):
    minimal = {"eventTime": "2026-01-01T00:00:00Z", "producer": "urn:acme", "job": {"namespace": "n", "name": "j"}}
    assert client.post("/api/v1/lineage", content=gzip.compress(json.dumps(minimal).encode()), headers=GZIP).is_success
    refusal = client.post("/api/v1/lineage", json=minimal | {"job": {"name": "j"}})
    assert (refusal.status_code, "namespace" in refusal.json()["detail"]) == (400, True)
    assert stored(client) == [minimal]


def test_event_of_twelve_megabytes_is_taken(client):
    event = events()[0]
    event["job"]["facets"] = {"sql": {"query": "x" * 12_000_000}}
    assert client.post("/api/v1/lineage", json=event).is_success
    assert stored(client) == [event]


def test_bodies_past_a_limit_are_refused_and_nothing_is_stored(client):
    event = json.dumps(events()[0]).encode()
    padded = b"[" + event + b" " * MAX_BODY_BYTES + b"]"
    refusals = [
        (413, {"content": padded}),
        (413, {"content": iter([padded])}),
        (413, {"content": gzip.compress(padded, 1), "headers": GZIP}),
        (413, {"content": b"[" + event + b",0" * MAX_BATCH_EVENTS + b"]"}),
        (400, {"content": b"[" * 100_000 + b"]" * 100_000}),
        (400, {"content": event}),
        (400, {"content": gzip.compress(event)[:-9], "headers": GZIP}),
        (415, {"content": event, "headers": {"Content-Encoding": "br"}}),
    ]
    assert [client.post(BATCH, **options).status_code for _, options in refusals] == [code for code, _ in refusals]
    assert stored(client) == []


def test_senders_can_tell_that_there_is_a_batch_route(client):
    assert client.get(BATCH).status_code == 405
    assert client.options("/api/v1/lineage").headers["Allow"] == "GET, POST"


def test_full_batch_is_taken(client):
    assert client.post(BATCH, json=[0] * MAX_BATCH_EVENTS).json()["summary"]["received"] == MAX_BATCH_EVENTS


def test_every_question_is_answered(client):
    good = events()
    client.post(BATCH, json=good)
    values = {"dataset": "orders", "since": "2026-03-01", "run_id": good[0]["run"]["runId"]}
    values |= {
        "project": "shop",
        "jobs": "build",
        "tables": "orders",
        "query": "orders",
        "nodes": "build\torders",
        "before": "2027-01-01",
    }
    failing = Story()
    failing.check("orders", at(3), "failed")
    client.post(BATCH, json=failing.events)
    values["incident"] = client.get("/api/v1/incidents").json()[0]["id"]
    for name in QUESTIONS:
        taken = () if name == "sla" else inspect.signature(question_named(name)).parameters
        answer = client.get(f"/api/v1/answers/{name}", params={key: values[key] for key in taken if key in values})
        assert answer.status_code == 200, (name, answer.text)
    assert [found["name"] for found in client.get("/api/v1/impact?dataset=raw").json()["datasets"]] == ["orders"]
    assert [found["name"] for found in client.get("/api/v1/upstream?dataset=orders").json()["datasets"]] == ["raw"]
    assert [run["job"] for run in client.get("/api/v1/answers/runs?at=2026-03-02T01:30").json()] == ["load"]


@pytest.mark.parametrize(
    ("query", "status", "detail"),
    [
        ("impact?dataset=ordrs", 404, "The nearest are"),
        ("impact", 400, "`dataset`: Field required"),
        ("impact?dataset=raw&at=noon", 400, "ISO 8601"),
        ("impact?dataset=raw&colum=id", 400, "No parameter is named 'colum'. It takes: dataset, column"),
        ("impact?dataset=a%00", 400, "NUL"),
        ("answers/runs?limit=0", 400, "positive"),
    ],
)
def test_bad_question_gets_a_detail_that_names_the_fault(client, query, status, detail):
    client.post(BATCH, json=events())
    answer = client.get(f"/api/v1/{query}")
    assert (answer.status_code, detail in answer.json()["detail"]) == (status, True)


def test_store_that_is_down_is_a_503_that_senders_retry(home):
    with app_client(chosen_store=f"postgresql://user:canary@127.0.0.1:{free_port()}/lineage") as client:
        posted, health = client.post(BATCH, json=events()), client.get("/api/v1/health")
    assert (posted.status_code, posted.headers["Retry-After"], health.status_code) == (503, "5", 503)
    assert "canary" not in posted.text
    assert "127.0.0.1" not in health.text


def test_docs_load_nothing_from_elsewhere_and_describe_the_answers(client):
    assert client.get("/api/v1/health").json() == {"status": "ok"}
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert [(link[0], client.get(link).status_code) for link in links] == [("/", 200)] * 3
    document = client.get("/openapi.json")
    schemas = document.json()["components"]["schemas"]
    assert set(re.findall(r'#/components/schemas/([^"]+)', document.text)) <= schemas.keys()
    assert "git_sha" in schemas["RunTree"]["properties"]
