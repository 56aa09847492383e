"""Airflow's database, which is not part of its public interface. A task never imports this."""
# ruff: noqa: F401 - It imports for others.

from importlib import import_module
from typing import Any

from airflow import settings as airflow_settings
from airflow.jobs.job import Job
from airflow.models import Connection, DagModel, DagRun, Log, TaskInstance, Variable
from airflow.models.asset import AssetEvent, association_table
from airflow.models.renderedtifields import RenderedTaskInstanceFields
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.xcom import XComModel
from airflow.utils.net import get_hostname
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType, DagRunType

HAS_ROW_FOR_EACH_TRY = hasattr(TaskInstance, "working_set")
"""From Airflow 3.4 on. Before, a task's row was used again, and its earlier tries were copied to another table."""
EarlierTry: Any = (
    TaskInstance if HAS_ROW_FOR_EACH_TRY else import_module("airflow.models.taskinstancehistory").TaskInstanceHistory
)


def only_earlier(query: Any) -> Any:
    """Narrows a query of `EarlierTry` to the tries that were followed by another."""
    if not HAS_ROW_FOR_EACH_TRY:
        return query
    return query.where(EarlierTry.working_set.is_(None)).execution_options(include_all_attempts=True)
