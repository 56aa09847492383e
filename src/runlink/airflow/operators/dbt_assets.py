"""Asset events for the tables that dbt built, so that DAGs can be scheduled on a model."""

import logging
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from airflow.sdk import Asset
from airflow.sdk.exceptions import AirflowRuntimeError

from runlink.airflow._compat import supervisor
from runlink.core.errors import RunlinkError
from runlink.dbt.artifacts import Node
from runlink.dbt.project import Project
from runlink.dbt.running.summary import Summary
from runlink.warehouses.namespaces import asset_uri

log = logging.getLogger(__name__)

ALWAYS_ANNOUNCED = 50
"""Other tables get an event only if a DAG defines their asset: Airflow takes all in one request, with a time limit."""
_MADE_HERE: dict[str, Any] = {"created_by": "runlink"}
"""The `extra` of an asset that an event of ours created. A DAG that defines the asset replaces it."""


class Announcer:
    def __init__(self, wanted: bool | Sequence[str]) -> None:
        self._is_default = wanted is True
        self._patterns = ["*"] if isinstance(wanted, bool) else [wanted] if isinstance(wanted, str) else wanted
        self._assets: dict[str, Asset | None] = {}
        self._airflow_answers = True

    def look_up(self, project: Project, keys: Iterable[str]) -> None:
        """Each table takes a request, so call this as nodes start and little is left for the end."""
        for node in (project.nodes[key] for key in keys if key in project.nodes and key not in self._assets):
            is_wanted = node.is_table and any(fnmatchcase(node.name, pattern) for pattern in self._patterns)
            self._assets[node.unique_id] = self._asset_of(project, node) if is_wanted else None

    def announce(self, summary: Summary, alias_events: Any) -> None:
        project = summary.project
        if project is None:
            return
        built = [node.unique_id for node in project.in_build_order(project.nodes[k] for k in sorted(summary.written()))]
        self.look_up(project, built)
        assets = {key: asset for key in built if (asset := self._assets[key])}
        surplus = list(assets)[:-ALWAYS_ANNOUNCED] if self._is_default else []
        left_out = {key for key in surplus if assets[key].extra == _MADE_HERE}
        if left_out:
            log.info("%d tables get no asset event, since no DAG defines an Asset with their URI.", len(left_out))
        for key, asset in assets.items():
            if key not in left_out:
                alias_events.add(asset, extra={"unique_id": key, "run_id": summary.origin.context.run.run_id})

    def _asset_of(self, project: Project, node: Node) -> Asset | None:
        """Airflow compares URIs as text, and a DAG may have spelled the table as the dbt project does."""
        uris = asset_uri(*project.dataset(node)), asset_uri(project.namespace, ".".join(project.parts(node)))
        found = []
        for uri in dict.fromkeys(uris):
            try:
                found.append(self._as_airflow_has_it(Asset(uri, extra=_MADE_HERE)))
            except ValueError as error:  # A provider can refuse a URI of its scheme.
                log.warning("%s gets no asset event at %s: %s", node.unique_id, uri, error)
        return min(found, key=lambda asset: asset.extra == _MADE_HERE, default=None)

    def _as_airflow_has_it(self, asset: Asset) -> Asset:
        """An event triggers a DAG only if it has the asset's name too, and the DAG may have chosen any."""
        try:
            answer = supervisor.asset_at(asset.uri) if self._airflow_answers else None
        except (AirflowRuntimeError, RunlinkError) as error:
            log.warning("Airflow did not say which assets it has, so DAGs that wait for one may not start: %s", error)
            answer, self._airflow_answers = None, False
        if answer:
            return Asset(name=answer.name, uri=answer.uri, extra=answer.extra or {})
        return asset
