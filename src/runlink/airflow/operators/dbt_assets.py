"""Asset events for the tables that dbt built, so that DAGs can be scheduled on a model."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from airflow.sdk import Asset
from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time.comms import AssetResult, GetAssetByUri

from runlink.airflow.compat import ask_supervisor
from runlink.dbt.artifacts import Node
from runlink.dbt.project import Project
from runlink.dbt.summary import Summary

log = logging.getLogger(__name__)

ALWAYS_ANNOUNCED = 50
"""Other tables get an event only if a DAG defines their asset: Airflow takes all in one request, with a time limit."""
_MADE_HERE: dict[str, Any] = {"created_by": "runlink"}
"""The `extra` of an asset that an event of ours created. A DAG that defines the asset replaces it."""


def announce_tables(summary: Summary, wanted: bool | Sequence[str], alias_events: Any) -> None:
    project = summary.project
    if project is None:
        return
    patterns = ["*"] if isinstance(wanted, bool) else [wanted] if isinstance(wanted, str) else wanted
    built = project.in_build_order(project.nodes[key] for key in sorted(summary.written()))
    chosen = (node for node in built if any(fnmatchcase(node.name, pattern) for pattern in patterns))
    assets = _as_airflow_has_them(dict(_assets(project, chosen)))
    surplus = list(assets)[:-ALWAYS_ANNOUNCED] if wanted is True else []
    left_out = {key for key in surplus if assets[key].extra == _MADE_HERE}
    if left_out:
        log.info("%d tables get no asset event, since no DAG defines an Asset with their URI.", len(left_out))
    for key, asset in assets.items():
        if key not in left_out:
            alias_events.add(asset, extra={"unique_id": key, "run_id": summary.origin.context.run.run_id})


def _assets(project: Project, nodes: Iterable[Node]) -> Iterator[tuple[str, Asset]]:
    """Under the URI that Airflow's providers use for a table."""
    for node in nodes:
        namespace, name = project.dataset(node)
        separator = "/" if "://" in namespace else "://"
        try:
            yield node.unique_id, Asset(namespace + separator + name.replace(".", "/"), extra=_MADE_HERE)
        except ValueError as error:  # A provider can refuse a URI of its scheme.
            log.warning("%s gets no asset event: %s", node.unique_id, error)


def _as_airflow_has_them(assets: dict[str, Asset]) -> dict[str, Asset]:
    """An event triggers a DAG only if it has the asset's name too, and the DAG may have chosen any."""
    found = {}
    try:
        for key, asset in assets.items():
            answer = ask_supervisor(GetAssetByUri(uri=asset.uri))
            if isinstance(answer, AssetResult):
                found[key] = Asset(name=answer.name, uri=answer.uri, extra=answer.extra or {})
    except AirflowRuntimeError as error:
        log.warning("Airflow did not say which assets it has, so DAGs that wait for one may not start: %s", error)
    return assets | found
