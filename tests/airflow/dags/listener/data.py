"""Tasks that touch data, start other processes, or handle secrets."""

import json
import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, Asset, AssetAlias, BaseHook, BaseOperator, ObjectStoragePath, Variable, task

from runlink.airflow.macros import lineage_env, spark_properties

SCRATCH = Path(os.environ["AIRFLOW_HOME"])
TRACK = f"""{sys.executable} -c 'from runlink import track\nwith track("{{{{ task.task_id }}}}_child"): pass'"""


class Broken(BaseOperator):
    def execute(self, context):
        pass

    def get_openlineage_facets_on_complete(self, task_instance):
        raise RuntimeError("no lineage today")


class Slow(Broken):
    def get_openlineage_facets_on_complete(self, task_instance):
        time.sleep(600)


class WritesThenWaits(BaseOperator):
    def execute(self, context):
        warehouse().run("insert into audit select total from totals")
        self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=10)), method_name="resume")

    def resume(self, context, event=None):
        pass


class Legacy(BaseOperator):
    def execute(self, context):
        pass


class Submit(BaseOperator):
    template_fields = ("settings",)

    def __init__(self, *, settings, **options):
        super().__init__(**options)
        self.settings = settings

    def execute(self, context):
        (SCRATCH / "submitted.json").write_text(json.dumps(self.settings))


def warehouse():
    return BaseHook.get_connection("warehouse").get_hook()


with DAG("data"):
    SQLExecuteQueryOperator(
        task_id="sql",
        conn_id="warehouse",
        sql="insert into totals select sum(amount) from orders where email <> '{{ dag_run.conf.email }}'",
    )

    @task
    def hook():
        warehouse().run("insert into audit select amount from orders where email = 'canary-sql-literal'")

    @task
    def files():
        (SCRATCH / "in.txt").write_text("x")
        folder = ObjectStoragePath(f"file://{SCRATCH}")
        with (folder / "in.txt").open() as source, (folder / "out.txt").open("w") as copy:
            copy.write(source.read())

    @task(
        inlets=[Asset("postgres://127.0.0.1/shop/public/orders"), Asset("just-a-name")],
        outlets=[Asset("https://host.test/export?token=canary-asset-url"), AssetAlias("parts")],
    )
    def assets(outlet_events):
        outlet_events[AssetAlias("parts")].add(Asset("s3://lake/part-1"))

    @task
    def many_files():
        for number in range(101):
            with (ObjectStoragePath(f"file://{SCRATCH}") / f"part{number}").open("w") as part:
                part.write("x")

    hook(), files(), assets(), many_files()
    Broken(task_id="broken", outlets=[Asset("s3://lake/kept")])
    Slow(task_id="slow")
    WritesThenWaits(task_id="waits")
    Legacy(task_id="legacy")

with DAG("children", render_template_as_native_obj=True):
    BashOperator(task_id="inherits", bash_command=TRACK)
    BashOperator(task_id="own_env", bash_command=TRACK, env={"ONLY": "this"})
    BashOperator(
        task_id="dbt_ol",
        bash_command="dbt-ol run --profiles-dir .",
        cwd=str(Path(__file__).parent / "project"),
        env={
            "OPENLINEAGE_URL": "http://127.0.0.1:{{ conn.lineage.port }}",
            "OPENLINEAGE_API_KEY": "{{ conn.lineage.password }}",
        },
        append_env=True,
    )
    Submit(task_id="submits", settings=lineage_env() | spark_properties())

with DAG("secrets"):

    @task
    def raises(bulk, argument, dag_run):
        secrets = BaseHook.get_connection("warehouse").password, Variable.get("api_secret"), dag_run.conf["email"]
        raise ValueError(f"cannot use {secrets} with {argument} at https://me:canary-url@host.test/")

    @task
    def shell():
        subprocess.run(["sh", "-c", "exit 3", "canary-command"], check=True)

    @task
    def duplicate_row():
        warehouse().run("insert into orders select * from orders")

    raises("canary-bulk" * 500_000, "canary-argument"), shell(), duplicate_row()
