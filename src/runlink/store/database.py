"""Opens the store on SQLite or PostgreSQL, and hands out its transactions."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import Self

import sqlalchemy as sa
from sqlalchemy.engine import URL, Connection, Engine, make_url

from runlink.core.errors import RunlinkError
from runlink.core.settings import AIRFLOWS_STORE, Settings
from runlink.store import migrations
from runlink.store.bulk import fetch_in_binary
from runlink.store.errors import StoreError, StoreUnwritable, store_error
from runlink.store.sqlite_file import BEGIN_WRITING, LOCK_SECONDS, SqliteFile

__all__ = ["Store", "StoreError", "postgres_engine", "store_exists"]

_WRITER_LOCK = 0x72756E6C696E6B  # "runlink"
# Queries are written as index seeks, joined in the order given, as SQLite runs them. PostgreSQL cannot tell how few
# rows a list of hashed keys finds, least of all before its first ANALYZE, and would scan all history to join it.
_PLANNER = {"join_collapse_limit": "1"} | dict.fromkeys(
    ("jit", "enable_seqscan", "enable_hashjoin", "enable_mergejoin", "enable_material"), "off"
)
_BY_INDEX = "".join(f"SET LOCAL {name} = {value}; " for name, value in _PLANNER.items())
_POSTGRES_READ = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_BY_INDEX}"
# A writer must see what was committed while it waited, and one whose host has vanished must not keep the lock.
_POSTGRES_WRITE = (
    f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_BY_INDEX}"
    f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; "
    f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
)
_POSTGRES_PROBE = (
    "SET LOCAL lock_timeout = '1s'; DELETE FROM runlink_events WHERE false; "
    "INSERT INTO runlink_events SELECT * FROM runlink_events WHERE false"
)
_FAILING_SECONDS = 30
"""How long a failed write counts against the store, unless another succeeds. Senders try again within that time."""


class Store:
    """A database of lineage. Opening it creates or upgrades its tables."""

    def __init__(self, url: str, *, to_prune: bool = False) -> None:
        """`to_prune` first frees the space that is kept for pruning on a full disk."""
        self._url = _parse(url)
        self._file = SqliteFile(Path(self._url.database or "")) if self._url.get_backend_name() == "sqlite" else None
        self._identity: int | None = None
        self._failure: tuple[float, StoreError] | None = None
        if self._file and to_prune:
            self._file.release_reserve()
        with self._clear_errors():
            self._engine = self._file.open() if self._file else postgres_engine(self._url)
        try:
            self._prepare()
        except RunlinkError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        shown = self._url.difference_update_query(set(self._url.query) - {"schema"})
        return str(self._file.path) if self._file else shown.render_as_string(hide_password=True)

    def close(self) -> None:
        self._engine.dispose()

    def check(self, checked_bytes: float = inf) -> None:
        """Raise unless the database answers, takes writes, and is still of this release's format.

        A file of up to `checked_bytes` is also read through for damage.
        """
        with self.reading() as connection:
            migrations.refuse_newer(connection)
            if self._file:
                self._file.probe(checked_bytes)
            else:
                connection.exec_driver_sql(_POSTGRES_PROBE)
        if self._failure and time.monotonic() < self._failure[0] + _FAILING_SECONDS:
            raise self._failure[1].with_traceback(None)

    def require_room(self, needed: int) -> None:
        """Raise if this many more bytes would fill the disk of a file."""
        if self._file:
            with self._clear_errors():
                self._file.require_room(needed)

    @contextmanager
    def reading(self, *, mapped: bool = True) -> Iterator[Connection]:
        """One snapshot, which no writer blocks or changes. A process that mostly writes asks for it unmapped."""
        self._notice_replaced_file()
        with self._clear_errors(), self._engine.connect() as connection:
            for statement in self._file.begin_reading(mapped) if self._file else [_POSTGRES_READ]:
                connection.exec_driver_sql(statement)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is durable once the block ends.

        Writers take turns, across processes and hosts: a run's events are merged by reading its row and writing it
        back, which would lose an update if two did so at once.
        """
        try:
            with self._locked() as connection:
                migrations.refuse_newer(connection)  # A newer release may have upgraded it since it was opened.
                yield connection
        except StoreUnwritable as error:
            self._failure = time.monotonic(), error
            raise
        self._failure = None

    def shrink(self, *, in_steps: bool = False) -> None:
        """Return a file's free pages to the disk. PostgreSQL's autovacuum sees to its own."""
        if self._file:
            with self._clear_errors(), self._engine.connect() as connection:
                self._file.shrink(connection.connection, in_steps)

    @contextmanager
    def _locked(self) -> Iterator[Connection]:
        self._notice_replaced_file()
        with self._clear_errors(), self._engine.begin() as connection:
            for statement in BEGIN_WRITING if self._file else [_POSTGRES_WRITE]:
                connection.exec_driver_sql(statement)
            yield connection

    def _prepare(self) -> None:
        with self.reading() as connection:
            if migrations.is_current(connection):
                return
        with self._locked() as connection:
            if (schema := self._url.query.get("schema")) and schema not in sa.inspect(connection).get_schema_names():
                connection.execute(sa.schema.CreateSchema(str(schema)))
            migrations.upgrade(connection)

    @contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error, OSError) as error:
            if isinstance(error, BrokenPipeError):  # The caller's output, not the store.
                raise
            raise store_error(self, getattr(error, "orig", error)) from error

    def _notice_replaced_file(self) -> None:
        """After a restore, open connections would go on with the old file."""
        with self._clear_errors():
            if self._file and (identity := self._file.identity()) != self._identity:
                self._engine.dispose()
                self._identity, self._failure = identity, None


def has_database(settings: Settings) -> bool:
    """Whether `store` is a database that this process can open without making it."""
    return settings.store != "none" and not settings.store_is_remote and store_exists(settings.store)


def store_exists(url: str) -> bool:
    """False when opening this URL would start a new SQLite file."""
    if url.startswith(AIRFLOWS_STORE):
        return True
    parsed = _parse(url)
    return parsed.get_backend_name() != "sqlite" or Path(parsed.database or "").exists()


def _parse(url: str) -> URL:
    if url.startswith(AIRFLOWS_STORE):
        from runlink.store.default_store import locate

        url = locate(url)
    if url == "none":
        raise RunlinkError(
            "The `store` setting is `none`, so there is no history here. Set it to a database or server."
        )
    if url.startswith(("http://", "https://")):
        raise RunlinkError(
            "The `store` setting names a Runlink server, and this needs the database itself. "
            "Use that server, or set `store` to its database."
        )
    try:
        parsed = make_url(url.replace("postgres://", "postgresql://", 1) if url.startswith("postgres://") else url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    if parsed is None or parsed.get_backend_name() not in ("sqlite", "postgresql") or not parsed.database:
        raise RunlinkError(
            "The `store` setting is not a database URL. "
            "Use sqlite:////path/lineage.db or postgresql://user:password@host/database."
        )
    return parsed


def postgres_engine(url: URL) -> Engine:
    # SQLAlchemy 1.4, which Airflow 3.1 brings, knows only the older driver.
    drivers = ["psycopg2"] if sa.__version__.startswith("1.") else ["psycopg", "psycopg2"]
    named = url.drivername.partition("+")[2]
    driver = next(filter(find_spec, sorted(drivers, key=lambda name: name != named)), None)
    if driver is None:
        raise RunlinkError("A PostgreSQL store needs a driver. Install Runlink with its `postgres` extra.")
    options = {"connect_timeout": "10", **url.query}
    schema = options.pop("schema", None)
    engine = sa.create_engine(
        url.set(drivername=f"postgresql+{driver}", query=options),
        future=True,
        pool_pre_ping=True,
        # A prepared statement keeps the plan that suited a table while it was small, and breaks behind PgBouncer.
        connect_args={"prepare_threshold": None} if driver == "psycopg" else {},
    )
    if schema:
        # In each transaction, since PgBouncer refuses it as an option of the connection, and shares sessions.
        statement = f"SET LOCAL search_path = {engine.dialect.identifier_preparer.quote(str(schema))}"
        sa.event.listen(engine, "begin", lambda connection: connection.connection.cursor().execute(statement))
    if driver == "psycopg":
        sa.event.listen(engine, "before_cursor_execute", fetch_in_binary, named=True)
    return engine
