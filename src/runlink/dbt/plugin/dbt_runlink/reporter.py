"""Reports someone's own dbt command to an observer process, and holds its end until that has recorded it.

It prints nothing, raises nothing, and never waits while dbt builds.
"""

from __future__ import annotations

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbt.adapters.factory import get_adapter
from dbt_common.events.event_manager_client import add_callback_to_manager
from dbt_common.events.functions import get_metadata_vars, msg_to_json
from dbt_common.invocation import get_invocation_id

from .server import Server

_COMMANDS = ("build", "run", "test", "seed", "snapshot", "retry", "freshness")
_EVENTS = ("NodeStart", "NodeFinished", "MainEncounteredError")
_STAMP = "DBT_ENV_CUSTOM_ENV_"
_START_SECONDS = 30


def report(context: Any, watch: dict[str, Any]) -> None:
    if context.command.name in _COMMANDS and not _is_under_dbt_ol():
        Reporter(context, watch).begin()


class Observer:
    """The process, behind two queues, so that dbt can give up on it."""

    def __init__(self, python: str, log_file: Path) -> None:
        with log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [python, "-P", "-m", "runlink.dbt.observing.observer"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
                start_new_session=True,
            )
        self.outgoing: queue.SimpleQueue[str] = queue.SimpleQueue()
        """An empty text closes it."""
        self._incoming: queue.SimpleQueue[str] = queue.SimpleQueue()
        for work in (self._write, self._read):
            threading.Thread(target=work, name="runlink", daemon=True).start()

    def lines(self, seconds: float) -> Iterator[str]:
        """Until it exits, or time is up."""
        limit = time.monotonic() + seconds
        with suppress(queue.Empty):
            while line := self._incoming.get(timeout=max(0, limit - time.monotonic())):
                yield line
            self._incoming.put("")

    def has_exited(self) -> bool:
        return self._process.returncode is not None

    def _write(self) -> None:
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as pipe:
            while text := self.outgoing.get():
                pipe.write(text)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            for line in pipe:
                self._incoming.put(line)
        self._process.wait()
        self._incoming.put("")


class Reporter:
    def __init__(self, context: Any, watch: dict[str, Any]) -> None:
        self._context = context
        self._watch = watch
        self._began = time.monotonic()
        project = context.obj["project"]
        self._root = Path(project.project_root).absolute()
        self._target = self._root / project.target_path
        log_file = Path(watch["log_file"])
        log_file.parent.mkdir(parents=True, exist_ok=True)
        self._is_first = False
        with suppress(FileExistsError):
            log_file.touch(exist_ok=False)
            self._is_first = True
        self._observer = Observer(watch["python"], log_file)
        # Other commands may be writing to the same target folder.
        self._copies = Path(tempfile.mkdtemp(prefix="runlink-dbt-"))
        self._stamps: dict[str, str] = {}
        self._first_node = threading.Lock()

    def begin(self) -> None:
        greeting = {"arguments": self._arguments(), "copies": str(self._copies), "is_first": self._is_first}
        self._observer.outgoing.put(json.dumps(greeting) + "\n")
        self._context.call_on_close(self._end)
        add_callback_to_manager(self._on_event)
        # With these in its artifacts, `runlink dbt ingest` gives the same runs again, and no second set.
        env = json.loads(next(self._observer.lines(self._patience(_START_SECONDS)), "{}"))
        self._stamps = {name.removeprefix(_STAMP): value for name, value in env.items()}
        get_metadata_vars().update(self._stamps)

    def _arguments(self) -> list[str]:
        """A command line that means the same, wherever each option came from."""
        flags, profile, name = self._context.obj["flags"], self._context.obj["profile"], self._context.command.name
        options = {
            "project-dir": self._root,
            "profiles-dir": flags.PROFILES_DIR,
            "profile": profile.profile_name,
            "target": profile.target_name,
            "vars": flags.VARS and json.dumps(flags.VARS, default=str),
            "state": getattr(flags, "STATE", None) or self._target,
            "defer-state": getattr(flags, "DEFER_STATE", None),
            "sample": getattr(flags, "SAMPLE", None),
        }
        words = ["source", name] if name == "freshness" else [name]
        for switch in ("defer", "empty", "full-refresh"):
            words.append(f"--{switch}" if getattr(flags, switch.upper().replace("-", "_"), None) else f"--no-{switch}")
        return words + [f"--{option}={value}" for option, value in options.items() if value]

    def _on_event(self, event: Any) -> None:
        if event.info.name not in _EVENTS:
            return
        with suppress(Exception):
            if event.info.name == "NodeStart" and self._first_node.acquire(blocking=False):
                self._copy_manifest()
            elif event.info.name == "NodeFinished":
                node = self._context.obj["manifest"].nodes[event.data.node_info.unique_id]
                _write(Path(node.get_target_write_path(str(self._copies), "compiled")), node.compiled_code.encode())
        with suppress(Exception):
            self._observer.outgoing.put(msg_to_json(event) + "\n")

    def _end(self) -> None:
        """dbt has said its last word, and still has its profile, its folder and its connection."""
        error = sys.exc_info()[1]
        is_interrupted = not isinstance(getattr(error, "exception", error), (Exception, type(None)))
        code = -signal.SIGINT if is_interrupted else getattr(error, "exit_code", 2) if error else 0
        try:
            with suppress(Exception):
                self._copy("run_results.json")
                self._copy("sources.json")
                self._copy_manifest()
            self._observer.outgoing.put(f"exit {int(code)}\n")
            with suppress(Exception):
                self._answer_queries()
        finally:
            self._observer.outgoing.put("")
            if self._observer.has_exited():  # One that gave up early has not removed what came after.
                shutil.rmtree(self._copies, ignore_errors=True)
            for name in self._stamps:
                get_metadata_vars().pop(name, None)

    def _answer_queries(self) -> None:
        patience = self._watch["patience"] + (time.monotonic() - self._began) / 10
        requests = self._observer.lines(self._patience(patience))
        if config := self._context.obj.get("runtime_config"):
            Server(get_adapter(config), config.threads, self._observer.outgoing.put).serve(requests)
        else:
            self._observer.outgoing.put("")
            list(requests)

    def _patience(self, seconds: float) -> float:
        deadline = self._watch["deadline"]
        return min(seconds, (deadline - time.time()) / 2) if deadline else seconds

    def _copy_manifest(self) -> None:
        with suppress(OSError):
            _write(self._copies / "partial_parse.msgpack", (self._target / "partial_parse.msgpack").read_bytes())
        if not self._copy("manifest.json"):
            self._context.obj["manifest"].write(str(self._copies / "unfinished"))
            (self._copies / "unfinished").replace(self._copies / "manifest.json")

    def _copy(self, name: str) -> bool:
        """Only if it is whole, and this command's."""
        with suppress(OSError, ValueError, LookupError):
            data = (self._target / name).read_bytes()
            if json.loads(data)["metadata"]["invocation_id"] == get_invocation_id():
                _write(self._copies / name, data)
                return True
        return False


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.part")
    unfinished.write_bytes(data)
    unfinished.replace(path)


def _is_under_dbt_ol() -> bool:
    """OpenLineage's wrapper reports the command itself."""
    with suppress(OSError):
        words = Path(f"/proc/{os.getppid()}/cmdline").read_text(errors="replace").split("\0")
        return any(Path(word).name == "dbt-ol" for word in words[:2])
    return False
