"""Hooks that fire outside a task, with database rows. They read through Airflow's session and never write to it."""

from typing import Any

from sqlalchemy.orm import object_session

from runlink.airflow.scheduler import metadata_db, outcomes
from runlink.airflow.scheduler.dag_run_sync import DagRunSync
from runlink.airflow.scheduler.outcomes import Ending
from runlink.airflow.state.errors import describe_error
from runlink.airflow.state.run_registry import RunRegistry
from runlink.airflow.state.runs import TryKey
from runlink.core.events import Outcome
from runlink.core.settings import Settings
from runlink.core.times import now
from runlink.delivery.emit import emit


def start_dag_run(settings: Settings, dag_run: Any) -> None:
    if not _on_standby(settings):
        books = _books(settings, dag_run)
        books.page.watch(dag_run, settings.namespace)
        books.open_dag_run()


def end_dag_run(settings: Settings, dag_run: Any, outcome: Outcome, message: str) -> None:
    ending = outcomes.of_dag_run(outcome, message)
    if metadata_db.is_test_run(dag_run):
        _end_test_run(settings, dag_run, ending)
        return
    books = _books(settings, dag_run)
    # The API server may have a disk that nothing delivers. If so, the reconciler finds this ending.
    if not _on_standby(settings) and (ending != outcomes.by_hand(outcome) or books.page.start_of(books.dag_run_id)):
        books.page.watch(dag_run, settings.namespace)
        books.close_dag_run(ending)


def end_try(settings: Settings, task_instance: Any, outcome: Outcome, error: Any, *, by_hand: bool) -> None:
    books, key = _books(settings, task_instance.dag_run), TryKey.of(task_instance)
    ending = outcomes.by_hand(outcome) if by_hand else Ending(outcome, describe_error(error))
    # Anywhere but in the scheduler's ledger, or for a try that never began, the reconciler knows better.
    if books.page.start_of(books.try_id(key)) or (books.page.watched() and not by_hand):
        books.close_try(key, task_instance.operator, task_instance.start_date, now(), ending)


def _end_test_run(settings: Settings, dag_run: Any, ending: Ending) -> None:
    """`airflow dags test` has no scheduler, and no hook for the DAG run's start."""
    page = RunRegistry(settings, emit).page(dag_run.dag_id, dag_run.run_id)
    # The row is detached here. This thread's session is the one that Airflow is using, with its uncommitted states.
    books = DagRunSync(settings, page, dag_run, metadata_db.thread_session())
    tries = metadata_db.ended_tries(books.session, [dag_run.id]).get(dag_run.id, [])
    # Its start date is the logical date, which may be years ago.
    books.open_dag_run(min((each.started_at for each in tries), default=now()))
    books.close_tries(tries, patiently=False)
    books.close_dag_run(ending)
    page.remove()


def _on_standby(settings: Settings) -> bool:
    return RunRegistry(settings).standby_mark.exists()


def _books(settings: Settings, dag_run: Any) -> DagRunSync:
    page = RunRegistry(settings).page(dag_run.dag_id, dag_run.run_id)
    return DagRunSync(settings, page, dag_run, object_session(dag_run))
