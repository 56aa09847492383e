import pytest
from airflow.sdk import Connection

from runlink.airflow.scheduler.transport import with_connection
from runlink.core.errors import RunlinkError


@pytest.mark.parametrize(
    ("transport", "connection", "config"),
    [
        (
            {},
            {"host": "marquez", "port": 5000, "schema": "https"},
            {"type": "http", "url": "https://marquez:5000"},
        ),
        (
            {"type": "http", "url": "http://hub", "endpoint": "in"},
            {"password": "key\n"},
            {"type": "http", "url": "http://hub", "endpoint": "in", "auth": {"type": "api_key", "apiKey": "key"}},
        ),
        (
            {"type": "kafka", "config": {"acks": "all"}},
            {"extra": '{"transport": {"config": {"sasl.password": "key"}}}'},
            {"type": "kafka", "config": {"acks": "all", "sasl.password": "key"}},
        ),
    ],
)
def test_connection_completes_the_transport(transport, connection, config):
    assert with_connection(transport, Connection(conn_id="lineage", conn_type="http", **connection)) == config


def test_connection_that_names_no_transport_says_what_it_needs():
    with pytest.raises(RunlinkError, match="needs a host"):
        with_connection({}, Connection(conn_id="lineage", conn_type="http", password="key"))
