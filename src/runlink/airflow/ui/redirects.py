"""Leads from Airflow's names for a DAG run or a try to the run's page. Only the API server imports this."""

import sqlalchemy as sa
from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from runlink.airflow._compat.models import DagRun, create_session
from runlink.airflow.state.runs import TryKey, dag_ref, task_ref
from runlink.store.reads.runs import UnknownRun
from runlink.web.backend import CurrentHistory

router = APIRouter(include_in_schema=False)


@router.get("/dag-run")
def dag_run_page(
    history: CurrentHistory, dag_id: str, run_id: str, task_id: str = "", try_number: int = 1, map_index: int = -1
) -> Response:
    """A try that has not started leads to its DAG run, and a cleared DAG run that has not to the one before."""
    namespace, candidates = history.settings.namespace, []
    # Airflow 3.1 puts the ID in the tab's URL as it is, so the + of its time zone arrives as a space.
    named = DagRun.dag_id == dag_id, DagRun.run_id.in_([run_id, run_id.replace(" ", "+")])
    with create_session(scoped=False) as session:
        if dag_run := session.scalar(sa.select(DagRun).where(*named)):
            candidates += [task_ref(namespace, dag_run, TryKey(task_id, try_number, map_index))] if task_id else []
            candidates += [dag_ref(namespace, dag_run, clears) for clears in range(dag_run.clear_number or 0, -1, -1)]
    visible = history.runs.get(run.run_id for run in candidates)
    if found := next((run for run in candidates if run.run_id in visible), None):
        return RedirectResponse(f"run?id={found.run_id}", 303)
    raise UnknownRun("No lineage is recorded for this run. A run appears a few seconds after it starts.")
