"""Snowflake and BigQuery cannot run here, so their hooks are stand-ins that answer with the documented columns."""

import json
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import sqlglot
from airflow.sdk import BaseHook

from runlink.airflow.operators import QueryLogOperator
from runlink.core.errors import RunlinkError
from runlink.delivery.outbox import Outbox
from tests.support.spec import assert_valid


def hook_answering(dialect, row):
    def get_records(sql):
        return [[row.get(column) for column in sqlglot.parse_one(sql, dialect=dialect).named_selects]]

    return SimpleNamespace(get_records=get_records)


@pytest.fixture
def fetch(home, monkeypatch):
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")

    def run(connection, **arguments):
        connection = dict.fromkeys(("host", "port", "schema")) | connection
        monkeypatch.setattr(BaseHook, "get_connection", lambda conn_id: SimpleNamespace(**connection))
        QueryLogOperator(task_id="log", conn_id="warehouse", **arguments).execute({})
        [event] = assert_valid(map(json.loads, Outbox(home).take().data.splitlines()))
        [source], [target] = event["inputs"], event["outputs"]
        return source["namespace"], source["name"], target["name"], event["eventTime"]

    return run


def test_snowflake_is_read_with_its_access_history(fetch):
    row = {
        "query_text": "insert into b select * from identifier($source)",
        "execution_status": "SUCCESS",
        "database_name": "SHOP",
        "schema_name": "RAW",
        "start_time": datetime(2027, 1, 15, 8, tzinfo=UTC),
        "direct_objects_accessed": '[{"objectDomain": "View", "objectName": "SHOP.RAW.A"}]',
    }
    connection = {
        "conn_type": "snowflake",
        "extra_dejson": {"account": "Org-Account"},
        "get_hook": lambda: hook_answering("snowflake", row),
    }
    assert fetch(connection, access_history=True) == (
        "snowflake://org-account",
        "SHOP.RAW.A",
        "SHOP.RAW.B",
        "2027-01-15T08:00:00+00:00",
    )


def test_bigquery_is_read_in_standard_sql(fetch, monkeypatch):
    row = {
        "query": "select * from raw.a",
        "project_id": "shop",
        "creation_time": 1.8e9,
        "destination_table": '{"project_id": "shop", "dataset_id": "raw", "table_id": "b"}',
    }

    def bigquery_hook(gcp_conn_id, use_legacy_sql, location):
        assert (gcp_conn_id, use_legacy_sql, location) == ("warehouse", False, "EU")
        return hook_answering("bigquery", row)

    module = SimpleNamespace(BigQueryHook=bigquery_hook)
    monkeypatch.setitem(sys.modules, "airflow.providers.google.cloud.hooks.bigquery", module)
    found = fetch({"conn_type": "google_cloud_platform"}, location="EU")
    assert found == ("bigquery", "shop.raw.a", "shop.raw.b", "2027-01-15T08:00:00+00:00")


@pytest.mark.parametrize(
    ("kind", "location", "message"), [("mysql", "US", "Use one of type"), ("gcpbigquery", "us`", "not a BigQuery")]
)
def test_bad_arguments_name_the_fix(fetch, kind, location, message):
    with pytest.raises(RunlinkError, match=message):
        fetch({"conn_type": kind}, location=location)
