"""Tasks for a worker that has a disk of its own, and loses it after each task."""

import os
import shutil
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import ExternalPythonOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Asset, BaseOperator, Variable, get_parsing_context, task

from runlink import track
from runlink.airflow.operators import LineageAlertOperator
from runlink.airflow.task.relay import relay_emitted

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

with DAG("midway"):

    @task
    def evicted():
        home = Path(os.environ["RUNLINK_HOME"])
        with track("outer"):
            with track("finished_first"):
                pass
            with track("inner"):
                while any(home.glob("outbox/new/*.jsonl")):
                    relay_emitted()
                    time.sleep(0.1)
                shutil.rmtree(home)
                os.kill(os.getpid(), signal.SIGKILL)

    def ask_while_emitting():
        import os
        import time

        from airflow.sdk import Variable

        from runlink import track

        until = time.monotonic() + 1
        while time.monotonic() < until:
            with track("asking"):
                assert Variable.get("answer") == "42", os.getpid()

    @task(execution_timeout=timedelta(minutes=1))
    def asks():
        """The task and its fork use Airflow's socket as they would without Runlink."""
        from airflow.sdk.execution_time import task_runner

        assert task_runner.SUPERVISOR_COMMS.socket.fileno() == 0
        assert not [thread for thread in threading.enumerate() if thread.name.startswith("runlink")]
        ask_while_emitting()
        if not (fork := os.fork()):
            try:
                os._exit(any(Variable.get("answer") != "42" for _ in range(20)))
            finally:
                os._exit(1)
        assert os.waitpid(fork, 0)[1] == 0
        ask_while_emitting()

    evicted(), asks(), LineageAlertOperator(task_id="alerts")
    ExternalPythonOperator(
        task_id="asks_from_another_python", python=sys.executable, python_callable=ask_while_emitting
    )

with DAG("uncollected"):
    BashOperator(task_id="work", bash_command="true")

with DAG("triggered"):
    EmptyOperator(task_id="work")

with DAG("marked"):
    BashOperator(task_id="work", bash_command="sleep 600", outlets=[Asset("s3://lake/marked")])
