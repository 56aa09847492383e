"""A real Airflow on loopback, for the demo, the tests and the benchmarks.

with running_airflow(folder, dags, {"RUNLINK_ENVIRONMENT": "test"}) as airflow:
    run_id = airflow.trigger("shop")
    assert airflow.wait("shop", run_id) == "success", airflow.task_log("shop", run_id, "build")
"""

import base64
import json
import os
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import psutil

from dev.bench.harness import CACHE

T = TypeVar("T")

BIN = Path(sys.executable).parent
USERS = {"admin": "admin", "viewer": "viewer"}
"""Each user's name is also its role and its password."""

_SETTINGS = {
    "AIRFLOW__API__WORKERS": "1",
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "240",
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
    "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    "AIRFLOW__CORE__PARALLELISM": "3",
    "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(f"{name}:{name}" for name in USERS),
    "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "240",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
    "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "NO_PROXY": "127.0.0.1,localhost",
}


def wait_until(condition: Callable[[], T], what: str, timeout: float = 300) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:.0f} s for {what}.")
        time.sleep(0.4)
    return value


class Cluster:
    """One Airflow home. `env` makes any process, such as `runlink`, a part of it."""

    def __init__(self, folder: Path, dags: Path, env: Mapping[str, str] | None = None) -> None:
        self.folder = folder = folder.absolute()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "RUNLINK_"))}
        self.env = {
            **inherited,
            **_SETTINGS,
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "AIRFLOW_HOME": str(folder),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags.absolute()),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            # Components that start together would each generate a key of their own.
            "AIRFLOW__CORE__FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(folder / "passwords.json"),
            **(env or {}),
        }
        self.home = Path(self.env.get("RUNLINK_HOME") or folder / "runlink")
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self._tokens: dict[str, str] = {}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "passwords.json").write_text(json.dumps(USERS))

    def migrate(self) -> None:
        """Make the metadata database. That is all that `cli("dags", "test", ...)` needs."""
        if "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN" in self.env:
            self.cli("db", "migrate")
            return
        database, cached = self.folder / "airflow.db", CACHE / f"airflow-{version('apache-airflow-core')}.db"
        if database.exists():
            return
        if cached.exists():
            shutil.copyfile(cached, database)
            return
        self.cli("db", "migrate")
        CACHE.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(database)) as connection:  # A file copy would miss the write-ahead log.
            connection.execute("vacuum into ?", [str(copy := cached.with_suffix(f".{os.getpid()}"))])
        copy.replace(cached)

    def cli(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [BIN / "airflow", *arguments], env=self.env, cwd=self.folder, capture_output=True, text=True, check=False
        )
        if check and done.returncode:
            raise RuntimeError(f"airflow {' '.join(arguments)} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
        return done

    def start(self, command: str, *arguments: str, env: Mapping[str, str] | None = None, name: str = "") -> None:
        """Run an Airflow command in the background, as the component `name`, which is the command's by default."""
        name = name or command
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [BIN / "airflow", command, *arguments],
                env=self.env | dict(env or {}),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def start_scheduler(self) -> None:
        self.start("scheduler", "--skip-serve-logs")

    def start_worker(self, home: Path, concurrency: int = 1) -> None:
        """A Celery worker with a Runlink home of its own, as on another machine."""
        quiet = ["--skip-serve-logs", "--without-mingle", "--without-gossip"]
        env = {"RUNLINK_HOME": str(home), "C_FORCE_ROOT": "1"}
        self.start("celery", "worker", "--concurrency", str(concurrency), *quiet, env=env)

    def stop(self, name: str) -> None:
        """Kill a component and all that it started, some of which have left its process group."""
        process = self.processes.pop(name)
        with suppress(psutil.NoSuchProcess):
            descendants = psutil.Process(process.pid).children(recursive=True)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            for descendant in descendants:
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
        process.wait()

    def close(self) -> None:
        for name in list(self.processes):
            self.stop(name)
        self._client.close()

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def until(self, condition: Callable[[], T], what: str, timeout: float = 300) -> T:
        """As `wait_until`, but gives up at once when a component has died."""

        def checked() -> T:
            for name, process in self.processes.items():
                if process.poll() is not None:
                    raise RuntimeError(f"The {name} exited:\n{self.log(name)[-4000:]}")
            return condition()

        return wait_until(checked, what, timeout)

    def token(self, user: str = "admin") -> str:
        """Log in. The result serves as a bearer token, and as a browser's `_token` cookie."""
        if user not in self._tokens:
            response = self._client.post("/auth/token", json={"username": user, "password": USERS[user]})
            self._tokens[user] = response.raise_for_status().json()["access_token"]
        return self._tokens[user]

    def request(self, method: str, path: str, *, user: str | None = "admin", **options: Any) -> httpx.Response:
        """Call any path of the API server; with `user=None`, without logging in."""
        login = {"Authorization": f"Bearer {self.token(user)}"} if user else {}
        return self._client.request(method, path, headers=login | options.pop("headers", {}), **options)

    def api(self, method: str, path: str, body: Any = None) -> Any:
        """Call a path under /api/v2."""
        response = self.request(method, f"/api/v2/{path}", json=body)
        if response.is_error:
            raise RuntimeError(f"{method} {path} answered {response.status_code}: {response.text}")
        return response.json() if response.content else None

    def wait_for_dag(self, dag_id: str) -> None:
        def parsed() -> bool:
            if self.request("GET", f"/api/v2/dags/{dag_id}").is_success:
                return True
            if errors := self.api("GET", "importErrors")["import_errors"]:
                raise RuntimeError(f"{errors[0]['filename']} cannot be imported:\n{errors[0]['stack_trace']}")
            return False

        self.until(parsed, f"the DAG {dag_id}")

    def trigger(self, dag_id: str, **fields: Any) -> str:
        """Start a run, and return its Airflow run ID. `fields` are the API's: conf, logical_date, dag_run_id."""
        self.wait_for_dag(dag_id)
        return str(self.api("POST", f"dags/{dag_id}/dagRuns", {"logical_date": None, **fields})["dag_run_id"])

    def wait(self, dag_id: str, run_id: str, timeout: float = 300) -> str:
        """Wait for a run to end, and return `success` or `failed`."""

        def ended() -> str:
            state = self.api("GET", run_path(dag_id, run_id))["state"]
            return str(state) if state in ("success", "failed") else ""

        return self.until(ended, f"the end of {dag_id} {run_id}", timeout)

    def tasks(self, dag_id: str, run_id: str) -> list[dict[str, Any]]:
        return list(self.api("GET", f"{run_path(dag_id, run_id)}/taskInstances")["task_instances"])

    def task_log(self, dag_id: str, run_id: str, task_id: str, try_number: int = 1, map_index: int = -1) -> str:
        """A try's log file, as JSON Lines."""
        folder = self.folder / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}" / f"task_id={task_id}"
        if map_index >= 0:
            folder /= f"map_index={map_index}"
        return (folder / f"attempt={try_number}.log").read_text(errors="replace")

    def is_up(self) -> bool:
        try:
            return self._client.get("/api/v2/version").is_success
        except httpx.TransportError:
            return False


def run_path(dag_id: str, run_id: str) -> str:
    return f"dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"


@contextmanager
def running_airflow(
    folder: Path, dags: Path, env: Mapping[str, str] | None = None, *, scheduler: bool = True
) -> Iterator[Cluster]:
    """An API server, a DAG processor and a scheduler, with `folder` as their home. DAG files are parsed once."""
    cluster = Cluster(folder, dags, env)
    try:
        cluster.migrate()
        cluster.start("api-server", "-H", "127.0.0.1", "-p", str(cluster.port))
        cluster.start("dag-processor")
        if scheduler:
            cluster.start_scheduler()
        cluster.until(cluster.is_up, "the API server")
        yield cluster
    finally:
        cluster.close()


@contextmanager
def celery_broker(redis: str = "redis-server") -> Iterator[dict[str, str]]:
    """Redis on loopback, and the settings that make Airflow use Celery with it."""
    port = free_port()
    command = [redis, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--loglevel", "warning"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield {
                "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
                "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{port}/0",
                "AIRFLOW__CELERY__RESULT_BACKEND": f"redis://127.0.0.1:{port}/1",
                "AIRFLOW__CELERY__OPERATION_TIMEOUT": "60",
                "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
            }
        finally:
            process.kill()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
