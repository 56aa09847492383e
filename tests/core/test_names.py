import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.core import names
from runlink.core.errors import RunlinkError
from runlink.warehouses.places import namespace_of_target
from runlink.warehouses.table import WAREHOUSES


@pytest.mark.parametrize(
    ("given_name", "expected"),
    [
        ("postgresql+psycopg://me:canary@DB/#shop.public.Orders", "postgres://db:5432#shop.public.Orders"),
        ("postgres://me:can/a@ry@127.0.0.1:6543?password=canary#t", "postgres://localhost:6543#t"),
        ("postgres://[::1]#t", "postgres://localhost:5432#t"),
        ("mariadb://db#shop.Orders", "mysql://db:3306#shop.Orders"),
        ("snowflake://ACME-prod.snowflakecomputing.com:443#db.s.t", "snowflake://acme-prod#DB.S.T"),
        ("redshift://shop.c1x.eu-west-1.redshift.amazonaws.com#A.b.c", "redshift://shop.eu-west-1:5439#a.b.c"),
        ("databricks://dbc:443#Main.s.t", "databricks://dbc#main.s.t"),
        ("kafka://a,b:1#Topic", "kafka://a:9092,b:1#Topic"),
        ("s3a://bucket/#/Raw/orders/", "s3://bucket#Raw/orders"),
        ("abfs://box@account.dfs.core.windows.net#a", "abfss://box@account.dfs.core.windows.net#a"),
        ("duckdb:///Data/shop.duckdb#Shop.main.T", "duckdb:///Data/shop.duckdb#shop.main.t"),
        ("bigquery#Project.Set.Table", "bigquery#Project.Set.Table"),
    ],
)
def test_spellings_of_one_dataset_get_one_name(given_name, expected):
    assert str(names.parse_dataset(given_name)) == expected


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        (("postgres", "127.0.0.1"), "postgres://localhost:5432"),
        (("postgres", "/var/run/postgresql", 6543), "postgres://localhost:6543"),
        (("postgres", "2001:db8::1"), "postgres://[2001:db8::1]:5432"),
        (("snowflake", "xy1"), "snowflake://xy1.us-west-1.aws"),
        (("snowflake", "xy1.east-us-2.azure.privatelink"), "snowflake://xy1.east-us-2.azure"),
        (("snowflake", "acme-prod.eu-west-1"), "snowflake://acme-prod"),
    ],
)
def test_server_is_named_from_connection_details(server, expected):
    assert namespace_of_target(dict(zip(("type", "host", "port"), server, strict=False)), ".") == expected


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("s3://key:canary@bucket/raw/a.csv?X-Amz-Signature=canary", "s3://bucket#raw/a.csv"),
        ("gcs://bucket", "gs://bucket#/"),
        ("postgres://db/shop/public/orders", "postgres://db:5432#shop.public.orders"),
        ("bigquery://project/set/table", "bigquery#project.set.table"),
        ("hdfs://node:8020/raw", "hdfs://node:8020#/raw"),
        ("file:///srv/../data/a.csv", "file#/data/a.csv"),
    ],
)
def test_location_is_split_into_namespace_and_name(location, expected):
    assert str(names.from_location(location)) == expected


def test_local_paths_are_absolute_and_followed_through_links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("real")
    assert names.from_location("link") == ("file", str(tmp_path / "real"))
    assert namespace_of_target({"type": "duckdb", "path": "link"}, ".") == f"duckdb://{tmp_path / 'real'}"


def test_name_without_a_namespace_shows_the_form():
    with pytest.raises(RunlinkError, match="NAMESPACE#NAME"):
        names.parse_dataset("shop.orders")


@given(
    st.sampled_from(sorted({it.scheme for it in WAREHOUSES if not it.is_file} - {"abfss", "wasbs"} | {"other"})),
    st.sampled_from(["", "me@", "me:canary@", "me:canary/1@", "me:c@canary@", "me@example.com:x/canary@"]),
    st.sampled_from(["DB", "127.0.0.1", "[::1]", "a.snowflakecomputing.com", "a,b"]),
    st.sampled_from(["", ":1", "/", ":1/Path/", "?token=canary", ";password=canary"]),
    st.text("aB./", max_size=5),
)
def test_name_has_no_credentials_and_naming_it_again_changes_nothing(scheme, login, host, rest, name):
    once = names.dataset(f"{scheme}://{login}{host}{rest}", name)
    assert "canary" not in once.namespace
    assert names.dataset(*once) == once
