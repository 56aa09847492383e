"""Tasks that share one process, as under `airflow dags test`."""

import os

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, ObjectStoragePath, task

from runlink import track

with DAG("alone"):

    @task
    def writes():
        with ObjectStoragePath(f"file://{os.environ['AIRFLOW_HOME']}/out.txt").open("w") as file:
            file.write("x")

    @task
    def fails():
        with track("step"):
            pass
        raise ValueError("no")

    writes() >> fails() >> EmptyOperator(task_id="never")

with DAG("fine"):

    @task
    def work(official, ours):
        assert official == ours

    work(
        "{{ macros.OpenLineageProviderPlugin.lineage_job_namespace() }}"
        " {{ macros.OpenLineageProviderPlugin.lineage_parent_id(ti) }}",
        "default {{ macros.runlink.parent_id(ti) }}",
    )
