"""Runs that someone, or something, interrupts."""

from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

FIRST_TRY_HANGS = "{{ 'sleep 600' if ti.try_number == 1 else 'true' }}"

for name in ("task_marked", "dag_marked", "cleared_running", "deleted", "scheduler_killed"):
    with DAG(name):
        work = BashOperator(task_id="work", bash_command=FIRST_TRY_HANGS, outlets=[Asset(f"s3://marked/{name}")])
        work >> EmptyOperator(task_id="next")

with DAG("cleared_after_failure"):
    work = BashOperator(task_id="work", bash_command="exit {{ 1 if ti.try_number < 3 else 0 }}")
    work >> EmptyOperator(task_id="next")

with DAG("timed_out", dagrun_timeout=timedelta(seconds=6)):
    BashOperator(task_id="work", bash_command="sleep 600") >> EmptyOperator(task_id="next")
