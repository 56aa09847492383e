"""A private PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from dev.cluster import free_port
from tests.support.needs import program


@dataclass
class Postgres:
    port: int
    host: str = "127.0.0.1"
    user: str = "runlink"
    password: str = "canary-pg-password"

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def new_database(self):
        name = f"db_{uuid.uuid4().hex[:10]}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"create database {name}")
        return name


@contextmanager
def running_postgres(*, durable=False):
    folder = Path(program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))).parent
    server = Postgres(free_port())
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="runlink-pg-") as scratch:
        Path(scratch, "password").write_text(server.password)
        if user:
            shutil.chown(scratch, user)

        def run(name, *arguments):
            subprocess.run(
                [folder / name, "-D", "data", *arguments], user=user, cwd=scratch, check=True, capture_output=True
            )

        run("initdb", "-U", server.user, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")
        options = f"-p {server.port} -h {server.host} -k {scratch} -c fsync={'on' if durable else 'off'}"
        options += " -c shared_preload_libraries=pg_stat_statements"
        run("pg_ctl", "-o", options, "-l", "log", "-w", "start")
        try:
            yield server
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
