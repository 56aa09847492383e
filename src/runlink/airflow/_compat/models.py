"""Airflow's database, which is not part of its public interface. A task never imports this."""

from airflow import settings as airflow_settings
from airflow.jobs.job import Job
from airflow.models import Connection, DagModel, DagRun, Log, TaskInstance, Variable
from airflow.models.asset import AssetEvent, association_table
from airflow.models.renderedtifields import RenderedTaskInstanceFields
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstancehistory import TaskInstanceHistory
from airflow.models.xcom import XComModel
from airflow.utils.net import get_hostname
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType, DagRunType

__all__ = [
    "AssetEvent",
    "Connection",
    "DagModel",
    "DagRun",
    "DagRunTriggeredByType",
    "DagRunType",
    "Job",
    "Log",
    "RenderedTaskInstanceFields",
    "SerializedDagModel",
    "TaskInstance",
    "TaskInstanceHistory",
    "Variable",
    "XComModel",
    "airflow_settings",
    "association_table",
    "create_session",
    "get_hostname",
]
