"""Airflow's hooks. Each only appends to the outbox, and none ever raises."""

import sys
from collections.abc import Callable
from typing import Any

from airflow.listeners import hookimpl

from runlink.airflow._compat import internals
from runlink.airflow.state.errors import Boundary
from runlink.airflow.task.task_try import TaskTry
from runlink.core.events import Outcome
from runlink.core.redaction import add_masker
from runlink.core.settings import Settings, load_settings


def never_raises(hook: Callable[..., None]) -> Callable[..., None]:
    """A listener that raises stops the other listeners."""
    return Boundary(f"Runlink could not record lineage in {hook.__name__}.")(hook)


class RunlinkListener:
    def __init__(self) -> None:
        self._try: TaskTry | None = None
        self._stop_sidecar: Callable[[], None] | None = None
        add_masker(internals.mask)

    @hookimpl
    @never_raises
    def on_starting(self, component: Any) -> None:
        # Every Airflow job looks alike at this point, and tasks forked from the scheduler keep its arguments.
        is_scheduler = type(component).__name__ == "Job" and sys.argv[1:2] == ["scheduler"]
        if is_scheduler and not self._stop_sidecar and _enabled():
            from runlink.airflow.scheduler.sidecar import keep_alive

            self._stop_sidecar = keep_alive()

    @hookimpl
    @never_raises
    def before_stopping(self, component: Any) -> None:
        if type(component).__name__ != "Job":
            self._leave_try()
        elif self._stop_sidecar:
            self._stop_sidecar()

    @hookimpl
    @never_raises
    def on_task_instance_running(self, task_instance: Any) -> None:
        if attempt := self._try_of(task_instance):
            attempt.start()

    @hookimpl
    @never_raises
    def on_task_instance_success(self, previous_state: Any, task_instance: Any) -> None:
        self._end_try(previous_state, task_instance, "succeeded")

    @hookimpl
    @never_raises
    def on_task_instance_failed(self, previous_state: Any, task_instance: Any, error: Any) -> None:
        self._end_try(previous_state, task_instance, "failed", error)

    @hookimpl(optionalhook=True)
    @never_raises
    def on_task_instance_skipped(self, previous_state: Any, task_instance: Any) -> None:
        self._end_try(previous_state, task_instance, "skipped")

    @hookimpl
    @never_raises
    def on_dag_run_running(self, dag_run: Any) -> None:
        if settings := _enabled():
            _outside_task().start_dag_run(settings, dag_run)

    @hookimpl
    @never_raises
    def on_dag_run_success(self, dag_run: Any, msg: str) -> None:
        self._end_dag_run(dag_run, "succeeded", msg)

    @hookimpl
    @never_raises
    def on_dag_run_failed(self, dag_run: Any, msg: str) -> None:
        self._end_dag_run(dag_run, "failed", msg)

    def _end_dag_run(self, dag_run: Any, outcome: Outcome, message: str) -> None:
        # Airflow 3.1 gives no message for a timeout, in the scheduler, or for a marking, in the API server.
        message = message or ("timed_out" if self._stop_sidecar else "manually")
        if settings := _enabled():
            _outside_task().end_dag_run(settings, dag_run, outcome, message)

    def _end_try(self, previous_state: Any, task_instance: Any, outcome: Outcome, error: Any = None) -> None:
        if not internals.is_database_row(task_instance):
            if attempt := self._try_of(task_instance):
                attempt.end(outcome, error)
        elif settings := _enabled():
            _outside_task().end_try(settings, task_instance, outcome, error, by_hand=previous_state is None)

    def _try_of(self, task_instance: Any) -> TaskTry | None:
        if not self._try or self._try.task_instance is not task_instance:
            self._leave_try()
            self._try = TaskTry(settings, task_instance) if (settings := _enabled()) else None
        return self._try

    def _leave_try(self) -> None:
        leaving, self._try = self._try, None
        if leaving:
            leaving.leave()


def _enabled() -> Settings | None:
    settings = load_settings()
    return None if settings.disabled else settings


def _outside_task() -> Any:
    """Imported late, since a task has no use for Airflow's database."""
    from runlink.airflow.scheduler import hooks

    return hooks


listener = RunlinkListener()
