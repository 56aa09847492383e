"""All that Runlink knows of Cosmos. Its dbt is observed like any other, so this is little, and never imports it."""

from collections.abc import Callable, Mapping
from typing import Any

PACKAGE = "astronomer-cosmos"
OLDEST, NEWEST = (1, 10), (1, 15)
"""1.10 is the first release for Airflow 3."""

_LOCAL_OPERATOR = "AbstractDbtLocalBase"
"""The base of the local, virtualenv and watcher operators."""
_ASYNCHRONOUS = ("cosmos.operators._asynchronous", "cosmos.operators.airflow_async")


def runs_dbt_here(task: Any) -> bool:
    """Such a task also names its models' tables as its own, which would give each table two writers."""
    return any(kind.__name__ == _LOCAL_OPERATOR for kind in type(task).__mro__)


def only_pretends(task: Any) -> bool:
    """In asynchronous mode dbt reports success through an adapter that executes nothing."""
    return any(kind.__module__.startswith(_ASYNCHRONOUS) for kind in type(task).__mro__)


def extend_env(task: Any, additions: Callable[[Mapping[str, str]], Mapping[str, str]]) -> None:
    """`append_env=False` hides the task's variables from dbt. `env` is left alone, since Airflow's page shows it."""
    own = task.get_env

    def get_env(context: Any) -> dict[str, Any]:
        env = dict(own(context))
        return env | dict(additions(env))

    task.get_env = get_env


def is_understood(version: str) -> bool:
    release = tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
    return OLDEST <= release <= NEWEST
