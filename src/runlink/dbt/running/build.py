"""A scheduled dbt command: it runs in a folder of its own, and can pick up where an earlier one failed."""

import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.events import Run
from runlink.core.git import Source
from runlink.core.redaction import MASK
from runlink.core.settings import Settings
from runlink.dbt.project_cache import digest
from runlink.dbt.running import workspace
from runlink.dbt.running.command import Site, locate
from runlink.dbt.running.invocation import Invocation, Watcher
from runlink.dbt.running.options import Options
from runlink.dbt.running.process import Runner, describe_exit
from runlink.dbt.running.progress import Echo, Progress
from runlink.dbt.running.summary import Summary
from runlink.dbt.storage import Storage

log = logging.getLogger(__name__)

_STATE_FILES = ("manifest.json", "run_results.json", "sources.json")


class Attempt(msgspec.Struct):
    """What `dbt retry` needs of an earlier invocation. It is kept beside the artifacts, where any worker finds it."""

    run_results: msgspec.Raw
    written: list[str] = []
    """The tables that it built, and the attempts before it."""


class Build:
    def __init__(
        self,
        options: Options,
        settings: Settings,
        echo: Echo,
        open_storage: Callable[[str], Storage] = Storage,
        watcher: Watcher | None = None,
    ) -> None:
        self._options = options
        self._settings = settings
        self._echo = echo
        self._watcher = watcher
        self._open_storage = open_storage
        self._storage = open_storage(settings.artifacts)
        self._runner = Runner()

    def interrupt(self) -> None:
        self._runner.interrupt()

    def run(
        self, source: Source | None, task: Run | None = None, *, resume: str | None = None, save_as: str | None = None
    ) -> Summary:
        """`resume` names a failed attempt to carry on from, if it exists. `save_as` names this one, should it fail."""
        if save_as:
            self._storage.save(_attempt_name(save_as), None)  # An older attempt of this name must not be resumed.
        with tempfile.TemporaryDirectory(prefix="runlink-dbt-") as scratch:
            state = self._local_state(Path(scratch, "state"))
            site = locate(workspace.command_in(Path(scratch), self._options, state))
            if earlier := self._earlier_attempt(site, resume):
                _stage(earlier, site.target_dir, site.command.variables(), state)
                site = locate(site.another(*self._options.retry_arguments(), f"--target-path={site.target_dir}"))
            if not site.command.has_lineage:
                raise RunlinkError(f"{self._options.command!r} is not a command that builds, tests or compiles.")
            summary = self._invoke(site, source, task)
        summary.written_earlier = earlier.written if earlier else []
        # An interrupted run's results lack the nodes that never started, and a retry would leave them out.
        results = None if summary.interrupted else summary.files.get("run_results.json")
        attempt = Attempt(msgspec.Raw(results), summary.written()) if results else None
        if save_as and attempt and summary.failed:
            self._storage.save(_attempt_name(save_as), attempt)
        if summary.results and summary.command != "source freshness":
            self._storage.save(self._last_attempt_name(site), attempt)
        return summary

    def _invoke(self, site: Site, source: Source | None, task: Run | None) -> Summary:
        options, runner, settings = self._options, self._runner, self._settings
        invocation = Invocation(
            site, runner, self._echo, settings, source, options.namespace, self._storage, task, self._watcher
        )
        if options.deps and (code := runner.run(site.another("deps"), Progress(self._echo).feed)):
            raise RunlinkError(f"dbt deps {describe_exit(code)}. Its log is above.")
        key = digest([options.project_dir, site.command.executable, site.profile_name, options.target])
        parse = settings.home / "cache" / "dbt-parse" / f"{key}.msgpack"
        with workspace.reusing_parse(parse, site.target_dir, invocation.secrets):
            return invocation.run()

    def _earlier_attempt(self, site: Site, resume: str | None) -> Attempt | None:
        if resume and (attempt := self._storage.load(_attempt_name(resume), Attempt)):
            log.info("Resuming from the nodes that failed or were skipped in the last try.")
            return attempt
        if self._options.command != "retry":
            return None
        if not self._options.state and (attempt := self._storage.load(self._last_attempt_name(site), Attempt)):
            return attempt
        place = self._state_storage(self._options.state or "target")
        if results := place.read("run_results.json"):
            return Attempt(msgspec.Raw(results))
        raise RunlinkError(
            f"There is no run to retry in {place.url_of('')}. Give state: where its run_results.json is."
        )

    def _local_state(self, folder: Path) -> Path | None:
        """A copy, since the state may be remote, or the `latest` folder that another build is replacing."""
        if not self._options.state or self._options.command == "retry":
            return None
        place = self._state_storage(self._options.state)
        folder.mkdir()
        for name in _STATE_FILES:
            if data := place.read(name):
                (folder / name).write_bytes(data)
        if not any(folder.iterdir()):
            raise RunlinkError(f"There is no manifest.json in the state {place.url_of('')}.")
        return folder

    def _state_storage(self, state: str) -> Storage:
        for name in _STATE_FILES:  # The operator returns the URLs of files.
            state = state.removesuffix(f"/{name}")
        return self._open_storage(state if "://" in state else str(self._options.project_dir / state))

    def _last_attempt_name(self, site: Site) -> str:
        return _attempt_name(f"{site.project_name}/{site.profile_name}/{self._options.target}")


def _attempt_name(key: str) -> str:
    return f".memory/attempts/{digest(key)}.json"


def _stage(attempt: Attempt, target_dir: Path, variables: Mapping[str, Any], state: Path | None) -> None:
    """Put the results where `dbt retry` looks, with this invocation's values for those that were not kept."""
    try:
        results = msgspec.json.decode(attempt.run_results)
        arguments = results["args"]
        masked = [name for name, value in (arguments.get("vars") or {}).items() if value == MASK]
    except (msgspec.DecodeError, LookupError, TypeError, AttributeError):
        raise RunlinkError("The run_results.json to retry is cut short, or is not dbt's.") from None
    if lacking := [name for name in masked if name not in variables]:
        raise RunlinkError(
            f"The run to retry had vars, whose values are not kept. Give them again: {', '.join(lacking)}."
        )
    arguments["vars"] = (arguments.get("vars") or {}) | dict(variables)
    if state:
        arguments["state"] = str(state)
    (target_dir / "run_results.json").write_bytes(msgspec.json.encode(results))
