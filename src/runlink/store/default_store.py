"""The store of an Airflow that runs on several machines and has no `store` setting.

A file would be on one machine only. So it is a schema in Airflow's PostgreSQL, or else the scheduler's own file.
"""

import shlex
import subprocess
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.engine import make_url

from runlink.core.settings import AIRFLOWS_STORE, STORE_FILE, airflow_setting, has_remote_executor
from runlink.store.database import StoreError, postgres_engine

SCHEMA = "runlink"
_MAY_USE = sa.text(
    f"SELECT to_regnamespace('{SCHEMA}') IS NOT NULL OR has_database_privilege(current_database(), 'CREATE')"
)


def locate(setting: str) -> str:
    """The URL of the real store. Raises if this process cannot reach it."""
    if url := schema_url():
        return url
    file = store_file(setting)
    # Only a scheduler has this folder. An earlier release may have left an empty store on a worker.
    if file.exists() and (file.parent / "airflow").is_dir():
        return f"sqlite:///{file}"
    raise StoreError(
        "This process cannot reach the scheduler's store. Set `store` to a PostgreSQL URL or a Runlink server that "
        "every machine can reach. `runlink doctor` on the scheduler says where history is now."
    )


def store_file(setting: str) -> Path:
    return Path(setting.removeprefix(AIRFLOWS_STORE)) / STORE_FILE


def schema_url() -> str | None:
    """None unless Airflow's database is PostgreSQL, and its role has the schema or may create it."""
    database = _airflows_database() if has_remote_executor() else ""
    if not database.startswith("postgres"):
        return None
    url = make_url(database)
    engine = postgres_engine(url)
    try:
        with engine.connect() as connection:
            may_use = connection.execute(_MAY_USE).scalar()
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        raise StoreError(
            f"Cannot reach Airflow's database, which holds history unless `store` is set: {cause}"
        ) from None
    finally:
        engine.dispose()
    url = url.set(drivername="postgresql").update_query_dict({"schema": SCHEMA})
    return url.render_as_string(hide_password=False) if may_use else None


def _airflows_database() -> str:
    """In a task this is a placeholder, which Airflow puts in the environment."""
    if url := airflow_setting("database", "sql_alchemy_conn"):
        return url
    if command := airflow_setting("database", "sql_alchemy_conn_cmd"):
        try:
            return subprocess.run(shlex.split(command), capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            raise StoreError("[database] sql_alchemy_conn_cmd failed, so the store cannot be found.") from None
    return ""
