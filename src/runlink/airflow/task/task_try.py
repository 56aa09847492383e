"""One try, as its own process sees it."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runlink.airflow._compat import internals
from runlink.airflow.state.errors import Boundary, describe_error
from runlink.airflow.state.run_registry import RunRegistry
from runlink.airflow.state.runs import TryKey, dag_code, dag_source, describe_try
from runlink.airflow.task.datasets import with_datasets
from runlink.airflow.task.extractors import Phase
from runlink.airflow.task.relay import Relay
from runlink.core import facets
from runlink.core.context import set_process_run
from runlink.core.events import Outcome, Run
from runlink.core.facets import Json
from runlink.core.settings import AIRFLOWS_STORE, Settings, setting
from runlink.core.times import now
from runlink.dbt.observing import cosmos
from runlink.dbt.observing.watch import RECORDING_SECONDS, Watch
from runlink.dbt.storage import LEFT_FOR_TASK
from runlink.delivery.emit import COLLECTED, emit
from runlink.delivery.open_runs import OPEN_RUNS
from runlink.delivery.outbox import Outbox

_CHILD_SETTINGS = ("home", "namespace", "artifacts", "catalog", "environment", "git_sha", "measure", "measure_seconds")


class TaskTry:
    def __init__(self, settings: Settings, task_instance: Any) -> None:
        self.task_instance = task_instance
        self._settings = settings
        self._server = internals.server_context(task_instance)
        self._bundle = getattr(task_instance, "bundle_instance", None)
        self._in_process = self._bundle is None  # As under `airflow dags test`.
        registry = RunRegistry(settings, emit if self._in_process else None)
        self._entry = registry.entry(self._server.dag_run.dag_id, self._server.dag_run.run_id)
        # Chosen once, or the try's end could overtake its start.
        self._is_local = self._in_process or (registry.lease.has_live_holder() and os.access(registry.folder, os.W_OK))
        self._relay = Relay()
        self._undo = ExitStack()
        self._watch: Watch | None = None
        self._uploads: Path | None = None
        self._started = self._ended = self._terminated = False
        task = task_instance.task
        self._run = describe_try(
            settings, self._server.dag_run, TryKey.of(task_instance), task.task_type, task.owner, self._source()
        )
        self._run.run_facets["runlink_airflow"]["bundleIsVersioned"] = bool(getattr(self._bundle, "version", None))
        if self._server.should_retry:
            self._run.run_facets["runlink_airflow"]["retriesOnFailure"] = True

    def start(self) -> None:
        """Called before each `execute`, so again after a deferral and for each poke."""
        self._become_current()
        self._notice_termination()
        if not (self._server.task_reschedule_count or self._server.next_method):
            self._run = with_datasets(self._run, self.task_instance, "start")
            self._record([self._start_event()])
            self._started = True
        if not self._is_local:
            self._relay.begin()

    def end(self, outcome: Outcome, error: BaseException | str | None = None) -> None:
        if self._ended:
            return
        self._ended = True
        # Airflow has already released the next tasks, while callbacks ran and before the datasets are worked out.
        at = getattr(self.task_instance, "end_date", None) or now()
        if self._watch and self._watch.report() and cosmos.runs_dbt_here(self.task_instance.task):
            self.task_instance.task.runlink_records_datasets = True
        if self._server.should_retry and self.task_instance.state == "failed":  # As after AirflowFailException.
            self._run.run_facets["runlink_airflow"]["retriesOnFailure"] = False
        phase: Phase = "failure" if outcome == "failed" else "complete"
        run = self._run if outcome == "skipped" else with_datasets(self._run, self.task_instance, phase)
        if self._terminated and outcome != "succeeded" and not self._in_process:
            # Only Airflow's database says whether it was cleared, marked by hand, timed out with its DAG or evicted.
            event = _progress(run)
        elif outcome == "failed":
            event = run.closed(at, outcome, describe_error(error, self.task_instance.task, self._server.dag_run))
        else:
            event = run.closed(at, outcome, "The task skipped itself." if outcome == "skipped" else None)
        self._record([event] if self._started else [self._start_event(), event])

    def leave(self) -> None:
        """The process is about to exit, or under `dags test` to go on to another task."""
        with self._undo:
            if self.task_instance.state == "skipped":  # Airflow 3.1 has no hook for it.
                self.end("skipped")
            elif not self._ended and internals.collected_hook_lineage():
                # It will resume in a process that knows nothing of these.
                self._record([_progress(with_datasets(self._run, self.task_instance, "pause"))])
            if self._uploads and self._uploads.exists():
                with Boundary("Runlink could not upload dbt's artifacts."):
                    from runlink.airflow.task.artifacts import upload_for_children  # Few tasks need it.

                    upload_for_children(self._uploads)
            if not self._is_local:
                self._relay.finish()

    def _start_event(self) -> Json:
        resumed_from = getattr(self._server, "start_date", None)
        return self._run.started(resumed_from or self.task_instance.start_date)

    def _record(self, events: Sequence[Json]) -> None:
        routes = [self._entry.record, self._relay.send] if self._is_local else [self._relay.send, emit]
        with Boundary("Runlink could not hand over its events, and tries another route."):
            routes[0](events)
            return
        routes[1](events)

    def _source(self) -> Json:
        source = dag_source(self._settings, self.task_instance.task.dag.fileloc, getattr(self._bundle, "version", None))
        return facets.source_code(source)

    def _become_current(self) -> None:
        """Make this try the parent of whatever is emitted from here on, in this process or a child."""
        inherited = self._run.context.to_env()
        if self._in_process:
            internals.forget_hook_lineage()
        elif self._is_local:
            inherited |= {COLLECTED: "1", OPEN_RUNS: str(self._entry.children(self._run.context.run.run_id))}
        else:
            inherited |= {COLLECTED: "1"} | self._relayed_home()
            if not setting("store"):  # A pod may be told that its executor is local, and would start an empty store.
                inherited["RUNLINK_STORE"] = f"{AIRFLOWS_STORE}{self._settings.home}"
        set_process_run(self._run.context)
        self._watch = watch = self._watch_for_dbt(inherited.get("RUNLINK_HOME") or self._settings.home)
        if watch and setting("artifacts_conn_id"):
            self._uploads = Path(watch.log_file).with_suffix(".uploads")
            inherited[LEFT_FOR_TASK] = str(self._uploads)
        own = inherited | (watch.to_env(os.environ) if watch else {})
        self._undo.callback(set_process_run, None)
        self._undo.callback(_set_environment, {name: os.environ.get(name) for name in own})
        _set_environment(own)

        def additions(env: Mapping[str, str]) -> dict[str, str]:
            """For a command that inherits nothing, and so would not find the outbox either."""
            settings = {f"RUNLINK_{key.upper()}": getattr(self._settings, key) for key in _CHILD_SETTINGS}
            given = {name: str(value) for name, value in settings.items() if value is not None} | inherited
            return {name: given[name] for name in given if name not in env} | (watch.to_env(env) if watch else {})

        task = self.task_instance.task
        if hasattr(task, "bash_command") and isinstance(getattr(task, "env", None), dict):
            if not getattr(task, "append_env", False) or "PYTHONPATH" in task.env:
                task.env = task.env | additions(task.env)
        elif cosmos.runs_dbt_here(task):
            cosmos.extend_env(task, additions)

    def _watch_for_dbt(self, home: object) -> Watch | None:
        task, context = self.task_instance.task, self._run.context
        if cosmos.only_pretends(task):
            return None
        timeout = getattr(task, "execution_timeout", None)
        watch = Watch(
            f"{home}/dbt-observers/{context.run.run_id}.log",
            RECORDING_SECONDS + self._settings.measure_seconds,
            time.time() + timeout.total_seconds() if timeout else None,
            (context.parent or context.run).run_id,
            *dag_code(task.dag, self.task_instance),
        )
        watch.begin()
        return watch

    def _relayed_home(self) -> dict[str, str]:
        """Events wait in a temporary folder if `home` is read-only, or has a sender that would bypass the registry."""
        outbox = Outbox(self._settings.home)
        if not (outbox.unwritable_folder() or outbox.has_live_sender()):
            return {}
        home = self._undo.enter_context(tempfile.TemporaryDirectory(prefix="runlink-"))
        staying = {key: str(getattr(self._settings, key)) for key in ("artifacts", "catalog")}
        return {"RUNLINK_HOME": home} | {f"RUNLINK_{key.upper()}": staying[key] for key in staying if not setting(key)}

    def _notice_termination(self) -> None:
        airflows = signal.getsignal(signal.SIGTERM)
        if not callable(airflows) or threading.current_thread() is not threading.main_thread():
            return

        def on_termination(number: int, frame: Any) -> None:
            self._terminated = True
            airflows(number, frame)

        signal.signal(signal.SIGTERM, on_termination)


def _progress(run: Run) -> Json:
    return run.noted(now()) | {"eventType": "RUNNING"}


def _set_environment(values: dict[str, str] | dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
