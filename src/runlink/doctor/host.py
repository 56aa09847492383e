"""What Runlink lacks in the Airflow that it is installed in."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

from runlink.core.settings import AIRFLOWS_STORE, Settings
from runlink.dbt.observing import cosmos
from runlink.store.database import StoreError
from runlink.store.default_store import SCHEMA, locate, store_file

Fault = tuple[str, str, str]
"""The check, what is wrong, and the fix."""


def default_store_risks(settings: Settings) -> Iterator[Fault]:
    if not settings.store.startswith(AIRFLOWS_STORE):
        return
    file = store_file(settings.store)
    with suppress(StoreError):  # The check of the store reports it.
        if locate(settings.store).startswith("sqlite"):
            yield (
                "store",
                f"History is a file on the scheduler's disk, {file}. A replaced pod loses it, and the API server "
                "and tasks on other machines cannot read it.",
                f"Set `store` to a PostgreSQL URL. If Airflow's database is PostgreSQL, you can instead run there: "
                f"CREATE SCHEMA {SCHEMA} AUTHORIZATION <Airflow's role>. Then restart Airflow.",
            )
        elif file.exists():
            fix = "The scheduler copies the file in its own `home` when it starts. Its log tells how that goes."
            yield "store", f"The history in {file} has not been copied to Airflow's database.", fix


def missing_private_names() -> Iterator[Fault]:
    for missing, loss in _losses() if find_spec("airflow") else ():
        fix = "Upgrade Runlink, or use a version of Airflow that it is tested with."
        yield "Airflow", f"This Airflow is not as Runlink expects: {missing}. {loss}", fix


def unknown_cosmos() -> Iterator[Fault]:
    with suppress(PackageNotFoundError):
        if not cosmos.is_understood(found := version(cosmos.PACKAGE)):
            known = " to ".join(".".join(map(str, release)) for release in (cosmos.OLDEST, cosmos.NEWEST))
            problem = f"Runlink understands Cosmos {known}, and this is {found}. Tables may be recorded twice."
            yield "Cosmos", problem, "Upgrade Runlink, or use one of those versions."


@cache
def _losses() -> list[list[str]]:
    """In a process and a home of its own, since importing Airflow writes files and sets up logging."""
    with tempfile.TemporaryDirectory() as home:
        env = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        command = [sys.executable, "-P", "-m", "runlink.airflow._compat.private_names"]
        done = subprocess.run(command, env=env | {"AIRFLOW_HOME": home}, capture_output=True, text=True, check=False)
    if done.returncode:
        return [[done.stderr.strip().rpartition("\n")[2], "Nothing may be recorded."]]
    losses: list[list[str]] = json.loads(done.stdout.splitlines()[-1])
    return losses
