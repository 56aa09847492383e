"""Turns the user who is logged in to Airflow into a viewer of lineage. Only the API server imports this."""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from fastapi import HTTPException

from runlink.airflow._compat.auth import DagAccessEntity, DagDetails, GetUserDep, get_auth_manager
from runlink.airflow._compat.internals import conf
from runlink.airflow._compat.models import DagModel, create_session
from runlink.store.reads.visibility import Right
from runlink.web.access import Viewer

_ENTITIES = {
    Right.RUNS: (DagAccessEntity.RUN, DagAccessEntity.TASK_INSTANCE),
    Right.CODE: (DagAccessEntity.CODE,),
    Right.LOGS: (DagAccessEntity.TASK_LOGS,),
}


@dataclass(frozen=True)
class DagRights:
    known: frozenset[tuple[str, Right]] = field(repr=False)
    others: Right
    """History also holds deleted DAGs and those of other Airflows. Only a right to DAGs in general covers them."""

    def __call__(self, dag_id: str) -> Right:
        return self._by_dag.get(dag_id, self.others)

    @cached_property
    def _by_dag(self) -> dict[str, Right]:
        return dict(self.known)


def airflow_viewer(user: GetUserDep) -> Viewer:
    manager = get_auth_manager()
    with create_session(scoped=False) as session:
        known = set(session.scalars(sa.select(DagModel.dag_id)))
        allowed = manager.get_authorized_dag_ids(user=user, session=session)

    def may(method: Any, details: DagDetails, entity: DagAccessEntity | None = None) -> bool:
        return bool(manager.is_authorized_dag(method=method, access_entity=entity, details=details, user=user))

    def rights_to(dag_id: str | None, given: Right) -> Right:
        """As in Airflow's own lists, a right that holds for DAGs in general is not asked again for each."""
        if given == Right.ALL:
            return given
        details = _details(dag_id)
        asked = (right for right in _ENTITIES if not right & given)
        return reduce(or_, (it for it in asked if all(may("GET", details, part) for part in _ENTITIES[it])), given)

    others = rights_to(None, Right.NAMES) if may("GET", _details(None)) else Right.NONE
    if not allowed and not others:
        raise HTTPException(403, "Lineage is shown to users who may read at least one DAG.")
    rights = None
    if others != Right.ALL or not allowed >= known:
        each = ((dag, rights_to(dag, others | Right.NAMES) if dag in allowed else Right.NONE) for dag in known)
        rights = DagRights(frozenset(each), others)
    return Viewer(user.get_name(), rights, lambda dag_id: may("PUT", _details(dag_id)))


def _details(dag_id: str | None) -> DagDetails:
    """None stands for DAGs in general. With no ID, a manager would say whether the user may list any."""
    if dag_id and conf.getboolean("core", "multi_team", fallback=False):
        return DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return DagDetails(id=dag_id or f"runlink-{uuid4().hex}")
