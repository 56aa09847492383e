"""Closes the runs for which no hook fires, from Airflow's records."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from runlink.airflow.scheduler import metadata_db, outcomes
from runlink.airflow.scheduler.dag_run_sync import DagRunSync, close_open_run, overtime
from runlink.airflow.scheduler.metadata_db import RunName
from runlink.airflow.scheduler.outcomes import EndedTry
from runlink.airflow.state.errors import Boundary
from runlink.airflow.state.run_registry import Page, RunRegistry
from runlink.core.settings import Settings
from runlink.core.times import now

_SWEEP_EVERY = timedelta(seconds=30)
_SLACK = timedelta(seconds=60)
"""Allows for clocks that differ and for transactions that commit late."""
_STRAY_PAGE_SECONDS = 7 * 24 * 3600


class Reconciler:
    def __init__(self, settings: Settings, ledger: RunRegistry) -> None:
        self._settings = settings
        self._ledger = ledger
        self._boundary = Boundary("Runlink cannot reconcile a DAG run for now.")
        self._last_step: datetime | None = None
        self._settled: dict[RunName, tuple[Any, ...]] = {}
        """Finished DAG runs that have been read in full, as they then were."""

    def step(self, session: Any) -> None:
        moment, patience = now(), overtime()
        swept = self._sweep(session, moment)
        pages = {
            RunName(watch.dag_id, watch.run_id): page for page in self._ledger.pages() if (watch := page.watched())
        }
        runs = metadata_db.dag_runs(session, list(pages))
        self._settled = {name: was for name, was in self._settled.items() if was == _stamp(runs.get(name))}
        running = [run.id for run in runs.values() if not _is_over(run)]
        over = [run.id for name, run in runs.items() if _is_over(run) and name not in self._settled]
        recent = self._last_step and self._last_step - _SLACK - patience
        tries = metadata_db.ended_tries(session, running, recent) | metadata_db.ended_tries(session, over)
        for name, page in pages.items():
            run = runs.get(name)
            with self._boundary():
                if run and name not in self._settled and self._balance(session, page, run, tries.get(run.id, [])):
                    self._settled[name] = _stamp(run)
                # A page outlives its DAG run, or a late hook or the next sweep would take the run for a new one.
                is_spent = not run or (name in self._settled and (run.end_date or moment) < swept - _SLACK - patience)
                for run_id in page.open_runs() if is_spent else ():
                    close_open_run(page, run_id, moment, outcomes.DELETED)
                if not page.close_orphans(patience) and is_spent:
                    page.remove()
        self._last_step = moment

    def _balance(self, session: Any, page: Page, run: Any, tries: list[EndedTry]) -> bool:
        """Returns whether the DAG run is over, with nothing left to wait for."""
        books = DagRunSync(self._settings, page, run, session)
        if _is_over(run) and not page.start_of(books.dag_run_id, even_if_closed=True) and (watch := page.watched()):
            # If the namespace has changed since it ran, it must not be recorded a second time under the new one.
            books = DagRunSync(replace(self._settings, namespace=watch.namespace), page, run, session)
        if run.state != "queued":
            books.open_dag_run()
        settled = books.close_tries(tries)
        if not _is_over(run):
            return False
        books.close_dag_run()
        return settled and not (page.open_runs() and metadata_db.has_unfinished_try(session, run))

    def _sweep(self, session: Any, moment: datetime) -> datetime:
        """Take on DAG runs whose hook fired elsewhere, or not at all. Returns the time of the last sweep."""
        known = self._ledger.sweep_mark.exists()
        last = datetime.fromtimestamp(self._ledger.sweep_mark.stat().st_mtime, UTC) if known else moment
        if self._last_step and known and moment < last + _SWEEP_EVERY:
            return last
        for run in metadata_db.begun_dag_runs(session, last - _SLACK):
            self._ledger.page(run.dag_id, run.run_id).watch(run, self._settings.namespace)
        self._ledger.sweep_mark.touch()
        _remove_stray_pages(self._ledger)
        return last


def _remove_stray_pages(ledger: RunRegistry) -> None:
    """Late hooks and `airflow tasks test` leave pages that nothing watches."""
    for page in ledger.pages():
        if not page.watched() and time.time() - page.folder.stat().st_mtime > _STRAY_PAGE_SECONDS:
            page.remove()


def _is_over(run: Any) -> bool:
    return run.state in ("success", "failed")


def _stamp(run: Any) -> tuple[Any, ...]:
    return (run.id, run.state, run.clear_number, run.end_date) if run else ()
