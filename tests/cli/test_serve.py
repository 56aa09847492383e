import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.transport import HttpConfig, HttpTransport
from openlineage.client.uuid import generate_new_uuid

from runlink.store.database import Store
from runlink.store.export import export
from tests.support.cli import runlink, runlink_json
from tests.support.history import Story, at, reading
from tests.support.server import serving
from tests.support.snapshot import random_story, snapshot


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    options = {"home": tmp_path_factory.mktemp("server"), "token": "writes", "read_token": "reads"}
    with serving("--allow-host", "Lineage.example.com", **options) as server:
        yield server


def post(server, lines):
    return server.client.post("/api/v1/lineage/batch", content=b"[" + b",".join(lines) + b"]").raise_for_status()


@pytest.mark.parametrize("option", [("--host", "0.0.0.0"), ("--allow-host", "lineage.example.com")])
def test_serving_other_machines_needs_a_token(home, option):
    assert "RUNLINK_TOKEN" in runlink("serve", "--port", "0", *option, code=2).stderr


def test_port_in_use_is_named(home, guarded):
    assert "Try another --port" in runlink("serve", "--port", guarded.url.rpartition(":")[2], code=2).stderr


def test_only_loopback_and_allowed_host_names_are_answered(guarded):
    hosts = ["localhost:1", "[::1]:5000", "lineage.example.com", "other.example.com"]
    assert [guarded.client.get("/api/v1/health", headers={"Host": h}).status_code for h in hosts] == [200] * 3 + [400]


def test_openlineage_client_sends_with_gzip_and_a_key(guarded):
    config = {
        "url": guarded.url,
        "compression": "gzip",
        "timeout": 120,
        "auth": {"type": "api_key", "apiKey": "writes"},
    }
    client = OpenLineageClient(transport=HttpTransport(HttpConfig.from_dict(config)))
    run, job = event_v2.Run(str(generate_new_uuid())), event_v2.Job("spark", "client")
    for state in (event_v2.RunState.COMPLETE, event_v2.RunState.START):
        client.emit(event_v2.RunEvent(eventType=state, eventTime=at(1).isoformat(), run=run, job=job))
    [found] = guarded.client.get("/api/v1/answers/runs?job=client", auth=("", "reads")).json()
    assert (found["run_id"], found["outcome"]) == (run.runId, "succeeded")


def test_commands_work_over_http_as_on_the_database(home, guarded, tmp_path):
    story = Story()
    story.run("remote", at(1), ["raw"], ["orders"], sha="a1")
    file = tmp_path / "events.jsonl"
    file.write_bytes(b"\n".join([story.lines()[0], b"{}", b"oops", story.lines()[1]]))
    remote = os.environ | {"RUNLINK_STORE": guarded.url, "RUNLINK_TOKEN": "writes", "RUNLINK_READ_TOKEN": "reads"}

    refused = runlink("ingest", file, code=2, env=remote).stderr
    assert ("line 2" in refused, "line 3" in refused) == (True, True)
    assert runlink("ingest", file, code=2, env=remote).stdout == "Stored 0 events; 2 already there.\n"
    story.save(Store(f"sqlite:///{home}/lineage.db")).close()
    assert runlink_json("impact", "raw", env=remote) == runlink_json("impact", "raw")
    assert {line.decode() for line in story.lines()} <= set(runlink("export", env=remote).stdout.splitlines())
    assert "`read_token`" in runlink("runs", code=2, env=remote | {"RUNLINK_READ_TOKEN": ""}).stderr
    assert "no /api/v1" in runlink("runs", code=2, env=remote | {"RUNLINK_STORE": f"{guarded.url}/api/v1"}).stderr


def test_kill_9_during_ingest_loses_nothing_acknowledged(store):
    acknowledged, enough = [], threading.Event()

    def send(server, sender):
        with suppress(httpx.TransportError):
            for day in range(10_000):
                story = Story()
                for minute in range(20):
                    story.run(f"job{sender}", at(days=day, minutes=minute), ["a"], ["b"])
                post(server, story.lines())
                acknowledged.extend(story.lines())
                if day == 3:
                    enough.set()

    with serving() as server, ThreadPoolExecutor(3) as pool:
        senders = [pool.submit(send, server, sender) for sender in range(3)]
        assert enough.wait(120)
        server.process.kill()
        assert [sender.result() for sender in senders] == [None] * 3

    kept = list(export(store))
    assert set(acknowledged) <= set(kept)
    with reading(store) as history:
        assert [run.outcome for run in history.runs.recent()] == ["succeeded"] * (len(kept) // 2)


def test_several_servers_write_to_one_postgres(home, postgres):
    story, url = random_story(3, steps=40), postgres.url(postgres.new_database())
    with serving(store=url) as one, serving(store=url) as other, ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda item: post((one, other)[item[0] % 2], [item[1]]), enumerate(story.lines())))
    with Store(url) as shared, Store(f"sqlite:///{home}/alone.db") as alone:
        assert snapshot(shared) == snapshot(story.save(alone))
