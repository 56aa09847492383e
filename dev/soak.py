"""Task runs on real Airflow, while the backend flaps and the scheduler and the sender are killed.

    python -m dev.soak [--tasks 2000] [--local]

Tasks run on a Celery worker with a disk of its own, and Runlink's only setting is the backend. With --local they run
beside the scheduler, and the store is a Runlink server that is killed too.

Exits 1 if a run that Airflow has a record of is missing, open, doubled or wrong, or if a process grows. The scheduler
and the sender are killed only in the first half, so that the second half can show growth.
"""

import argparse
import itertools
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import psycopg

from dev.cluster import BIN, Cluster, celery_broker, free_port, running_airflow
from tests.support.backend import Backend, Reply
from tests.support.cli import exported
from tests.support.postgres import running_postgres

TRIES_IN_A_DAG_RUN = 25
DAG = f"""
import os
from datetime import timedelta
from airflow.sdk import DAG, Asset, BaseOperator

class Work(BaseOperator):
    def execute(self, context):
        if self.task_id == "killed":
            os.kill(os.getpid(), 9)
        if self.task_id == "flaky" and context["ti"].try_number == 1:
            raise ValueError("not yet")

with DAG("soak", max_active_runs=2):
    for number in range({TRIES_IN_A_DAG_RUN - 4}):
        Work(task_id=f"t{{number}}")
    Work(task_id="writes", outlets=[Asset("s3://lake/soak")])
    Work(task_id="flaky", retries=1, retry_delay=timedelta())
    Work(task_id="killed") >> Work(task_id="after_killed")
"""
# Tasks are forked from the scheduler or the worker, so what it has loaded they need not load again.
WARM_UP = """
import sys

if sys.argv[1:2] in (["scheduler"], ["celery"]):
    import airflow.dag_processing.bundles.local, airflow.dag_processing.dagbag, airflow.sdk.execution_time.task_runner
"""
SETTINGS = {
    "AIRFLOW__CORE__PARALLELISM": "4",
    "AIRFLOW__CORE__TASK_SUCCESS_OVERTIME": "10",
    "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING",
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.2",
    # So that a new scheduler soon takes over the tasks of a killed one.
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "5",
    "AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": "15",
    "AIRFLOW__SCHEDULER__SCHEDULER_HEARTBEAT_SEC": "2",
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "5",
}
RECORDS = """
select run_id, null, null, state from dag_run
union all select run_id, task_id, try_number, state from task_instance
union all select run_id, task_id, try_number, state from task_instance_history
"""
ENDINGS = {"success": "COMPLETE", "failed": "FAIL", "upstream_failed": "ABORT"}
FLAP_SECONDS = 3
SETTLE_SECONDS = 120

Place = tuple[str, str | None, int | None]
"""Airflow's name for a run: the DAG run, and for a try the task and its number."""


class Usage(NamedTuple):
    megabytes: float
    threads: float
    files: float

    @classmethod
    def of(cls, process: psutil.Process) -> "Usage":
        return cls(process.memory_info().rss / 2**20, process.num_threads(), process.num_fds())

    @classmethod
    def typical(cls, samples: list["Usage"]) -> "Usage":
        return cls(*map(statistics.median, zip(*samples, strict=True)))


FLAT = Usage(megabytes=8, threads=1, files=4)
"""The growth that is put down to caches, and to connections that are open at the moment."""


class Store:
    """`runlink serve`, with a home of its own."""

    def __init__(self, home: Path) -> None:
        self._port, self._log = free_port(), home.with_suffix(".log")
        self.url = f"http://127.0.0.1:{self._port}"
        self.env = {"AIRFLOW_HOME": str(home)}
        self._start()

    def _start(self) -> None:
        with self._log.open("ab") as log:
            command = [BIN / "runlink", "serve", "--port", str(self._port)]
            self._process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def restart(self) -> None:
        self.close()
        self._start()


class Soak:
    def __init__(
        self, airflow: Cluster, database: psycopg.Connection[Any], backend: Backend, store: Store | None
    ) -> None:
        self.airflow, self.database, self.backend, self.store = airflow, database, backend, store
        self.usage: dict[str, list[Usage]] = defaultdict(list)

    def run(self, tasks: int, seconds: float) -> None:
        dag_runs = -(-tasks // TRIES_IN_A_DAG_RUN)
        for _ in range(dag_runs):
            self.airflow.trigger("soak")
        kills, weather, flapped_at = self._kills(tasks), self._weather(), 0.0

        def step() -> bool:
            nonlocal flapped_at
            if time.monotonic() > flapped_at + FLAP_SECONDS:
                next(weather)
                flapped_at = time.monotonic()
            done = self._count("task_instance where state in ('success', 'failed', 'upstream_failed')")
            if kills and done >= kills[0][0] * tasks and (sender := self._sender()):
                _, name, kill = kills.pop(0)
                print(f"{done:>6} tasks done: killing the {name}", flush=True)
                kill(sender)
            if done > 0.6 * tasks and (sender := self._sender()):
                self.usage["scheduler"].append(Usage.of(self._scheduler()))
                self.usage["sender"].append(Usage.of(sender))
            return self._count("dag_run where state in ('success', 'failed')") == dag_runs

        with closing(weather):
            self.airflow.until(step, "the last DAG run", seconds)

    def _kills(self, tasks: int) -> list[tuple[float, str, Callable[[psutil.Process], None]]]:
        """Each with the share of the tasks that must be done first."""
        server = self.store
        store = ("store", lambda _: server.restart()) if server else ("store's connections", self._cut_connections)
        victims = [("sender", psutil.Process.kill), store, ("scheduler", lambda _: self._restart_scheduler())]
        turns = victims * min(3, 1 + tasks // 500)
        early = [(0.45 * number / len(turns), *victim) for number, victim in enumerate(turns, 1)]
        return [*early, (0.7, *store), (0.9, *store)]

    def _weather(self) -> Iterator[None]:
        """Between spells of health the backend is overloaded, then limits the rate, then refuses connections."""
        try:
            for reply in itertools.cycle([503, Reply(429, {"Retry-After": "1"}), None]):
                yield
                self.backend.fault = lambda _, reply=reply: reply
                if reply is None:
                    self.backend.stop()
                yield
                self._heal()
        finally:
            self._heal()

    def _heal(self) -> None:
        self.backend.fault = None
        self.backend.stop()
        self.backend.start()

    def _restart_scheduler(self) -> None:
        self.airflow.stop("scheduler")
        self.airflow.start_scheduler()

    def _cut_connections(self, sender: psutil.Process) -> None:
        ports = [each.laddr.port for each in sender.net_connections()]
        cut = "select pg_terminate_backend(pid) from pg_stat_activity where client_port = any(%s)"
        self.database.execute(cut, [ports])

    def _scheduler(self) -> psutil.Process:
        return psutil.Process(self.airflow.processes["scheduler"].pid)

    def _sender(self) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess):
            return next(
                (each for each in self._scheduler().children() if "-- runlink" in " ".join(each.cmdline())), None
            )
        return None

    def _count(self, rows: str) -> int:
        return int(self.database.execute(f"select count(*) from {rows}").fetchall()[0][0])

    def report(self) -> bool:
        records = {(run, task, number): state for run, task, number, state in self.database.execute(RECORDS)}
        print(f"Airflow has {len(records):,} runs, of which {sum(bool(number) for *_, number in records):,} are tries.")
        sound = True
        sources = {"backend": self.backend.events.copy, "store": lambda: exported(env=(self.store or self.airflow).env)}
        for name, events in sources.items():
            with suppress(TimeoutError):
                self.airflow.until(lambda events=events: _all_closed(records, events()), name, SETTLE_SECONDS)
            faults = compare(records, received := events())
            print(f"{name}: {len(received):,} events;", ", ".join(f"{len(v)} {k}" for k, v in faults.items()))
            for kind, places in faults.items():
                for place in places[:5]:
                    print(f"  {kind}: {place}, which Airflow has as {records.get(place)}")
            sound &= not any(faults.values())
        batches = "variable where key like '%runlink.outbox.%'"
        with suppress(TimeoutError):
            self.airflow.until(lambda: not self._count(batches), "the removal of relayed batches", SETTLE_SECONDS)
        print(f"{(left := self._count(batches))} relayed batches are left in Airflow's database.")
        return all([sound, not left, *(_is_flat(name, self.usage[name]) for name in ("scheduler", "sender"))])


def compare(records: dict[Place, str], events: list[dict[str, Any]]) -> dict[str, list[Place]]:
    """Delivery is at least once, so a repeated event is no fault. A second run ID or a second outcome is."""
    run_ids, kinds = defaultdict(set), defaultdict(set)
    for event in events:
        facet = event["run"]["facets"]["runlink_airflow"]
        place = (facet["dagRunId"], facet.get("taskId"), facet.get("tryNumber"))
        run_ids[place].add(event["run"]["runId"])
        kinds[place].add(event["eventType"])
    endings = {place: seen & {*ENDINGS.values()} for place, seen in kinds.items()}
    return {
        "missing": [place for place in records if "START" not in kinds.get(place, ())],
        "open": [place for place, seen in endings.items() if not seen],
        "doubled": [place for place, seen in endings.items() if len(seen) > 1 or len(run_ids[place]) > 1],
        "wrong": [place for place, seen in endings.items() if seen and ENDINGS.get(records.get(place, "")) not in seen],
    }


def _all_closed(records: dict[Place, str], events: list[dict[str, Any]]) -> bool:
    faults = compare(records, events)
    return not (faults["missing"] or faults["open"])


def _is_flat(name: str, samples: list[Usage]) -> bool:
    third = max(1, len(samples) // 3)
    before, after = Usage.typical(samples[:third]), Usage.typical(samples[-third:])
    flat = all(new - old <= limit for old, new, limit in zip(before, after, FLAT, strict=True))
    changes = (f"{old:.0f} to {new:.0f} {unit}" for old, new, unit in zip(before, after, Usage._fields, strict=True))
    print(f"{name}: {', '.join(changes)}: {'flat' if flat else 'GROWS'}")
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=2000, help="How many tries to run.")
    parser.add_argument("--minutes", type=float, default=90, help="Give up on the tasks after this long.")
    parser.add_argument("--local", action="store_true", help="Use LocalExecutor and a Runlink server.")
    parser.add_argument("--folder", type=Path, help="A new folder in which to keep the logs and the store.")
    options, began = parser.parse_args(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    with ExitStack() as stack:
        folder = (options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        for path, text in {"dags/soak.py": DAG, "airflow/plugins/warm_up.py": WARM_UP}.items():
            (folder / path).parent.mkdir(parents=True)
            (folder / path).write_text(text)
        url = stack.enter_context(running_postgres()).url()
        backend = stack.enter_context(Backend())
        store = stack.enter_context(closing(Store(folder / "store"))) if options.local else None
        env = SETTINGS | {
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url.replace(":", "+psycopg:", 1),
            "RUNLINK_TRANSPORT": backend.transport(),
        }
        env |= {"RUNLINK_STORE": store.url} if store else stack.enter_context(celery_broker())
        airflow = stack.enter_context(running_airflow(folder / "airflow", folder / "dags", env))
        if not store:
            airflow.start_worker(folder / "worker", concurrency=4)
        soak = Soak(airflow, stack.enter_context(psycopg.connect(url, autocommit=True)), backend, store)
        soak.run(options.tasks, options.minutes * 60)
        passed = soak.report()
    print(f"{'Passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
