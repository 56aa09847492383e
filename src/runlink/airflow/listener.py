"""Airflow's hooks. Each only appends to the outbox, and none ever raises."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from airflow.listeners import hookimpl

from runlink.airflow import compat
from runlink.airflow.errors import Boundary
from runlink.airflow.task import TaskTry
from runlink.core.events import Outcome
from runlink.core.redaction import add_masker
from runlink.core.settings import load_settings

P = ParamSpec("P")


def never_raises(hook: Callable[P, None]) -> Callable[P, None]:
    """A listener that raises stops the other listeners."""
    boundary = Boundary(f"Runlink could not record lineage in {hook.__name__}.")

    @wraps(hook)
    def guarded(*arguments: P.args, **options: P.kwargs) -> None:
        with boundary():
            if not load_settings().disabled:
                hook(*arguments, **options)

    return guarded


class RunlinkListener:
    """Imports from `scheduler` and `sidecar` wait for their hook, since a task has no use for Airflow's database."""

    def __init__(self) -> None:
        self._try: TaskTry | None = None
        self._stop_sidecar: Callable[[], None] | None = None
        add_masker(compat.mask)

    @hookimpl
    @never_raises
    def on_starting(self, component: Any) -> None:
        # Every Airflow job looks alike at this point, and tasks forked from the scheduler keep its arguments.
        if type(component).__name__ == "Job" and sys.argv[1:2] == ["scheduler"] and not self._stop_sidecar:
            from runlink.airflow.sidecar import keep_alive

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
        self._try_of(task_instance).start()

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
        from runlink.airflow.scheduler import start_dag_run

        start_dag_run(load_settings(), dag_run)

    @hookimpl
    @never_raises
    def on_dag_run_success(self, dag_run: Any, msg: str) -> None:
        from runlink.airflow.scheduler import end_dag_run

        end_dag_run(load_settings(), dag_run, "succeeded", msg)

    @hookimpl
    @never_raises
    def on_dag_run_failed(self, dag_run: Any, msg: str) -> None:
        from runlink.airflow.scheduler import end_dag_run

        end_dag_run(load_settings(), dag_run, "failed", msg)

    def _end_try(self, previous_state: Any, task_instance: Any, outcome: Outcome, error: Any = None) -> None:
        if hasattr(task_instance, "_ti_context_from_server"):
            self._try_of(task_instance).end(outcome, error)
        else:
            from runlink.airflow.scheduler import end_try

            end_try(load_settings(), task_instance, outcome, error, by_hand=previous_state is None)

    def _try_of(self, task_instance: Any) -> TaskTry:
        if not self._try or self._try.task_instance is not task_instance:
            self._leave_try()
            self._try = TaskTry(load_settings(), task_instance)
        return self._try

    def _leave_try(self) -> None:
        leaving, self._try = self._try, None
        if leaving:
            leaving.leave()


listener = RunlinkListener()
