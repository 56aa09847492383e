"""What Runlink changes in Airflow and the official OpenLineage provider. What has moved is left alone."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from typing import Any

from runlink.airflow._compat.private_names import find

_OFFICIAL = "airflow.providers.openlineage.plugins"


def allow_end_from_trigger(listener: object) -> None:
    """Airflow refuses to import a DAG that uses `end_from_trigger` once any listener is installed.

    Its reason is that no hook fires for such a task. Runlink closes those from Airflow's records, so it must not count.
    """

    def has_other_listeners(self: Any) -> Any:
        try:
            return any(each is not listener for each in self.pm.get_plugins())
        except (AttributeError, TypeError):
            return airflows(self)

    with suppress(ImportError, AttributeError):
        manager = import_module("airflow.listeners.listener").ListenerManager
        airflows = manager.has_listeners.fget
        manager.has_listeners = property(has_other_listeners)


def skip_secrets_backends(prefixes: tuple[str, ...]) -> None:
    """Airflow's API server asks every backend about a Variable that it reads or writes, with no setting to stop it.

    Each look-up costs money and counts against a limit.
    """
    module = sys.modules.get("airflow.models.variable")  # The API server has loaded it, and a task need not.
    if module is None:
        return

    def replace(key: str, for_runlink: Callable[..., Any]) -> None:
        def choose(key: str, *arguments: Any, **options: Any) -> Any:
            return (for_runlink if str(key).startswith(prefixes) else airflows)(key, *arguments, **options)

        if airflows := find(key):
            setattr(module.Variable, airflows.__name__, staticmethod(wraps(airflows)(choose)))

    replace("variable_write", lambda *_, **__: None)
    with suppress(ImportError):
        from airflow.secrets.metastore import MetastoreBackend

        replace("variable_read", MetastoreBackend().get_variable)


def keep_official_macros(macros: list[Callable[..., str]]) -> None:
    """With no transport, that provider withdraws its macros, which would fail each task whose template uses one."""
    with suppress(Exception):  # Its import reads its settings, and Airflow reports a fault in those itself.
        plugin = import_module(f"{_OFFICIAL}.openlineage").OpenLineageProviderPlugin
        plugin.macros = plugin.macros or macros


@cache
def mute_official_in_thread(name: str) -> None:
    """Asked for their lineage, some operators also emit a run for each query, through the official provider.

    When it is on, it asks them too, and the runs would be doubled. When it is off, they would be printed in the log.
    """

    def emit_unless_asked_by_runlink(*arguments: Any, **options: Any) -> Any:
        return None if threading.current_thread().name == name else emit(*arguments, **options)

    with suppress(ImportError, AttributeError):
        adapter = import_module(f"{_OFFICIAL}.adapter").OpenLineageAdapter
        emit = adapter.emit
        adapter.emit = wraps(emit)(emit_unless_asked_by_runlink)
