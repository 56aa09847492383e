import os
from datetime import timedelta

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, Asset, task

from runlink.airflow.operators import DbtLineageOperator

TABLES = os.environ["TEST_TABLES"]
WAREHOUSE = {"project_dir": os.environ["TEST_PROJECT"], "conn_id": "warehouse"}

with DAG("build", params={"model": "totals"}):
    load = SQLExecuteQueryOperator(
        task_id="load", conn_id="warehouse", sql="insert into public.raw_orders select 1 as id, 10 as amount"
    )
    load >> DbtLineageOperator(task_id="dbt", select="+{{ params.model }}", threads=2, **WAREHOUSE)

with DAG("resume"):
    DbtLineageOperator.partial(
        task_id="dbt",
        vars={"divisor": "{{ ti.try_number - 1 }}"},
        resume_on_retry=True,
        retries=1,
        retry_delay=timedelta(0),
        defer=False,
        deps=False,
        **WAREHOUSE,
    ).expand(select=["+ratio"])

with DAG("consumer", schedule=[Asset(f"{TABLES}/totals"), Asset(name="all orders", uri=f"{TABLES}/orders")]):
    task(lambda: None, task_id="react")()

with DAG("slow"):
    DbtLineageOperator(task_id="dbt", select="+sleepy", profile_args={"schema": "killed"}, **WAREHOUSE)
