"""The identity and the facets of DAG runs and task tries.

Names and IDs equal the official provider's, so that histories join. A `dag_run` here is either the scheduler's
database row or the copy that a task is handed: they have the same fields.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import UUID

from airflow import __version__ as airflow_version

from runlink.airflow._compat.internals import base_url
from runlink.core import facets
from runlink.core.context import RunContext, RunRef, derive_run_id
from runlink.core.events import Run
from runlink.core.facets import Json
from runlink.core.git import DagCode, Source, is_sha, resolve_source
from runlink.core.settings import Settings
from runlink.core.times import as_utc

_ENGINE = facets.engine("Airflow", airflow_version)
_BASE_URL = base_url()  # Read here, and not in each task that is forked.


class TryKey(NamedTuple):
    task_id: str
    try_number: int
    map_index: int = -1
    repeat: str = ""
    """Tells apart endings that share a try number, as when a cleared task is skipped instead of run again."""

    @classmethod
    def of(cls, task_instance: Any) -> "TryKey":
        # From Airflow 3.4 on, `region_index` also tells apart the passes of a loop.
        index = getattr(task_instance, "region_index", None)
        index = task_instance.map_index if index is None else index
        return cls(task_instance.task_id, task_instance.try_number, -1 if index is None else index)


def dag_ref(namespace: str, dag_run: Any, clear_number: int | None = None) -> RunRef:
    clears = (dag_run.clear_number or 0) if clear_number is None else clear_number
    return RunRef(namespace, dag_run.dag_id, _run_id(dag_run, f"{namespace}.{dag_run.dag_id}.{clears}"))


def task_ref(namespace: str, dag_run: Any, key: TryKey) -> RunRef:
    job = f"{dag_run.dag_id}.{key.task_id}"
    return RunRef(namespace, job, _run_id(dag_run, f"{namespace}.{job}.{key.try_number}.{key.map_index}{key.repeat}"))


def dag_context(namespace: str, dag_run: Any) -> RunContext:
    parent, root = named_run(dag_run.conf, "parent"), named_run(dag_run.conf, "rootParent")
    return RunContext(dag_ref(namespace, dag_run), parent, root, _ENGINE)


def task_context(namespace: str, dag_run: Any, key: TryKey) -> RunContext:
    return replace(dag_context(namespace, dag_run).child(task_ref(namespace, dag_run, key)), engine=_ENGINE)


def named_run(settings: Any, role: str) -> RunRef | None:
    """The run that a DAG run's conf or an asset event's extra names under `openlineage`."""
    try:
        named = settings["openlineage"]
        namespace, job, run_id = (named[role + part] for part in ("JobNamespace", "JobName", "RunId"))
        return RunRef(str(namespace), str(job), str(UUID(run_id))) if namespace and job else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def dag_source(settings: Settings, file: str | None, bundle_version: str | None) -> Source | None:
    sha = settings.git_sha or (bundle_version if bundle_version and is_sha(bundle_version) else None)
    return resolve_source(file, sha) if file else None


def dag_code(dag: Any, task_instance: Any) -> DagCode:
    file, bundle = dag.fileloc if dag else None, getattr(task_instance, "bundle_instance", None)
    return DagCode(file, str(getattr(bundle, "repo_path", bundle.path)), bundle.version) if bundle else DagCode(file)


def describe_dag_run(settings: Settings, dag_run: Any, owners: str | None, source: Json) -> Run:
    """`source` is the `sourceCodeLocation` facet."""
    trigger = {
        "runType": _word(dag_run.run_type),
        "triggeredBy": _word(getattr(dag_run, "triggered_by", None)),
        "triggeringUser": getattr(dag_run, "triggering_user_name", None),
    }
    return Run(
        dag_context(settings.namespace, dag_run),
        _run_facets(settings, dag_run, "", **trigger),
        facets.job_type("AIRFLOW", "DAG") | facets.job_owners(_owners(owners)) | source,
    )


def describe_try(
    settings: Settings, dag_run: Any, key: TryKey, operator: str | None, owners: str | None, source: Json
) -> Run:
    mapped = f"/mapped/{key.map_index}" if key.map_index >= 0 else ""
    page = f"/tasks/{quote(key.task_id)}{mapped}" + (f"?try_number={key.try_number}" if key.try_number else "")
    place = {"taskId": key.task_id, "tryNumber": key.try_number, "mapIndex": key.map_index, "operator": operator}
    return Run(
        task_context(settings.namespace, dag_run, key),
        _run_facets(settings, dag_run, page, **place),
        facets.job_type("AIRFLOW", "TASK") | facets.job_owners(_owners(owners)) | source,
    )


def _run_id(dag_run: Any, key: str) -> str:
    return derive_run_id(dag_run.logical_date or dag_run.run_after, key)


def _run_facets(settings: Settings, dag_run: Any, page: str = "", **place: Any) -> Json:
    logical_date = dag_run.logical_date
    return (
        facets.nominal_time(dag_run.data_interval_start or logical_date or dag_run.run_after, dag_run.data_interval_end)
        | facets.environment(settings.environment)
        | facets.custom(
            "runlink_airflow",
            dagId=dag_run.dag_id,
            dagRunId=dag_run.run_id,
            logicalDate=as_utc(logical_date).isoformat() if logical_date else None,
            logUrl=f"{_BASE_URL}/dags/{quote(dag_run.dag_id)}/runs/{quote(dag_run.run_id)}{page}",
            **place,
        )
    )


def _word(choice: Any) -> str | None:
    return str(getattr(choice, "value", choice)).lower() if choice else None


def _owners(text: str | None) -> Iterable[str]:
    return sorted({name.strip() for name in (text or "").split(",")} - {""})
