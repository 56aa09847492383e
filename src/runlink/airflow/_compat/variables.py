"""Keeps Runlink's Variables away from secrets backends, where each look-up costs money and counts against a limit."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from runlink.airflow._compat.private_names import find


def skip_secrets_backends(prefixes: tuple[str, ...]) -> None:
    """Airflow's API server asks every backend about a key before it reads or writes it, with no setting to stop it."""
    module = sys.modules.get("airflow.models.variable")  # The API server has loaded it, and a task need not.
    if module is None:
        return

    def replace(key: str, for_runlink: Callable[..., Any]) -> None:
        def choose(key: str, *arguments: Any, **options: Any) -> Any:
            return (for_runlink if str(key).startswith(prefixes) else airflows)(key, *arguments, **options)

        if airflows := find(key):
            setattr(module.Variable, airflows.__name__, staticmethod(wraps(airflows)(choose)))

    replace("variable_write", lambda *_, **__: None)
    replace("variable_read", _from_database)


def _from_database(key: str, *arguments: Any, **options: Any) -> Any:
    from airflow.secrets.metastore import MetastoreBackend

    return MetastoreBackend().get_variable(key, *arguments, **options)
