"""Every way that a try can end without anyone's help."""

import os
import signal
import time
from datetime import timedelta

from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, Asset, BaseOperator, task

from runlink import track

RETRY = {"retries": 1, "retry_delay": timedelta(0)}
# Airflow fails a task that is queued again before its executor has reported the last process.
PAUSE = timedelta(seconds=10)
REPORT = Asset("s3://reports/daily.csv")


class Wait(BaseOperator):
    def __init__(self, *, end_from_trigger=False, **options):
        super().__init__(**options)
        self.end_from_trigger = end_from_trigger

    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(PAUSE, end_from_trigger=self.end_from_trigger), method_name="resume")

    def resume(self, context, event=None):
        pass


with DAG("endings", default_args={"owner": "data-eng"}):

    @task(**RETRY, outlets=[REPORT])
    def flaky(ti):
        if ti.try_number == 1:
            raise ValueError("not yet")

    @task
    def mapped(x):
        return 1 / (x - 2)

    @task(outlets=[Asset("s3://reports/skipped.csv")])
    def skips_itself():
        raise AirflowSkipException

    @task
    def killed():
        with track("killed_inside"):
            with track("finished_first"):
                pass
            os.kill(os.getpid(), signal.SIGKILL)

    @task(execution_timeout=timedelta(seconds=0.2))
    def too_slow():
        time.sleep(60)

    @task.sensor(mode="reschedule", poke_interval=PAUSE)
    def pokes(task_reschedule_count):
        return task_reschedule_count == 1

    @task.branch
    def branch():
        return "taken"

    flaky(), mapped.expand(x=[1, 2, 3]), too_slow(), pokes()
    BashOperator(task_id="exits_1", bash_command="exit 1", **RETRY)
    BashOperator(task_id="bad_template", bash_command="{{ nothing.here }}")
    skips_itself() >> EmptyOperator(task_id="after_skip")
    killed() >> EmptyOperator(task_id="after_failure", owner="finance")
    branch() >> [EmptyOperator(task_id="taken"), EmptyOperator(task_id="not_taken")]
    Wait(task_id="defers")
    Wait(task_id="ends_from_trigger", end_from_trigger=True, outlets=[Asset("s3://reports/waited.csv")])

with DAG("on_asset", schedule=[REPORT]):
    EmptyOperator(task_id="read")

with DAG("triggers"):
    for name in ("triggered", "also_triggered"):
        TriggerDagRunOperator(task_id=name, trigger_dag_id=name, trigger_run_id="same")

for name in ("triggered", "also_triggered", "called"):
    with DAG(name):
        EmptyOperator(task_id="work")
