import sqlite3
from contextlib import closing

import boto3
import great_expectations.expectations as gxe
import pandas as pd
import psycopg
import pytest
from moto.server import ThreadedMotoServer
from sqlalchemy import event as engine_event
from sqlalchemy.engine import Engine, make_url

from dev.cluster import free_port
from runlink.core.checks import read_checks
from runlink.core.names import table
from runlink.gx import LineageAction
from runlink.warehouses.places import place_of_url
from tests.support.checkpoints import ORDERS, checkpoint, checks, frame_batch, metrics, names

pytestmark = pytest.mark.filterwarnings("ignore:`schema_name` is deprecated")


@pytest.fixture(scope="module")
def database(postgres):
    name = postgres.new_database()
    with psycopg.connect(postgres.url(name)) as connection:
        connection.execute("""
            create schema sales;
            create table orders as select 1 as id, date '2027-01-05' as day union select 2, date '2027-02-05';
            create table "Refunds" as select 1 as id;
            create table sales.leads as select 1 as id, 'canary-row' as email;
        """)
    return name


@pytest.fixture
def validate(context, task, emitted):
    def run(batch, parameters=None, expectations=None, **options):
        checkpoint(context, batch, expectations or [gxe.ExpectTableRowCountToEqual(value=1)], **options).run(parameters)
        [event] = emitted()
        return event

    return run


@pytest.fixture
def source(context, postgres, database):
    return context.data_sources.add_postgres("warehouse", connection_string=postgres.url(database))


@pytest.mark.parametrize(
    ("search_path", "asset", "expected"),
    [
        ("public", {"table_name": "orders"}, "public.orders"),
        ("public", {"table_name": "ORDERS"}, "public.orders"),
        ("public", {"table_name": '"Refunds"'}, "public.Refunds"),
        ("public", {"table_name": "leads", "schema_name": "sales"}, "sales.leads"),
        ("sales", {"table_name": "leads"}, "sales.leads"),
        ("public,sales", {"table_name": "leads"}, "sales.leads"),
    ],
)
def test_postgres_table_is_named_in_full(context, validate, postgres, database, search_path, asset, expected):
    url = f"{postgres.url(database)}?options=-csearch_path%3D{search_path}"
    source = context.data_sources.add_postgres("warehouse", connection_string=url)
    event = validate(source.add_table_asset("asset", **asset).add_batch_definition_whole_table("all"))
    assert names(event) == [f"postgres://localhost:{postgres.port}#{database}.{expected}"]
    assert postgres.password not in str(event)


def test_query_asset_lands_on_each_table_it_reads_without_metrics(validate, source, database):
    query = "select o.id from ORDERS o join (with l as (select id from sales.leads) select * from l) x using (id)"
    event = validate(source.add_query_asset("joined", query=query).add_batch_definition_whole_table("all"))
    assert [entry["name"] for entry in event["inputs"]] == [f"{database}.public.orders", f"{database}.sales.leads"]
    for entry in event["inputs"]:
        [(key, facet)] = entry["inputFacets"].items()
        assert (key, read_checks(facet)[0].batch) == ("dataQualityAssertions", "query joined")


def test_partitioned_batch_says_which_slice_it_was(validate, source):
    batch = source.add_table_asset("orders").add_batch_definition_monthly("monthly", column="day")
    event = validate(batch, {"year": 2027, "month": 2})
    assert [(check.outcome, check.batch) for check in checks(event)] == [("passed", "day.year=2027, day.month=2")]
    [partition] = event["inputs"][0]["inputFacets"]["subset"]["inputCondition"]["partitions"]
    assert partition == {"dimensions": {"day.year": "2027", "day.month": "2"}}


def test_database_error_keeps_its_cause_but_not_the_row(validate, source):
    batch = source.add_table_asset("leads", schema_name="sales").add_batch_definition_whole_table("all")
    broken = gxe.UnexpectedRowsExpectation(unexpected_rows_query="select * from {batch} where email::int > 0")
    event = validate(batch, expectations=[broken])
    assert [(c.outcome, c.message) for c in checks(event)] == [("errored", "invalid input syntax for type integer")]
    assert "canary" not in str(event)


def test_action_asks_only_the_catalog(context, source, task, emitted):
    batch = source.add_table_asset("orders").add_batch_definition_whole_table("all")
    result = checkpoint(context, batch, [gxe.ExpectTableRowCountToEqual(value=2)], actions=[]).run()
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    engine_event.listen(Engine, "before_cursor_execute", note)
    LineageAction().run(result)
    engine_event.remove(Engine, "before_cursor_execute", note)

    assert metrics(emitted()[0])["rowCount"] == 2
    [statement] = statements
    assert "from pg_catalog.pg_class" in statement


def test_sqlite_table_is_named_by_its_file(context, validate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.execute("create table orders (id)")
    source = context.data_sources.add_sqlite("local", connection_string="sqlite:///shop.db")
    event = validate(source.add_table_asset("orders").add_batch_definition_whole_table("all"))
    assert names(event) == [f"sqlite://{tmp_path}/shop.db#main.orders"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("snowflake://me:pw@Org-Account/shop/sales?role=r", "snowflake://org-account#SHOP.SALES.ORDERS"),
        ("snowflake://me:pw@xy123.eu-west-1/shop/sales", "snowflake://xy123.eu-west-1.aws#SHOP.SALES.ORDERS"),
        ("snowflake://me:pw@org-account?database=shop&schema=sales", "snowflake://org-account#SHOP.SALES.ORDERS"),
        ("bigquery://project/sales?credentials_path=/k.json", "bigquery#project.sales.orders"),
        ("databricks://token:pw@x.example:443?catalog=shop&schema=sales", "databricks://x.example#shop.sales.orders"),
        ("redshift+psycopg2://me:pw@x.example/shop", "redshift://x.example:5439#shop.default.orders"),
        ("mysql+pymysql://me:pw@db/shop", "mysql://db:3306#shop.orders"),
        ("mssql+pyodbc://me:pw@db/shop", "mssql://db:1433#shop.default.orders"),
        ("trino://me@db/hive/sales", "trino://db:8080#hive.sales.orders"),
        ("awsathena+rest://athena.x.example:443/sales", "awsathena://athena.x.example#awsdatacatalog.sales.orders"),
        ("postgresql:///shop?host=/run/postgresql&port=5433", "postgres://localhost:5433#shop.default.orders"),
        ("duckdb:////data/shop.duckdb", "duckdb:///data/shop.duckdb#shop.main.orders"),
    ],
)
def test_each_warehouse_url_gives_its_name(url, expected):
    place = place_of_url(make_url(url), "default")
    assert str(table(place.namespace, *place.full_name(["orders"]))) == expected


def test_local_files_are_named_by_their_path(context, validate, tmp_path):
    path = tmp_path / "orders_2027-01.csv"
    path.write_text("id\n1\n")
    folder = context.data_sources.add_pandas_filesystem("folder", base_directory=tmp_path).add_csv_asset("orders")
    monthly = folder.add_batch_definition_monthly("monthly", regex=r"orders_(?P<year>\d{4})-(?P<month>\d\d)\.csv")
    single = context.data_sources.add_pandas("pandas").add_csv_asset("orders", filepath_or_buffer=path)

    event = validate(monthly)
    assert (names(event), checks(event)[0].batch) == ([f"file#{path}"], "year=2027, month=01")
    assert names(validate(single.add_batch_definition_whole_dataframe("all"), name="single")) == [f"file#{path}"]


def test_file_in_s3_is_named_by_bucket_and_key(context, validate, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    options = {
        "endpoint_url": f"http://127.0.0.1:{port}",
        "aws_access_key_id": "dummy",
        "aws_secret_access_key": "canary-key",
        "region_name": "us-east-1",
    }
    server.start()
    try:
        client = boto3.client("s3", **options)
        client.create_bucket(Bucket="landing")
        client.put_object(Bucket="landing", Key="raw/orders.csv", Body=b"id\n1\n")
        source = context.data_sources.add_pandas_s3("landing", bucket="landing", boto3_options=options)
        event = validate(
            source.add_csv_asset("orders", s3_prefix="raw/").add_batch_definition_path("one", "orders.csv")
        )
    finally:
        server.stop()
    assert names(event) == ["s3://landing#raw/orders.csv"]
    assert "canary" not in str(event)


@pytest.mark.parametrize("datasets", [{}, {"orders": "shop.public.orders"}])
def test_unnamed_dataframe_reaches_the_run_and_the_log_says_how_to_name_it(context, validate, caplog, datasets):
    event = validate(frame_batch(context), {"dataframe": pd.DataFrame({"id": [1, 2]})}, datasets=datasets)
    [check] = read_checks(event["run"]["facets"]["test"])
    assert (event["inputs"], check.outcome, check.actual, check.batch) == ([], "failed", "2", "asset orders")
    assert 'datasets={"orders": "NAMESPACE#NAME"}' in caplog.text


def test_name_given_by_hand_wins(validate, source):
    batch = source.add_table_asset("orders").add_batch_definition_whole_table("all")
    assert names(validate(batch, datasets={"orders": "other#other", "warehouse.orders": ORDERS})) == [ORDERS]
