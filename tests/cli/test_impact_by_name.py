"""A model, built by dbt, that names a column in a CTE and takes nothing from it."""

from tests.support.cli import runlink, runlink_json
from tests.support.dbt import write_files

FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}",
    "profiles.yml": "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}",
    "models/orders.sql": "select 1 as id, 2 as discount, 3 as spare",
    "models/ids.sql": "with o as (select id, discount from {{ ref('orders') }}) select id from o",
    "models/report.sql": "select id from {{ ref('ids') }}",
    "models/other.sql": "with o as (select * from {{ ref('orders') }}) select id from o",
    "models/models.yml": "models: [{name: orders, columns: [{name: discount, config: {meta: {pii: true}}}]}]",
}


def test_impact_lists_a_model_that_only_names_the_column_and_claims_no_flow(tmp_path, home):
    runlink("dbt", "run", "--", "run", cwd=write_files(tmp_path / "shop", FILES))
    reached = runlink_json("impact", "orders", "--column", "discount", "--pii")["datasets"]
    assert [(node["name"], node["only_named"], node["pii"]["columns"]) for node in reached] == [
        ("shop.main.ids", True, []),
        ("shop.main.report", False, []),
    ]
    assert "its SQL names the column without using it" in runlink("impact", "orders", "--column", "discount").stdout
    assert runlink_json("impact", "orders", "--column", "spare")["datasets"] == []
    assert [node["columns"] for node in runlink_json("upstream", "ids", "--column", "id")["datasets"]] == [["id"]]
