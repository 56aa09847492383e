"""The private names of Airflow that Runlink uses, and what is lost without each.

Run as a module, it prints the losses as JSON for `runlink doctor`.
"""

import json
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from runlink.core.errors import RunlinkError

_RUNNER = "airflow.sdk.execution_time.task_runner"
_COMMS = "airflow.sdk.execution_time.comms"
_NO_RELAY = "Events stay on workers that do not share the scheduler's disk."
_NO_ASSETS = "Assets are not looked up: one given by name is recorded under it, and dbt's events may start no DAG."
_NO_HOOKS = "The files and SQL that hooks report are not recorded."
_QUERIES_BACKENDS = "Each batch of events from a worker queries every secrets backend."


class PrivateName:
    def __init__(self, loss: str, *paths: str) -> None:
        """Paths are MODULE:NAME, newest Airflow first. A module keeps its colon, or its import's error is hidden."""
        self.loss, self.paths = loss, paths


NAMES = {
    "redact": PrivateName(
        "Errors, dbt's log and operators' SQL are replaced by ***, since Airflow's secrets cannot be found in them.",
        "airflow.sdk._shared.secrets_masker:redact",
    ),
    "server_context": PrivateName(
        "Tasks are recorded only from Airflow's database, without datasets or the runs under them.",
        f"{_RUNNER}:RuntimeTaskInstance._ti_context_from_server",
    ),
    "supervisor": PrivateName(_NO_RELAY, f"{_RUNNER}:SUPERVISOR_COMMS"),
    "GetVariable": PrivateName(_NO_RELAY, f"{_COMMS}:GetVariable"),
    "PutVariable": PrivateName(_NO_RELAY, f"{_COMMS}:PutVariable"),
    "GetAssetByName": PrivateName(_NO_ASSETS, f"{_COMMS}:GetAssetByName"),
    "GetAssetByUri": PrivateName(_NO_ASSETS, f"{_COMMS}:GetAssetByUri"),
    "hook_lineage": PrivateName(_NO_HOOKS, "airflow.sdk.lineage", "airflow.lineage.hook"),
    "hook_collector": PrivateName(
        _NO_HOOKS,
        "airflow.sdk.lineage:get_hook_lineage_collector.cache_info",
        "airflow.lineage.hook:get_hook_lineage_collector.cache_info",
        "airflow.lineage.hook:_hook_lineage_collector",
    ),
    "stats": PrivateName(
        "Runlink publishes no metrics.",
        "airflow.sdk.observability.metrics.stats_utils:get_stats_factory",
        "airflow.stats:Stats",
    ),
    "has_listeners": PrivateName(
        "Airflow may refuse DAGs that use end_from_trigger.", "airflow.listeners.listener:ListenerManager.has_listeners"
    ),
    "variable_write": PrivateName(_QUERIES_BACKENDS, "airflow.models.variable:Variable.check_for_write_conflict"),
    "variable_read": PrivateName(_QUERIES_BACKENDS, "airflow.models.variable:Variable.get_variable_from_secrets"),
    "models": PrivateName(
        "DAG runs are not recorded, workers' events are not collected, and killed tasks stay open.",
        "runlink.airflow._compat.models:",
    ),
    "auth": PrivateName("Runlink's pages and API in Airflow refuse every request.", "runlink.airflow._compat.auth:"),
}


def find(key: str) -> Any:
    """None if this Airflow lacks it."""
    for path in NAMES[key].paths:
        with suppress(ImportError, AttributeError):
            return resolve_name(path)
    return None


def require(key: str) -> Any:
    if (found := find(key)) is None:
        raise missing(key)
    return found


def missing(key: str) -> RunlinkError:
    return RunlinkError(f"This Airflow lacks {NAMES[key].paths[0]}. {NAMES[key].loss}")


def losses() -> list[tuple[str, str]]:
    """What could not be found, each with what is lost."""
    causes = ((list(map(_why_missing, name.paths)), name.loss) for name in NAMES.values())
    return [(cause, loss) for loss, cause in {loss: found[0] for found, loss in causes if all(found)}.items()]


def _why_missing(path: str) -> str:
    try:
        resolve_name(path)
    except ImportError as error:
        return str(error)
    except AttributeError as error:
        # Some have a value only in a running task, and are only declared here.
        return "" if error.name in getattr(error.obj, "__annotations__", ()) else f"{path} is missing"
    return ""


if __name__ == "__main__":
    print(json.dumps(losses()))
