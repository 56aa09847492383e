"""Hands a task's run to what it starts elsewhere: a pod, a Spark job, a command over SSH.

In a template these are `{{ macros.runlink.parent_id() }}` and so on. `lineage_env` and `spark_properties` return
such templates, ready for an operator's argument.
"""

from collections.abc import Callable
from typing import Any

from airflow.sdk import get_current_context

from runlink.airflow.state.runs import TryKey, task_context
from runlink.core.context import RunContext
from runlink.core.settings import load_settings

_VALUES: dict[str, Callable[[Any], str]] = {
    # A DAG that renders native objects reads any text that Python can as a value. Python cannot read it after a space.
    "context": lambda ti: " " + _run(ti).to_env()["OPENLINEAGE_CONTEXT"],
    "parent_id": lambda ti: str(_run(ti).run),
    "root_parent_id": lambda ti: str(_run(ti).top),
    "job_namespace": lambda _: load_settings().namespace,
    "job_name": lambda ti: _run(ti).run.job,
    "run_id": lambda ti: _run(ti).run.run_id,
    "root_job_namespace": lambda ti: _run(ti).top.namespace,
    "root_job_name": lambda ti: _run(ti).top.job,
    "root_run_id": lambda ti: _run(ti).top.run_id,
}


def lineage_env() -> dict[str, str]:
    """For the `env_vars` of a pod, the `environment` of a container, or any other templated environment."""
    return {
        "OPENLINEAGE_CONTEXT": _template("context"),
        "OPENLINEAGE_PARENT_ID": _template("parent_id"),
        "OPENLINEAGE_ROOT_PARENT_ID": _template("root_parent_id"),
    }


def spark_properties() -> dict[str, str]:
    """For the `conf` of a Spark operator."""
    return {
        "spark.openlineage.parentJobNamespace": _template("job_namespace"),
        "spark.openlineage.parentJobName": _template("job_name"),
        "spark.openlineage.parentRunId": _template("run_id"),
        "spark.openlineage.rootParentJobNamespace": _template("root_job_namespace"),
        "spark.openlineage.rootParentJobName": _template("root_job_name"),
        "spark.openlineage.rootParentRunId": _template("root_run_id"),
    }


def _template(name: str) -> str:
    return f"{{{{ macros.runlink.{name}(task_instance) }}}}"


def _run(task_instance: Any) -> RunContext:
    task_instance = task_instance or get_current_context()["ti"]
    dag_run = task_instance.get_template_context()["dag_run"]
    return task_context(load_settings().namespace, dag_run, TryKey.of(task_instance))


def _macro(name: str, prefix: str = "") -> Callable[..., str]:
    def macro(task_instance: Any = None) -> str:
        return _VALUES[name](task_instance)

    macro.__name__ = macro.__qualname__ = prefix + name  # Airflow knows it by this.
    return macro


MACROS = [_macro(name) for name in _VALUES]
OFFICIAL_MACROS = [_macro(name, "lineage_") for name in _VALUES if name != "context"]
