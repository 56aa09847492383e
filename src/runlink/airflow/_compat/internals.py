"""What moved between Airflow 3.1 and later versions, and where Runlink reaches past the public interface."""

from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from airflow.sdk._shared import secrets_masker


def _either(new: str, old: str) -> Any:
    return import_module(new if find_spec(new) else old)


conf: Any = _either("airflow.sdk.configuration", "airflow.configuration").conf
hook_lineage: Any = _either("airflow.sdk.lineage", "airflow.lineage.hook")


def mask(text: str) -> str:
    """Hide every secret that this process has fetched from Airflow so far."""
    return str(secrets_masker.redact(text))


def base_url() -> str:
    return str(conf.get("api", "base_url", fallback=None) or "http://localhost:8080").rstrip("/")


def supervisor_comms() -> Any:
    return import_module("airflow.sdk.execution_time.task_runner").SUPERVISOR_COMMS


def ask_supervisor(message: Any) -> Any:
    """Send a request from a task to Airflow."""
    return supervisor_comms().send(message)


def collected_hook_lineage() -> Any:
    """What hooks have reported in this process, if any did. Making a collector imports every provider."""
    getter = hook_lineage.get_hook_lineage_collector
    exists = getter.cache_info().currsize if hasattr(getter, "cache_info") else hook_lineage._hook_lineage_collector
    return getter().collected_assets if exists else None


def forget_hook_lineage() -> None:
    getter = hook_lineage.get_hook_lineage_collector
    if hasattr(getter, "cache_clear"):
        getter.cache_clear()
    else:
        hook_lineage._hook_lineage_collector = None


def start_stats() -> Any:
    """Airflow's metrics client, ready for use in a process that Airflow did not set up."""
    if not find_spec("airflow.sdk.observability"):
        return import_module("airflow.stats").Stats
    module = import_module("airflow.sdk.observability.stats")
    factories = import_module("airflow.sdk.observability.metrics.stats_utils")
    if hasattr(module, "initialize"):
        module.initialize(factory=factories.get_stats_factory(), export_legacy_names=False)
        return module
    module.Stats.initialize(factory=factories.get_stats_factory(module.Stats))
    return module.Stats


def allow_end_from_trigger(listener: object) -> None:
    """Airflow refuses to import a DAG that uses `end_from_trigger` once any listener is installed.

    Its reason is that no hook fires for such a task. Runlink closes those from Airflow's records, so it must not count.
    If Airflow's internals have changed, its own answer stands.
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
