"""Reads DAG runs and tries from Airflow's database."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import and_, or_, select, tuple_

from runlink.airflow._compat.models import (
    HAS_ROW_FOR_EACH_TRY,
    DagRun,
    DagRunTriggeredByType,
    EarlierTry,
    Log,
    SerializedDagModel,
    TaskInstance,
    airflow_settings,
    only_earlier,
)
from runlink.airflow.scheduler.outcomes import EndedTry, Marking
from runlink.airflow.state.runs import TryKey

_FINISHED = ("success", "failed", "skipped", "upstream_failed", "removed")
_ENDED = (*_FINISHED, "up_for_retry")
_COLUMNS = ("task_id", "try_number", "map_index", "state", "operator", "start_date", "end_date", "updated_at", "pid")
_MARKINGS = (
    "patch_task_instance",
    "patch_task_instance_by_map_index",
    "patch_task_group_instances",
    "bulk_task_instances",
    "patch_dag_run",
    "bulk_dag_runs",
)
_CLEARS = ("post_clear_task_instances", "clear_dag_run")
_CHUNK = 400


class RunName(NamedTuple):
    dag_id: str
    run_id: str


def is_test_run(dag_run: Any) -> bool:
    return bool(dag_run.triggered_by == DagRunTriggeredByType.TEST)


def thread_session() -> Any:
    assert airflow_settings.Session is not None
    return airflow_settings.Session()


def dag_runs(session: Any, names: Sequence[RunName]) -> dict[RunName, Any]:
    found = {}
    for chunk in _chunks(names):
        for run in session.scalars(select(DagRun).where(tuple_(DagRun.dag_id, DagRun.run_id).in_(chunk))):
            found[RunName(run.dag_id, run.run_id)] = run
    return found


def begun_dag_runs(session: Any, since: datetime) -> list[Any]:
    """Those in progress, and those that came and went since."""
    begun = or_(DagRun.state == "running", and_(DagRun.start_date > since, DagRun.state != "queued"))
    return [run for run in session.scalars(select(DagRun).where(begun)) if not is_test_run(run)]


def ended_tries(
    session: Any, dag_run_ids: Sequence[int], changed_since: datetime | None = None
) -> dict[int, list[EndedTry]]:
    """The tries that are over, by DAG run. Airflow moves a try to its history when the task is retried or cleared."""
    tries: dict[int, list[EndedTry]] = defaultdict(list)
    for chunk in _chunks(dag_run_ids):
        current = _select_tries(TaskInstance, chunk, TaskInstance.id, TaskInstance.next_method)
        current = current.where(TaskInstance.state.in_(_ENDED))
        if changed_since:
            current = current.where(TaskInstance.updated_at > changed_since)
        rows = session.execute(current).all()
        own_id = EarlierTry.id if HAS_ROW_FOR_EACH_TRY else EarlierTry.task_instance_id
        history = session.execute(only_earlier(_select_tries(EarlierTry, chunk, own_id.label("id")))).all()
        if HAS_ROW_FOR_EACH_TRY:  # There a row that is up for retry is the next try, which has not begun.
            rows, history = ([row for row in it if row.state in _FINISHED] for it in (rows, history))
        used = {(row.run, TryKey.of(row)): row.id for row in history}
        for row in history:
            if row.try_number:  # Try 0 is a task that was cleared before it ever ran.
                tries[row.run].append(_ended_try(row, TryKey.of(row), superseded=True))
        for row in rows:
            key = TryKey.of(row)
            if (row.run, key) not in used:
                tries[row.run].append(_ended_try(row, key, deferred=bool(row.next_method)))
            elif row.state != "up_for_retry" and used[row.run, key] != row.id:
                tries[row.run].append(_ended_try(row, key._replace(repeat=f".{row.id}")))
    return tries


def has_unfinished_try(session: Any, dag_run: Any) -> bool:
    """A DAG run can end ahead of a task that is no leaf, or of a teardown."""
    query = select(TaskInstance.id).where(
        TaskInstance.dag_id == dag_run.dag_id, TaskInstance.run_id == dag_run.run_id, TaskInstance.state.not_in(_ENDED)
    )
    return session.scalar(query.limit(1)) is not None


def markings(session: Any, dag_run: Any) -> list[Marking]:
    """The times that someone set a state in this DAG run by hand or cleared it, from the audit log."""
    query = select(Log.task_id, Log.dttm, Log.event, Log.extra).where(
        Log.dag_id == dag_run.dag_id, Log.run_id == dag_run.run_id, Log.event.in_(_MARKINGS + _CLEARS)
    )
    return [
        Marking(row.task_id, row.dttm, row.event in _CLEARS)
        for row in session.execute(query)
        if ('"dry_run": false' if row.event in _CLEARS else 'state"') in (row.extra or "")
    ]


def task_owners(session: Any, dag_run: Any) -> dict[str, str]:
    serialized = SerializedDagModel.get(dag_run.dag_id, session=session)
    return {task.task_id: task.owner for task in serialized.dag.tasks} if serialized else {}


def _select_tries(table: Any, dag_run_ids: Collection[int], *more: Any) -> Any:
    """With the DAG run's state as of the same moment, since it may have ended after it was first read."""
    run = (DagRun.id.label("run"), DagRun.state.label("run_state"), DagRun.end_date.label("run_ended_at"))
    return (
        select(*run, *(getattr(table, name).label(name) for name in _COLUMNS), *more)
        .join_from(DagRun, table, and_(table.dag_id == DagRun.dag_id, table.run_id == DagRun.run_id))
        .where(DagRun.id.in_(dag_run_ids))
    )


def _ended_try(row: Any, key: TryKey, *, superseded: bool = False, deferred: bool = False) -> EndedTry:
    # A row that is used again keeps the dates and the process of its last try.
    started, ended, pid = (None, None, None) if key.repeat else (row.start_date, row.end_date, row.pid)
    ended = ended or row.updated_at
    changed = max(ended, row.updated_at or ended)
    began = min(started or ended, ended)
    outlasted = row.run_state == "failed" and row.run_ended_at is not None and row.run_ended_at <= changed
    return EndedTry(key, row.state, row.operator, began, ended, changed, bool(pid), superseded, deferred, outlasted)


def _chunks(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
