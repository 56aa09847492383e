"""The process that records one dbt command, from what the plugin inside that command sends it.

It is an `Invocation` whose dbt is already running. It has a session of its own, so it outlives a dbt that is killed.
"""

import logging
import math
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from runlink.core.context import current_run
from runlink.core.errors import RunlinkError
from runlink.core.events import Run
from runlink.core.git import DagCode, project_source
from runlink.core.redaction import redact
from runlink.core.settings import Settings, load_settings
from runlink.core.wording import count
from runlink.dbt.artifacts import Node
from runlink.dbt.measuring.connection import Channel, Connection
from runlink.dbt.measuring.step import Measuring, allowed_seconds
from runlink.dbt.observing.watch import RECORDED, Watch
from runlink.dbt.origin import STAMPS
from runlink.dbt.project import Columns
from runlink.dbt.project_cache import digest
from runlink.dbt.running.command import Command, locate
from runlink.dbt.running.invocation import Invocation
from runlink.dbt.running.process import Runner
from runlink.dbt.storage import Storage
from runlink.measure.reader import NotRead

log = logging.getLogger("runlink.dbt.observing")

_END = b"exit "
_COLUMNS_SECONDS = 30


class Greeting(msgspec.Struct):
    arguments: list[str]
    copies: str
    """The folder into which the plugin puts this command's artifacts, and no other's."""
    is_first: bool
    """In its task."""


class Budget:
    """One time budget for measuring, for all the dbt commands of a DAG run. Two at once may each use what is left."""

    def __init__(self, storage: Storage, dag_run_id: str, least: float) -> None:
        self._storage = storage
        self._name = f".memory/attempts/{digest(['budget', dag_run_id])}.json"  # `prune` removes these.
        self._least = least

    def left(self, building: float) -> float:
        """For a command that has just built for so long."""
        built, measured = self._spent()
        return allowed_seconds(self._least, built + building) - measured

    def add(self, building: float, measuring: float) -> None:
        built, measured = self._spent()
        self._storage.save(self._name, (built + building, measured + measuring))

    def _spent(self) -> tuple[float, float]:
        return self._storage.load(self._name, tuple[float, float]) or (0, 0)


class RunningDbt(Runner):
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing

    def run(self, command: Command, on_line: Callable[[bytes], None], timeout: float | None = None) -> int:
        """Lets dbt go on, and follows it to its end. From then on, dbt answers queries on `channel`."""
        code = -signal.SIGINT  # Unless dbt lives to say otherwise.
        with suppress(BrokenPipeError):
            stamps = {name: value for name, value in command.env.items() if name.startswith(STAMPS)}
            self._outgoing.write(msgspec.json.encode(stamps) + b"\n")
            self._outgoing.flush()
        for line in self._incoming:
            if line.startswith(_END):
                code = int(line.removeprefix(_END))
                break
            on_line(line)
        self.interrupted = code < 0
        self.channel = Channel(self._outgoing, self._incoming)
        return code


class Observed(Invocation):
    """Its queries go through the dbt that it observes: another would take seconds to start, and find DuckDB locked."""

    def __init__(self, greeting: Greeting, dbt: RunningDbt, watch: Watch, settings: Settings) -> None:
        site = locate(Command("dbt", [*greeting.arguments, f"--target-path={greeting.copies}"], os.environ, Path.cwd()))
        # Cosmos runs dbt in a temporary folder of links to the project's files.
        real = (site.project_dir / "dbt_project.yml").resolve().parent
        dag = DagCode(watch.dag_file, watch.bundle_folder, watch.bundle_version)
        source = project_source(real, dag, settings.git_sha)
        # A run has one set of artifacts, so a task's later commands are runs of their own under it.
        task = Run(context) if greeting.is_first and (context := current_run()) else None
        super().__init__(site._replace(project_dir=real), dbt, lambda *_: None, settings, source, task=task)
        self._dbt = dbt
        self._deadline = watch.deadline or math.inf
        self._budget = Budget(self._storage, watch.dag_run_id, settings.measure_seconds)

    def _ask_warehouse(self, nodes: list[Node]) -> Mapping[str, Columns]:
        found: dict[str, Columns] = {}
        limit = time.monotonic() + min(_COLUMNS_SECONDS, self._spare_seconds())
        with Connection(self._dbt.channel, lambda: False) as connection:
            connection.start()
            for node in filter(lambda node: node.relation_name, nodes):
                with suppress(NotRead):
                    sql = f"select * from {node.relation_name} where 1 = 0 limit 0"
                    # Only the names: a driver's words for types, such as LONGINTEGER, are not the warehouse's.
                    found[node.unique_id] = dict.fromkeys(connection.types(sql, limit - time.monotonic()))
        return found

    def _measure(self, measuring: Measuring, building: float) -> None:
        began, seconds = time.monotonic(), min(self._budget.left(building), self._spare_seconds())
        measuring.run(Connection(self._dbt.channel, lambda: False), seconds)
        if self._settings.measure:
            self._budget.add(building, time.monotonic() - began)

    def _spare_seconds(self) -> float:
        """The task may have more to do before its timeout."""
        return (self._deadline - time.time()) / 4


def main() -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("runlink").setLevel(logging.INFO)
    watch, outgoing = Watch.inherited(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints is not a request.
    greeting = msgspec.json.decode(sys.stdin.buffer.readline(), type=Greeting)
    try:
        observed = Observed(greeting, RunningDbt(sys.stdin.buffer, outgoing), watch, load_settings())
        summary = observed.run()
        log.info("%s %s, with %s.", RECORDED, summary.command, count(len(summary.results), "result"))
    except RunlinkError as error:
        log.warning("Runlink could not record dbt: %s", redact(str(error)))
    finally:
        shutil.rmtree(greeting.copies, ignore_errors=True)


if __name__ == "__main__":
    main()
    os._exit(0)  # A thread is still reading standard input.
