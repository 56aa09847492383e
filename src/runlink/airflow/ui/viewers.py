"""Turns the user who is logged in to Airflow into a viewer of lineage. Only the API server imports this."""

from uuid import uuid4

import sqlalchemy as sa
from fastapi import HTTPException

from runlink.airflow._compat.auth import DagDetails, GetUserDep, get_auth_manager
from runlink.airflow._compat.models import DagModel, create_session
from runlink.web.access import Viewer


def airflow_viewer(user: GetUserDep) -> Viewer:
    manager = get_auth_manager()
    with create_session(scoped=False) as session:
        known = set(session.scalars(sa.select(DagModel.dag_id)))
        allowed = manager.get_authorized_dag_ids(user=user, session=session)
    # History also holds deleted DAGs and those of other Airflows. Only a right to DAGs in general covers them.
    reads_any = manager.is_authorized_dag(method="GET", details=DagDetails(id=f"runlink-{uuid4().hex}"), user=user)
    if not allowed and not reads_any:
        raise HTTPException(403, "Lineage is shown to users who may read at least one DAG.")
    if reads_any and allowed >= known:
        return Viewer(user.get_name())
    return Viewer(user.get_name(), lambda dag_id: dag_id in allowed or (reads_any and dag_id not in known))
