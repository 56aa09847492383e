"""Opens and closes the runs of one DAG run, as Airflow's database shows them."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from runlink.airflow._compat.internals import conf
from runlink.airflow._compat.models import DagModel
from runlink.airflow.scheduler import metadata_db, outcomes
from runlink.airflow.scheduler.causes import causes_facet
from runlink.airflow.scheduler.outcomes import EndedTry, Marking, Result
from runlink.airflow.state.run_registry import DagRunEntry
from runlink.airflow.state.runs import TryKey, dag_ref, dag_source, describe_dag_run, describe_try, task_ref
from runlink.core import facets
from runlink.core.facets import Json
from runlink.core.settings import Settings
from runlink.core.times import now
from runlink.delivery.open_runs import closing_event


def overtime() -> timedelta:
    """How long Airflow lets a task's process live on after its result."""
    return timedelta(seconds=conf.getfloat("core", "task_success_overtime", fallback=20))


def close_open_run(entry: DagRunEntry, run_id: str, at: datetime, result: Result) -> None:
    if start := entry.start_of(run_id):
        entry.record([closing_event(start, at, *result)])


class DagRunSync:
    def __init__(self, settings: Settings, entry: DagRunEntry, dag_run: Any, session: Any) -> None:
        self.entry = entry
        self.session = session
        self.dag_run_id = dag_ref(settings.namespace, dag_run).run_id
        self._settings = settings
        self._dag_run = dag_run

    def try_id(self, key: TryKey) -> str:
        return task_ref(self._settings.namespace, self._dag_run, key).run_id

    def open_dag_run(self, at: datetime | None = None) -> None:
        """A clear gives the DAG run a new ID, so one that it interrupted is closed here."""
        dag_run = self._dag_run
        if self.entry.is_closed(self.dag_run_id) or self.entry.start_of(self.dag_run_id):
            return
        for clears in range(dag_run.clear_number or 0):
            earlier = dag_ref(self._settings.namespace, dag_run, clears).run_id
            close_open_run(self.entry, earlier, dag_run.queued_at or now(), outcomes.CLEARED)
        self.entry.record([self._start(at)])

    def close_dag_run(self, result: Result | None = None) -> None:
        self.open_dag_run()
        if self.entry.is_closed(self.dag_run_id):
            return
        start = self.entry.start_of(self.dag_run_id) or self._start(None)
        if "jobDependencies" not in start["run"]["facets"]:  # A triggering task can leave its note after the start.
            start["run"]["facets"] |= causes_facet(self.session, self._settings.namespace, self._dag_run)
        result = result or outcomes.of_recorded_dag_run(self._dag_run, self._markings)
        self.entry.record([closing_event(start, self._dag_run.end_date or now(), *result)])

    def close_try(
        self, key: TryKey, operator: str | None, started_at: datetime | None, ended_at: datetime, result: Result
    ) -> None:
        if not self.entry.is_closed(self.try_id(key)):
            self.entry.record(self._events(key, operator, started_at or ended_at, ended_at, result))

    def close_tries(self, tries: Iterable[EndedTry], *, patiently: bool = True) -> bool:
        """Close each try that no hook closed. Returns whether none is left to wait for."""
        watch, moment, events, settled = self.entry.watched(), now(), list[Json](), True
        for ended in tries:
            if self.entry.is_closed(run_id := self.try_id(ended.key)):
                continue
            began = self.entry.start_of(run_id) is not None
            if not began and (ended.state == "removed" or (watch and watch.since and ended.ended_at < watch.since)):
                continue
            result = outcomes.of_try(ended, self._dag_run, self._markings, began=began)
            interrupted = result.outcome == "aborted" or result == outcomes.by_hand(result.outcome)
            if patiently and not interrupted and moment < outcomes.due_at(ended, overtime()):
                settled = False
                continue
            events += self._events(ended.key, ended.operator, ended.started_at, ended.ended_at, result)
        self.entry.record(events)
        return settled

    def _start(self, at: datetime | None) -> Json:
        dag_run = self._dag_run
        run = describe_dag_run(self._settings, dag_run, self._owners, self._source)
        run.run_facets |= causes_facet(self.session, self._settings.namespace, dag_run)
        # One that is cleared in mid-run keeps its first start date.
        times = filter(None, (dag_run.start_date, dag_run.queued_at if dag_run.clear_number else None))
        return run.started(at or max(times, default=dag_run.end_date or now()))

    def _events(
        self, key: TryKey, operator: str | None, started_at: datetime, ended_at: datetime, result: Result
    ) -> list[Json]:
        if start := self.entry.start_of(self.try_id(key)):
            return [closing_event(start, ended_at, *result)]
        owners = self._task_owners.get(key.task_id) if "," in (self._owners or "") else self._owners
        run = describe_try(self._settings, self._dag_run, key, operator, owners, self._source)
        start = run.started(started_at)
        return [start, closing_event(start, ended_at, *result)]

    @cached_property
    def _source(self) -> Json:
        """The commit that the DAG run started at, although the checkout may have moved on."""
        if start := self.entry.start_of(self.dag_run_id, even_if_closed=True):
            return {key: facet for key, facet in start["job"]["facets"].items() if key == "sourceCodeLocation"}
        file = getattr(self._dag_model, "fileloc", None)
        return facets.source_code(dag_source(self._settings, file, self._dag_run.bundle_version))

    @cached_property
    def _dag_model(self) -> Any:
        """The DAG's file and owners, at a cost that does not grow with its tasks."""
        return self.session.get(DagModel, self._dag_run.dag_id) if self.session else None

    @property
    def _owners(self) -> str | None:
        return getattr(self._dag_model, "owners", None)

    @cached_property
    def _task_owners(self) -> dict[str, str]:
        return metadata_db.task_owners(self.session, self._dag_run)

    @cached_property
    def _markings(self) -> list[Marking]:
        return metadata_db.markings(self.session, self._dag_run)
