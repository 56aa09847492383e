"""Where Runlink reaches into the official OpenLineage provider. If that is absent or has changed, nothing is done."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any

_PLUGINS = "airflow.providers.openlineage.plugins"


def keep_macros(macros: Mapping[str, Callable[..., str]]) -> None:
    """With no transport, that provider withdraws its macros, which would fail each task whose template uses one."""
    with suppress(Exception):  # Its import reads its settings, and Airflow reports a fault in those itself.
        plugin = import_module(f"{_PLUGINS}.openlineage").OpenLineageProviderPlugin
        plugin.macros = plugin.macros or [_named(name, macro) for name, macro in macros.items()]


def mute_in_thread(name: str) -> None:
    """Asked for their lineage, some operators also emit a run for each query, through the official provider.

    When it is on, it asks them too, and the runs would be doubled. When it is off, they would be printed in the log.
    """
    try:
        adapter = import_module(f"{_PLUGINS}.adapter").OpenLineageAdapter
        emit = adapter.emit
    except (ImportError, AttributeError):
        return
    if hasattr(emit, "muted_for_runlink"):
        return

    @wraps(emit)
    def emit_unless_asked_by_runlink(*arguments: Any, **options: Any) -> Any:
        return None if threading.current_thread().name == name else emit(*arguments, **options)

    emit_unless_asked_by_runlink.muted_for_runlink = True  # type: ignore[attr-defined]
    adapter.emit = emit_unless_asked_by_runlink


def _named(name: str, macro: Callable[..., str]) -> Callable[..., str]:
    def renamed(*arguments: Any, **options: Any) -> str:
        return macro(*arguments, **options)

    renamed.__name__ = name
    return renamed
