"""The examples of `track`, Great Expectations, column lineage and query logs that need no Airflow."""

import os
import re
import shutil
from pathlib import Path

import duckdb
import great_expectations as gx
import pandas as pd
import psycopg
import pytest

from dev import four_ways
from dev.story import CHECKOUT
from runlink.core.context import RunContext, RunRef, new_run_id
from runlink.core.times import now
from runlink.gx import LineageAction
from tests.docs.manual import PAGES, example
from tests.support import checkpoints
from tests.support.cli import exported, runlink, runlink_json
from tests.support.dbt import Seen, column_inputs, printed, recorded, take_events, write_files
from tests.support.manifests import write_target
from tests.support.server import serving


@pytest.fixture
def emitted(home, monkeypatch):
    monkeypatch.setenv("RUNLINK_OUTBOX_COLLECTED", "1")
    return lambda: take_events(home)


def test_track_records_a_block_with_its_columns(emitted, tmp_path):
    example("producers", "Python").execute()
    end = emitted().closing("daily_totals")
    assert column_inputs(end, "total") == {"shop.public.orders.amount", f"{tmp_path}/data/rates.csv.rate"}
    assert end["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 365


def test_the_action_records_a_checkpoint_of_your_own(emitted, tmp_path):
    (tmp_path / "orders.csv").write_text("id\n1\n")
    context = gx.get_context(mode="ephemeral")
    asset = context.data_sources.add_pandas_filesystem("files", base_directory=tmp_path).add_csv_asset("orders")
    expectations = [gx.expectations.ExpectColumnValuesToNotBeNull(column="id")]
    validation = checkpoints.validation(context, asset.add_batch_definition_path("all", "orders.csv"), expectations)
    example("great-expectations", "In your own code").execute(context=context, validation=validation)
    (event,) = (event for event in emitted().of("checkpoint.orders") if event["inputs"])
    assert checkpoints.names(event) == [f"file#{tmp_path}/orders.csv"]
    assert [check.outcome for check in checkpoints.checks(event)] == ["passed"]


def test_the_action_is_told_which_table_a_dataframe_is(emitted):
    action = eval(example("great-expectations", "Which dataset").text, {"LineageAction": LineageAction})
    context = gx.get_context(mode="ephemeral")
    expectations = [gx.expectations.ExpectTableRowCountToEqual(value=1)]
    saved = checkpoints.checkpoint(context, checkpoints.frame_batch(context, "revenue"), expectations, actions=[action])
    saved.run(batch_parameters={"dataframe": pd.DataFrame({"revenue": [1]})})
    (event,) = (event for event in emitted() if event["inputs"])
    assert checkpoints.names(event) == ["duckdb:///data/shop.duckdb#shop.analytics.daily_revenue"]


def test_the_query_is_traced_as_the_table_under_it_says(tmp_path):
    target = write_target(tmp_path / "target", {"revenue": example("column-lineage", "Column lineage").text})
    (output,) = printed(target, "--namespace", "postgres://db").declared()["model.shop.revenue"]["outputs"]
    lineage = output["facets"]["columnLineage"]
    inputs = {f"`{name}`": field["inputFields"] for name, field in lineage["fields"].items()}
    traced = {
        f"| {column} | `{use['name'].split('.')[-1]}.{use['field']}` | {how['type']} | {how['subtype']} |"
        for column, uses in (inputs | {"all rows": lineage["dataset"]}).items()
        for use in uses
        for how in use["transformations"]
    }
    assert traced == set(re.findall(r"^\| .* \| (?:IN)?DIRECT \| .*", PAGES["column-lineage"].read_text(), re.M))


def test_a_snowflake_export_is_read():
    shutil.copy(CHECKOUT / "tests/querylog/exports/snowflake.csv", "history.csv")
    example("query-logs", "From an export", "console").run()
    assert [node["name"] for node in runlink_json("impact", "raw.orders")["datasets"]] == ["SHOP.ANALYTICS.REVENUE"]


def test_the_query_exports_postgres_own_log(postgres):
    database = postgres.new_database()
    with psycopg.connect(postgres.url(database)) as connection:
        connection.execute("create extension pg_stat_statements; create table orders (id int)")
        connection.execute("create table recent as select * from orders")
        export = f"copy ({example('query-logs', 'From an export', 'sql').text}) to stdout csv header"
        with connection.cursor().copy(export) as copy:
            Path("log.csv").write_bytes(b"".join(copy))
    runlink("querylog", "log.csv", "--namespace", "postgres://db:5432")
    (node,) = runlink_json("impact", f"{database}.public.orders")["datasets"]
    assert (node["name"], node["evidence"]) == (f"{database}.public.recent", "inferred")


def test_dbt_in_a_pod_lands_under_its_task_and_leaves_nothing_behind(home, tmp_path):
    profile = "shop: {target: pod, outputs: {pod: {type: duckdb, path: shop.duckdb}}}"
    pod = write_files(tmp_path / "pod", four_ways.PROJECT | {"profiles.yml": profile})
    with duckdb.connect(pod / "shop.duckdb") as database:
        database.execute(four_ways.LOAD)
    task = RunContext(RunRef("default", "shop.pod", new_run_id(now())))
    env = task.to_env() | {"PATH": os.environ["PATH"], "HOME": str(pod), "DO_NOT_TRACK": "1"}
    with serving(token="TOKEN") as server:
        line = example("dbt", "In a pod").using({"http://runlink:5000": server.url})
        line.run(cwd=pod, env=env | {"RUNLINK_MEASURE_SECONDS": "200"})
        shutil.rmtree(pod)
    found = recorded(Seen(exported()).under("shop.pod"))
    assert ("revenue", "total", "orders", "amount") in found["columns"]
    assert ("revenue", "unique_revenue_total", "passed") in found["checks"]
    assert ("revenue", 30) in found["rows"]
