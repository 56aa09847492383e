import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.warehouses.parts import Scratch, scratch_name, whole_of

LAKE, SHOP = "s3://lake", "postgres://db:5432"
UUID = "3f2b8c1e-9d4a-4e6b-8a7c-1b2c3d4e5f60"


@pytest.mark.parametrize(
    ("namespace", "name", "whole"),
    [
        (LAKE, "tables/pets/day=2027-01-01", "tables/pets"),
        (LAKE, f"tables/pets/year=2027/month=1/country=fr/part-00000-{UUID}.c000.snappy.parquet", "tables/pets"),
        (LAKE, "tables/pets/day=2027-01-01/data_0.parquet", "tables/pets"),
        (LAKE, f"tables/pets/day=2027-01-01/{UUID.replace('-', '')}-0.parquet", "tables/pets"),
        (LAKE, "tables/pets/day=2027-01-01/pets.csv", "tables/pets"),
        (LAKE, "tables/pets/_delta_log/00000000000000000010.json", "tables/pets"),
        (LAKE, "tables/pets/_SUCCESS", "tables/pets"),
        (LAKE, "tables/pets/part.3.parquet", "tables/pets"),
        (LAKE, "tables/pets/0001_part_00.gz", "tables/pets"),
        (LAKE, "tables/pets/*.parquet", "tables/pets"),
        (LAKE, "exports/pets/2027/01/31/09/0.json.gz", "exports/pets"),
        (LAKE, "exports/pets/2027-01-31.csv", "exports/pets"),
        (LAKE, "exports/pets/pets_20270131.csv", "exports/pets"),
        (LAKE, "exports/pets_2027-01-31T09:00:00+00:00.csv", "exports/pets_*.csv"),
        (LAKE, "exports/pets-000000000012.csv", "exports/pets-*.csv"),
        (LAKE, "raw/2027-01-31/owners.csv", "raw/*/owners.csv"),
        (LAKE, "raw/dt=2027-01-31/owners.csv", "raw/dt=*/owners.csv"),
        (LAKE, f"runs/{UUID}/model.pkl", "runs/*/model.pkl"),
        (LAKE, "lake/table=pets/day=20270131", "lake/table=pets"),
        (LAKE, "staging/2027-01-31.csv", "staging"),
        ("file", "/data/pets/2027-01-31.csv", "/data/pets"),
        ("bigquery", "web.raw.hits$20270101", "web.raw.hits"),
        ("bigquery", "web.raw.hits_20270101", "web.raw.hits_*"),
        ("bigquery", "web.raw.hits_2027*", "web.raw.hits_*"),
        (SHOP, "shop.marts.orders__dbt_tmp_20270101", "shop.marts.orders"),
        (SHOP, "shop.marts.orders__dbt_tmp101530123456", "shop.marts.orders"),
        ("snowflake://a-b", "SHOP.MARTS.ORDERS__DBT_BACKUP", "SHOP.MARTS.ORDERS"),
        (SHOP, "shop.public.stg_orders_20270101", "shop.public.stg_orders_*"),
        (SHOP, "shop.staging.orders_2027_01_01", "shop.staging.orders_*"),
    ],
)
def test_part_belongs_to_its_dataset(namespace, name, whole):
    assert (whole_of(namespace, name), whole_of(namespace, whole)) == (whole, whole)


@pytest.mark.parametrize(
    ("namespace", "name"),
    [
        (SHOP, "shop.public.tmp_8f3a9c2d"),
        (SHOP, "shop.public.tmp_orders_x7k2p9"),
        (SHOP, "shop.public.tmp_48213377"),
        (SHOP, f"shop.staging.orders_{UUID.replace('-', '_')}"),
        (SHOP, "shop.public.orders_8f3a9c2d_tmp"),
        ("snowflake://a-b", "SHOP.PUBLIC.SNOWPARK_TEMP_TABLE_8QKZ1W0ABC"),
        ("bigquery", f"web._{'a1' * 20}.anon{'b2' * 32}"),
        (LAKE, f"tmp/{UUID}.csv"),
        (LAKE, f"tmp/{UUID}/part-00000.parquet"),
        ("file", "/tmp/tmpk3x9_a1b.csv"),
    ],
)
def test_random_name_beside_a_word_for_temporary_is_scratch(namespace, name):
    assert whole_of(namespace, name) is Scratch.TABLE


@pytest.mark.parametrize(
    ("namespace", "name"),
    [
        ("bigquery", "shop.marts.sales_2025"),
        ("bigquery", "shop.marts.sales_202501"),
        ("bigquery", "shop.marts.account_12345678"),
        (SHOP, "shop.marts.balances_20251231"),
        (SHOP, "shop.marts.tenant_8f3a9c2d"),
        (SHOP, "shop.staging.stg_ga4__events_v2"),
        (SHOP, "shop.staging.stg_s3logs"),
        (SHOP, "shop.public.temp_sensor01"),
        (SHOP, "shop.public.tmp_orders"),
        (SHOP, "shop.public.tmp_ga4events"),
        (SHOP, "shop.public.pay$roll"),
        (LAKE, "reports/2025.csv"),
        (LAKE, "reports/sales_2025/data.csv"),
        (LAKE, "env=prod/pets"),
        (LAKE, "tpch/part.csv"),
        ("file", "/tmp/tmpk3x9_a1b/orders.csv"),
        ("kafka://k:9092", "clicks.2027-01-01"),
    ],
)
def test_name_that_only_looks_like_a_part_stays_a_dataset(namespace, name):
    assert whole_of(namespace, name) == name


def test_scratch_folder_and_its_files_are_one_step():
    assert scratch_name(LAKE, f"tmp/{UUID}/day=1/part-00000.parquet") == f"tmp/{UUID}"
    assert scratch_name(LAKE, f"tmp/{UUID}.csv") == f"tmp/{UUID}.csv"


PIECES = ["/", ".", "_", "*", "$", "=", "a", "tmp", "data", "2027-01-01", "20270101", "8f3a9c2d", "__dbt_tmp", "part-0"]


@given(st.sampled_from([LAKE, SHOP, "bigquery", "file"]), st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
def test_no_name_is_lost_or_grows(namespace, name):
    whole = whole_of(namespace, name)
    assert whole is Scratch.TABLE or 0 < len(whole) <= len(name)
