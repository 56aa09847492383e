"""Runs one dbt command, and records it. Nothing that goes wrong in the recording touches the command."""

import logging
import math
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from runlink.core import facets
from runlink.core.context import RunRef, nested, new_run_id
from runlink.core.errors import RunlinkError
from runlink.core.events import Run
from runlink.core.git import Source
from runlink.core.redaction import add_masker, redact
from runlink.core.settings import Settings
from runlink.core.times import now
from runlink.dbt.artifacts import Node, read_catalog
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.measuring.connection import Connection
from runlink.dbt.measuring.step import Measuring, allowed_seconds
from runlink.dbt.origin import Origin, invocation_job
from runlink.dbt.outcomes import EXECUTING_COMMANDS
from runlink.dbt.profiles import namespace_of
from runlink.dbt.project import Columns, Project
from runlink.dbt.running.command import Site
from runlink.dbt.running.process import Runner
from runlink.dbt.running.progress import LOG_SETTINGS, Echo, Progress
from runlink.dbt.running.recorder import Recorder
from runlink.dbt.running.summary import Summary
from runlink.dbt.running.uploads import Left, spare_storage, upload
from runlink.dbt.storage import LEFT_FOR_TASK, Storage
from runlink.dbt.target import TargetFolder, read_execution
from runlink.delivery.emit import emit

log = logging.getLogger(__name__)

Watcher = Callable[[Project, Iterable[str]], None]
"""Told from time to time, in another thread and only while dbt runs, which nodes have started."""

_PAUSE_SECONDS = 1.0
_CATALOG_SECONDS = 120


class Invocation:
    def __init__(
        self,
        site: Site,
        runner: Runner,
        echo: Echo,
        settings: Settings,
        source: Source | None,
        namespace: str | None = None,
        storage: Storage | None = None,
        task: Run | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        """`task` is the run that the nodes go under. Without one, the invocation is a run of its own."""
        self.site, command = site, site.command
        # The site's variables, since `dbt retry` has those of the run that it retries.
        self.secrets = Secrets(command.env, site.another().variables(), site.target)
        add_masker(self.secrets.mask)
        self._runner = runner
        self._settings = settings
        self._left_for_task = None if storage else command.env.get(LEFT_FOR_TASK)
        self._storage = storage or (spare_storage(settings) if self._left_for_task else Storage(settings.artifacts))
        self._task = task
        self._watcher = watcher
        own = RunRef(settings.namespace, invocation_job(site.project_name, command.name), new_run_id(now()))
        namespace = namespace or namespace_of(site.target, command.working_dir, site.profile_name)
        self._origin = Origin(task.context if task else nested(own), source, namespace)
        debug = command.is_on("debug") or command.option("log-level") == "debug"
        self._progress = Progress(echo, debug=debug, as_json=command.option("log-format") == "json")
        self._target = TargetFolder(site.target_dir, site.project_dir, self.secrets)
        self._recorder: Recorder | None = None

    def run(self) -> Summary:
        """An exception from outside, such as a task's timeout, is raised again once what had finished is recorded."""
        command, began = self.site.command, time.monotonic()
        env = {**command.env, **self._origin.to_env(), **self._origin.context.to_env()}
        if command.name in EXECUTING_COMMANDS:
            # The file's format would follow the other. dbt 2 refuses `debug`, which is what `default` means here.
            env |= LOG_SETTINGS | {"DBT_LOG_FORMAT_FILE": command.option("log-format-file") or "default"}
        if self._task is None:
            emit([self._origin.own_run(None, self._settings.environment).started(now())])
        follower = threading.Thread(target=self._follow, name="runlink-dbt", daemon=True)
        follower.start()
        code = 1
        try:
            code = self._runner.run(replace(command, env=env), self._progress.feed)
        finally:
            self._progress.over.set()
            follower.join()
            summary = Summary(command.name, self._origin, code, self._runner.interrupted, self._progress.last_error)
            self._conclude(summary, time.monotonic() - began)
        return summary

    def _follow(self) -> None:
        pause, is_over = _PAUSE_SECONDS, self._settings.disabled
        with _harmless("record nodes as they finish"):
            while not is_over:
                is_over = self._progress.over.wait(pause)
                began = time.thread_time()
                self._catch_up()
                pause = max(_PAUSE_SECONDS, time.thread_time() - began)

    def _catch_up(self) -> None:
        # In this order, so that every node that has finished has also started.
        finished, started = self._progress.finished.copy(), self._progress.started.copy()
        if started and self._recorder is None:
            with suppress(RunlinkError):  # dbt may be writing the manifest just now.
                self._start_recording(self._target.project(self._origin.namespace))
        if self._recorder:
            self._recorder.catch_up(started, finished)
            if self._watcher and not self._progress.over.is_set():
                self._watcher(self._recorder.project, started)

    def _start_recording(self, project: Project | None) -> None:
        if project and not self._recorder:
            self._recorder = Recorder(project, self.site, self._origin, self._settings, self._storage, self.secrets)

    def _conclude(self, summary: Summary, seconds: float) -> None:
        with _harmless("read dbt's artifacts"):
            summary.results = self._progress.finished
            summary.project = project = self._target.project(self._origin.namespace)
            if project and (execution := read_execution(self.site.target_dir, project.manifest, quiet=True)):
                # The log also has ephemeral models, which are not built.
                logged = {key: result for key, result in summary.results.items() if not _is_ephemeral(project, key)}
                summary.results, summary.flags = logged | execution.by_node(), execution.args or {}
        if summary.ran_nothing and not summary.failed and summary.command in EXECUTING_COMMANDS:
            log.warning("dbt %s ran zero nodes: nothing matched the selection.", summary.command)
        with _harmless("remove the secrets from dbt's artifacts"):
            summary.files = self._target.scrubbed()
        if self._settings.disabled:
            return
        with _harmless("record the invocation"):
            self._record(summary)
        with _harmless("keep dbt's artifacts"):
            self._keep(summary)
        with _harmless("measure the tables"):
            if self._recorder:
                self._measure(Measuring(self._recorder, summary, self._settings, self._storage), seconds)
        self._sign_off(summary)

    def _record(self, summary: Summary) -> None:
        self._start_recording(summary.project)
        if self._recorder:
            self._recorder.finish(summary, self._progress.started, self._ask_warehouse)
        elif not summary.failed:
            log.warning("dbt wrote no manifest.json in %s, so no node is recorded.", self.site.target_dir)

    def _keep(self, summary: Summary) -> None:
        if summary.files:
            is_whole = not summary.interrupted and (len(summary.files) > 1 or not summary.failed)
            spare = spare_storage(self._settings)
            summary.artifacts = upload(summary.files, self._origin.context.run, self._storage, spare, latest=is_whole)
            if self._left_for_task:
                Left(self._origin.context, summary.files, is_whole).save(self._left_for_task)
        if self._recorder:
            self._recorder.cache.save()

    def _measure(self, measuring: Measuring, building: float) -> None:
        """The summary is settled, so an interruption now ends only the measuring."""
        # Airflow's `execution_timeout` is this timer, and it would fail the task.
        timeout = signal.getitimer(signal.ITIMER_REAL)[0] or math.inf
        seconds = min(allowed_seconds(self._settings.measure_seconds, building), timeout / 2)
        measuring.run(Connection(self.site.another("parse"), lambda: self._runner.interrupted), seconds)

    def _sign_off(self, summary: Summary) -> None:
        metadata = summary.project.manifest.metadata if summary.project else None
        run = self._task or self._origin.own_run(metadata.dbt_version if metadata else None, self._settings.environment)
        run.run_facets |= facets.custom(
            "runlink_dbt",
            invocationId=metadata.invocation_id if metadata else None,
            command=summary.command,
            project=self.site.project_name,
        )
        if summary.artifacts:
            run.run_facets |= facets.custom("runlink_artifacts", files=summary.artifacts)
        if self._task:
            emit([run.noted(now())])
        elif summary.failed:
            emit([run.closed(now(), "failed", summary.error())])
        else:
            emit([run.closed(now(), "succeeded", wrote=False)])

    def _ask_warehouse(self, nodes: list[Node]) -> Mapping[str, Columns]:
        log.info("Asking the warehouse for the columns of %d tables, which are then remembered.", len(nodes))
        # Selecting a model would compile it, and compiling can run queries.
        scope = ["--select", "source:*"] if all(node.kind == "source" for node in nodes) else ["--no-compile"]
        with tempfile.TemporaryDirectory(prefix="runlink-catalog-") as folder, _harmless("ask for source columns"):
            with suppress(FileNotFoundError):
                shutil.copy(self.site.target_dir / "partial_parse.msgpack", folder)
            words = ["docs", "generate", *scope, "--target-path", folder, "--log-level-file", "none", "--quiet"]
            said = Progress(lambda level, text: log.info("%s", text))
            self._runner.run(self.site.another(*words), said.feed, timeout=_CATALOG_SECONDS)
            return read_catalog(Path(folder, "catalog.json"))
        return {}


@contextmanager
def _harmless(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("Runlink could not %s: %s", what, redact(str(error)), exc_info=not isinstance(error, RunlinkError))


def _is_ephemeral(project: Project, key: str) -> bool:
    return key in project.nodes and project.nodes[key].is_ephemeral
