"""Tasks for a worker that has a disk of its own, and loses it after each task."""

import os
import signal
import sys
from datetime import timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Asset, BaseOperator, get_parsing_context, task

from runlink import track

if get_parsing_context().task_id == "unwritable":
    os.environ["RUNLINK_HOME"] = f"{__file__}/home"


class RunsQueries(BaseOperator):
    """As Snowflake's and Databricks' operators do, it emits a run for its query whenever it is asked for lineage."""

    def execute(self, context):
        pass

    def get_openlineage_facets_on_complete(self, task_instance):
        from airflow.providers.openlineage.extractors import OperatorLineage
        from airflow.providers.openlineage.plugins.listener import get_openlineage_listener
        from airflow.providers.openlineage.utils.sql_hook_lineage import _create_ol_event_pair

        for event in _create_ol_event_pair(task_instance, "fleet.queries.query.1", is_successful=True):
            get_openlineage_listener().adapter.emit(event)
        return OperatorLineage()


with DAG("fleet"):

    @task(retries=1, retry_delay=timedelta(0), outlets=[Asset("s3://lake/orders")])
    def flaky(ti):
        with track(f"step_{ti.try_number}"):
            pass
        if ti.try_number == 1:
            raise ValueError("not yet")

    @task
    def mapped(x):
        pass

    @task
    def killed():
        os.kill(os.getpid(), signal.SIGKILL)

    @task
    def unwritable():
        with track("homeless"):
            pass

    unwritable(), flaky(), mapped.expand(x=[1, 2])
    killed() >> EmptyOperator(task_id="after_failure")
    BashOperator(
        task_id="spawns", bash_command=f"""{sys.executable} -c 'from runlink import track\nwith track("child"): pass'"""
    )
    RunsQueries(task_id="queries")
    TriggerDagRunOperator(task_id="triggers", trigger_dag_id="triggered")

with DAG("triggered"):
    EmptyOperator(task_id="work")

with DAG("marked"):
    BashOperator(task_id="work", bash_command="sleep 600", outlets=[Asset("s3://lake/marked")])
