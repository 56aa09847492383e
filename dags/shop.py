"""Loads a small shop into DuckDB, builds its dbt project, and checks the revenue with Great Expectations.

SHOP_PROJECT names the dbt project (dev/shop in the checkout), and SHOP_DB the database file. No check sets a bound on
the revenue: Runlink measures each build, and notices by itself when a number moves.
"""

import os
from pathlib import Path

from airflow.sdk import DAG, task

from runlink import track
from runlink.airflow.operators import CheckpointLineageOperator, DbtLineageOperator

PROJECT = Path(os.environ.get("SHOP_PROJECT") or Path(__file__).parent.parent / "dev" / "shop")
DATABASE = Path(os.environ.get("SHOP_DB", "~/shop.duckdb")).expanduser().resolve()
WAREHOUSE = f"duckdb://{DATABASE}"


@task
def load():
    import duckdb

    with track("shop.load.raw_tables") as run, duckdb.connect(DATABASE) as database:
        database.execute((PROJECT / "load.sql").read_text())
        for table in ("customers", "orders", "payments"):
            rows = len(database.table(f"raw.{table}"))
            run.add_output(f"{WAREHOUSE}#{DATABASE.stem}.raw.{table}", rows=rows)


def read_revenue():
    import duckdb

    with duckdb.connect(DATABASE, read_only=True) as database:
        return database.table("analytics.daily_revenue").df()


def revenue_checkpoint(context):
    import great_expectations as gx

    asset = context.data_sources.add_pandas("shop").add_dataframe_asset("daily_revenue")
    expectations = [
        gx.expectations.ExpectColumnValuesToBeUnique(column="day"),
        gx.expectations.ExpectColumnValuesToNotBeNull(column="revenue"),
    ]
    validation = gx.ValidationDefinition(
        name="revenue",
        data=asset.add_batch_definition_whole_dataframe("all"),
        suite=context.suites.add(gx.ExpectationSuite("revenue", expectations)),
    )
    return gx.Checkpoint(name="revenue", validation_definitions=[context.validation_definitions.add(validation)])


with DAG("shop", max_active_runs=1, default_args={"owner": "data-platform"}):
    build = DbtLineageOperator(
        task_id="build", project_dir=PROJECT, profiles_dir=PROJECT, env={"SHOP_DB": str(DATABASE)}
    )
    validate = CheckpointLineageOperator(
        task_id="validate",
        checkpoint=revenue_checkpoint,
        dataframe=read_revenue,
        datasets={"daily_revenue": f"{WAREHOUSE}#{DATABASE.stem}.analytics.daily_revenue"},
    )
    load() >> build >> validate
