"""What moved between Airflow 3.1 and later versions, and where Runlink reaches past the public interface."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from runlink.airflow._compat.private_names import find, missing, require
from runlink.core.redaction import MASK

conf: Any = import_module(
    "airflow.sdk.configuration" if find_spec("airflow.sdk.configuration") else "airflow.configuration"
).conf
hook_lineage: Any = find("hook_lineage")
_redact = find("redact")


def mask(text: str) -> str:
    """Hide every secret that this process has fetched from Airflow so far, or all of the text if that is unknown."""
    return str(_redact(text)) if _redact else MASK


def base_url() -> str:
    return str(conf.get("api", "base_url", fallback=None) or "http://localhost:8080").rstrip("/")


def server_context(task_instance: Any) -> Any:
    """What the API server told a running task: its `dag_run`, and whether it is resuming."""
    if (context := getattr(task_instance, "_ti_context_from_server", None)) is None:
        raise missing("server_context")
    return context


def is_database_row(task_instance: Any) -> bool:
    """A hook gets a row in the scheduler and the API server, and another class in the task's own process."""
    return not hasattr(task_instance, "_ti_context_from_server") and hasattr(task_instance, "dag_run")


def hook_lineage_readers() -> list[Any]:
    return [hook_lineage.HookLineageReader] if hasattr(hook_lineage, "HookLineageReader") else []


def collected_hook_lineage() -> Any:
    """What hooks have reported in this process, if any did. Making a collector imports every provider."""
    getter: Any = getattr(hook_lineage, "get_hook_lineage_collector", None)
    if hasattr(getter, "cache_info"):
        return getter().collected_assets if getter.cache_info().currsize else None
    return getter().collected_assets if getattr(hook_lineage, "_hook_lineage_collector", None) else None


def forget_hook_lineage() -> None:
    getter: Any = getattr(hook_lineage, "get_hook_lineage_collector", None)
    if hasattr(getter, "cache_clear"):
        getter.cache_clear()
    elif hook_lineage:
        hook_lineage._hook_lineage_collector = None


def start_stats() -> Any:
    """Airflow's metrics client, ready for use in a process that Airflow did not set up."""
    if not find_spec("airflow.sdk.observability"):
        return require("stats")
    module = import_module("airflow.sdk.observability.stats")
    if hasattr(module, "initialize"):
        module.initialize(factory=require("stats")(), export_legacy_names=False)
        return module
    module.Stats.initialize(factory=require("stats")(module.Stats))
    return module.Stats
