"""Runlink's operators. Each is imported when a DAG names it, so that parsing a DAG pays only for what it uses."""

from importlib import import_module
from typing import Any

import runlink.airflow._compat  # noqa: F401 - It says so if Airflow is missing or too old.

_MODULES = {
    "CheckpointLineageOperator": "checkpoint",
    "DbtLineageOperator": "dbt",
    "LineageAlertOperator": "alert",
    "QueryLogOperator": "querylog",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
