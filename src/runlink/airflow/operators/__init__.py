"""Runlink's operators. Each imports what it runs only as it executes, so that parsing a DAG stays quick."""

import runlink.airflow._compat  # noqa: F401 - It says so if Airflow is missing or too old.
from runlink.airflow.operators.alert import LineageAlertOperator
from runlink.airflow.operators.checkpoint import CheckpointLineageOperator
from runlink.airflow.operators.dbt import DbtLineageOperator
from runlink.airflow.operators.querylog import QueryLogOperator

__all__ = ["CheckpointLineageOperator", "DbtLineageOperator", "LineageAlertOperator", "QueryLogOperator"]
