"""A SQL operator, dbt and GX on one PostgreSQL table, with no dataset named by hand."""

import os
import sys

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, task

from runlink.airflow.operators import CheckpointLineageOperator, DbtLineageOperator


@task.external_python(python=sys.executable, expect_airflow=False)
def in_child(project_dir):
    import great_expectations as gx

    import runlink.gx  # noqa: F401

    gx.get_context(mode="file", project_root_dir=project_dir).checkpoints.get("with_action").run()


with DAG("meet"):
    build = DbtLineageOperator(
        task_id="build", project_dir=os.environ["MEET_PROJECT"], conn_id="warehouse", profile_args={"schema": "public"}
    )
    build >> [
        SQLExecuteQueryOperator(
            task_id="publish", conn_id="warehouse", sql="insert into report select id from revenue"
        ),
        CheckpointLineageOperator(task_id="check", checkpoint="plain", project_dir="../quality"),
        CheckpointLineageOperator(
            task_id="attach", checkpoint="plain", project_dir="../quality", attach_to=build.output, fail_on="never"
        ),
        in_child(os.environ["MEET_QUALITY"]),
    ]
