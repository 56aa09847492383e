"""Hooks that fire outside a task, with database rows. They read through Airflow's session and never write to it."""

from typing import Any

from sqlalchemy.orm import object_session

from runlink.airflow.scheduler import metadata_db, outcomes
from runlink.airflow.scheduler.dag_run_sync import DagRunSync
from runlink.airflow.scheduler.outcomes import Result
from runlink.airflow.state.errors import describe_error
from runlink.airflow.state.run_registry import RunRegistry
from runlink.airflow.state.runs import TryKey
from runlink.core.events import Outcome
from runlink.core.settings import Settings
from runlink.core.times import now
from runlink.delivery.emit import emit


def start_dag_run(settings: Settings, dag_run: Any) -> None:
    if not _on_standby(settings):
        sync = _sync_of(settings, dag_run)
        sync.entry.watch(dag_run, settings.namespace)
        sync.open_dag_run()


def end_dag_run(settings: Settings, dag_run: Any, outcome: Outcome, message: str) -> None:
    result = outcomes.of_dag_run(outcome, message)
    if metadata_db.is_test_run(dag_run):
        _end_test_run(settings, dag_run, result)
        return
    sync = _sync_of(settings, dag_run)
    # The API server may have a disk that nothing delivers. If so, the reconciler closes it.
    if not _on_standby(settings) and (result != outcomes.by_hand(outcome) or sync.entry.start_of(sync.dag_run_id)):
        sync.entry.watch(dag_run, settings.namespace)
        sync.close_dag_run(result)


def end_try(settings: Settings, task_instance: Any, outcome: Outcome, error: Any, *, by_hand: bool) -> None:
    sync, key = _sync_of(settings, task_instance.dag_run), TryKey.of(task_instance)
    result = outcomes.by_hand(outcome) if by_hand else Result(outcome, describe_error(error))
    # Anywhere but in the scheduler's registry, or for a try that never began, the reconciler knows better.
    if sync.entry.start_of(sync.try_id(key)) or (sync.entry.watched() and not by_hand):
        sync.close_try(key, task_instance.operator, task_instance.start_date, now(), result)


def _end_test_run(settings: Settings, dag_run: Any, result: Result) -> None:
    """`airflow dags test` has no scheduler, and no hook for the DAG run's start."""
    entry = RunRegistry(settings, emit).entry(dag_run.dag_id, dag_run.run_id)
    # The row is detached here. This thread's session is the one that Airflow is using, with its uncommitted states.
    sync = DagRunSync(settings, entry, dag_run, metadata_db.thread_session())
    tries = metadata_db.ended_tries(sync.session, [dag_run.id]).get(dag_run.id, [])
    # Its start date is the logical date, which may be years ago.
    sync.open_dag_run(min((each.started_at for each in tries), default=now()))
    sync.close_tries(tries, patiently=False)
    sync.close_dag_run(result)
    entry.remove()


def _on_standby(settings: Settings) -> bool:
    return RunRegistry(settings).standby_mark.exists()


def _sync_of(settings: Settings, dag_run: Any) -> DagRunSync:
    entry = RunRegistry(settings).entry(dag_run.dag_id, dag_run.run_id)
    return DagRunSync(settings, entry, dag_run, object_session(dag_run))
