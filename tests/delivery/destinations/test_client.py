import json
from typing import ClassVar

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from openlineage.client.serde import Serde
from openlineage.client.transport import Transport, get_default_factory

from dev.cluster import free_port
from runlink.core.events import dataset_event, job_event
from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.delivery import dead_letters
from runlink.delivery.emit import emit
from tests.delivery.sample import drain, pair, pairs
from tests.support.backend import Backend
from tests.support.spec import assert_valid


@pytest.fixture
def transport(monkeypatch):
    monkeypatch.setenv("RUNLINK_STORE", "none")
    return lambda **config: monkeypatch.setenv("RUNLINK_TRANSPORT", json.dumps(config))


class Buffering(Transport):
    sent: ClassVar = []
    works = False

    def __init__(self, _config):
        self.buffer = []

    def emit(self, event):
        self.buffer.append(Serde.to_dict(event))

    def close(self, timeout=-1):
        self.sent.extend(self.buffer if self.works else [])
        return self.works


def test_every_kind_of_event_reaches_a_client_transport_unchanged(transport, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")  # Meant for the official listener.
    transport(type="file", log_file_path=str(tmp_path / "out"), append=True)
    declared = [job_event("ns", "job", now(), {}, [], []), dataset_event(Dataset("file", "/a"), now(), {})]
    emit(events := pair(sql="select 1") + declared)
    drain()
    assert assert_valid(map(json.loads, (tmp_path / "out").read_text().splitlines())) == events


def test_transport_that_buffers_is_trusted_only_once_it_has_flushed(transport, outbox, monkeypatch):
    monkeypatch.setitem(get_default_factory().transports, "buffering", Buffering)
    transport(type="buffering")
    emit(events := pairs(2))
    assert drain() == {}
    monkeypatch.setattr(Buffering, "works", True)
    assert drain() == {"transport": 4}
    assert Buffering.sent == events


def test_transformer_is_applied_and_delivery_is_still_confirmed(backend, transport):
    kind = "openlineage.client.transport.transform.JobNamespaceReplaceTransformer"
    properties = {"new_job_namespace": "moved"}
    inner = backend.config(type="async_http")
    transport(type="transform", transformer_class=kind, transformer_properties=properties, transport=inner)
    backend.script = [401]
    emit(pair())
    assert (drain(), drain()) == ({}, {"transport": 2})
    event = backend.events[0]
    assert event["job"]["namespace"] == event["run"]["facets"]["parent"]["root"]["job"]["namespace"] == "moved"


def test_failover_composite_uses_the_first_that_works(backend, transport):
    with Backend() as spare:
        members = [Backend().config(), backend.config(), spare.config()]
        transport(type="composite", continue_on_success=False, transports=members)
        emit(events := pair())
        drain()
    assert (backend.events, spare.events) == (events, [])


def test_datadog_transport_reports_its_failures(backend, transport, outbox):
    transport(type="datadog", apiKey="key", site=backend.url, async_transport_rules={"*": {"*": True}})
    backend.script = [503, 400]
    emit(events := pair())
    drain()
    assert (backend.events, outbox.status("transport").dead_letters) == (events[1:], 1)


def test_unknown_type_lists_the_known_ones(transport, outbox):
    transport(type="htp")
    emit(pair())
    drain()
    assert "Use one of amazon_datazone_api, async_http" in outbox.status("transport").problem


def test_kafka_gets_a_run_tree_in_one_partition_after_an_outage(transport, outbox):
    """librdkafka's own mock cluster speaks the real protocol on loopback."""
    emit(events := pairs(3))
    emit(pair(sql="x " * 600_000)[:1])
    down = {"bootstrap.servers": f"127.0.0.1:{free_port()}", "message.timeout.ms": 200, "log_level": 0}
    transport(type="kafka", topic="lineage", config=down)
    assert drain() == {}
    assert "timed out" in outbox.status("transport").problem

    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    metadata = cluster.list_topics("lineage", timeout=60)
    servers = {"bootstrap.servers": ",".join(f"{each.host}:{each.port}" for each in metadata.brokers.values())}
    transport(type="kafka", topic="lineage", config=servers)
    assert drain() == {"transport": 6}
    assert "too large" in next(dead_letters.read(outbox, "transport")).reason

    consumer = Consumer(servers | {"group.id": "test"})
    consumer.assign([TopicPartition("lineage", number, 0) for number in metadata.topics["lineage"].partitions])
    messages = consumer.consume(6, timeout=60)
    consumer.close()
    assert [json.loads(message.value()) for message in messages] == events
    assert {message.key() for message in messages} == {b"run:default/dag"}
