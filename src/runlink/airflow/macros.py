"""Hands a task's run to what it starts elsewhere: a pod, a Spark job, a command over SSH.

In a template these are `{{ macros.runlink.parent_id() }}` and so on. `lineage_env` and `spark_properties` return
such templates, ready for an operator's argument.
"""

from typing import Any

from airflow.sdk import get_current_context

from runlink.airflow.state.runs import TryKey, task_context
from runlink.core.context import RunContext
from runlink.core.settings import load_settings


def context(task_instance: Any = None) -> str:
    """The value for OPENLINEAGE_CONTEXT."""
    # A DAG that renders native objects reads any text that Python can as a value. Python cannot read it after a space.
    return " " + _run(task_instance).to_env()["OPENLINEAGE_CONTEXT"]


def parent_id(task_instance: Any = None) -> str:
    """This try, as NAMESPACE/JOB/RUN_ID."""
    return str(_run(task_instance).run)


def root_parent_id(task_instance: Any = None) -> str:
    return str(_run(task_instance).top)


def job_namespace(task_instance: Any = None) -> str:
    return load_settings().namespace


def job_name(task_instance: Any = None) -> str:
    return _run(task_instance).run.job


def run_id(task_instance: Any = None) -> str:
    return _run(task_instance).run.run_id


def root_job_namespace(task_instance: Any = None) -> str:
    return _run(task_instance).top.namespace


def root_job_name(task_instance: Any = None) -> str:
    return _run(task_instance).top.job


def root_run_id(task_instance: Any = None) -> str:
    return _run(task_instance).top.run_id


_VARIABLES = {
    "OPENLINEAGE_CONTEXT": context,
    "OPENLINEAGE_PARENT_ID": parent_id,
    "OPENLINEAGE_ROOT_PARENT_ID": root_parent_id,
}
_SPARK_PROPERTIES = {
    "spark.openlineage.parentJobNamespace": job_namespace,
    "spark.openlineage.parentJobName": job_name,
    "spark.openlineage.parentRunId": run_id,
    "spark.openlineage.rootParentJobNamespace": root_job_namespace,
    "spark.openlineage.rootParentJobName": root_job_name,
    "spark.openlineage.rootParentRunId": root_run_id,
}
MACROS = [*_VARIABLES.values(), *_SPARK_PROPERTIES.values()]
OFFICIAL_MACROS = {f"lineage_{macro.__name__}": macro for macro in MACROS if macro is not context}


def lineage_env() -> dict[str, str]:
    """For the `env_vars` of a pod, the `environment` of a container, or any other templated environment."""
    return _templates(_VARIABLES)


def spark_properties() -> dict[str, str]:
    """For the `conf` of a Spark operator."""
    return _templates(_SPARK_PROPERTIES)


def _templates(macros: dict[str, Any]) -> dict[str, str]:
    return {name: f"{{{{ macros.runlink.{macro.__name__}(task_instance) }}}}" for name, macro in macros.items()}


def _run(task_instance: Any) -> RunContext:
    task_instance = task_instance or get_current_context()["ti"]
    dag_run = task_instance.get_template_context()["dag_run"]
    return task_context(load_settings().namespace, dag_run, TryKey.of(task_instance))
