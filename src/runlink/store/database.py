"""Opens the store on SQLite or PostgreSQL, and hands out its transactions."""

from __future__ import annotations

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.engine import URL, Connection, Engine, make_url

from runlink.core.errors import RunlinkError
from runlink.core.settings import AIRFLOWS_STORE
from runlink.store import migrations
from runlink.store.bulk import fetch_in_binary

_WRITER_LOCK = 0x72756E6C696E6B  # "runlink"
_LOCK_SECONDS = 60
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
    f"SET LOCAL lock_timeout = '{_LOCK_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '5min'; "
    f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
)
# Hashed keys scatter an answer over thousands of pages, and mapping the file saves copying each. A writer gains little,
# and would seem to hold the whole file in memory.
_MAPPED, _UNMAPPED = f"PRAGMA mmap_size = {2**40}", "PRAGMA mmap_size = 0"
_SQLITE_PRAGMAS = ("synchronous = FULL", "cache_size = -65536", "journal_size_limit = 67108864")


class StoreError(RunlinkError):
    """The database cannot be reached or written now. Trying again later may work."""


class Store:
    """A database of lineage. Opening it creates or upgrades its tables."""

    def __init__(self, url: str) -> None:
        self._url = _parse(url)
        self._file = Path(self._url.database or "") if self._url.get_backend_name() == "sqlite" else None
        with self._clear_errors():
            self._engine = _sqlite_engine(self._file) if self._file else postgres_engine(self._url)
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
        return str(
            self._file
            or self._url.difference_update_query(self._url.query.keys() - {"schema"}).render_as_string(
                hide_password=True
            )
        )

    def close(self) -> None:
        self._engine.dispose()

    def check(self) -> None:
        """Raise unless the database answers, and is still of this release's format."""
        with self.reading() as connection:
            self._check_format(connection)

    @contextmanager
    def reading(self, *, mapped: bool = True) -> Iterator[Connection]:
        """One snapshot, which no writer blocks or changes. A process that mostly writes asks for it unmapped."""
        with self._clear_errors(), self._engine.connect() as connection:
            for statement in [_MAPPED if mapped else _UNMAPPED, "BEGIN"] if self._file else [_POSTGRES_READ]:
                connection.exec_driver_sql(statement)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is durable once the block ends.

        Writers take turns, across processes and hosts: a run's events are merged by reading its row and writing it
        back, which would lose an update if two did so at once.
        """
        with self._locked() as connection:
            self._check_format(connection)  # A newer release may have upgraded the store since it was opened.
            yield connection

    def shrink(self) -> None:
        """Return a file's free pages to the disk. PostgreSQL's autovacuum sees to its own."""
        if self._file:
            with self._clear_errors(), self._engine.connect() as connection:
                # Only a script runs this pragma to its end; `execute` frees a single page.
                connection.connection.cursor().executescript("PRAGMA incremental_vacuum")

    @contextmanager
    def _locked(self) -> Iterator[Connection]:
        with self._clear_errors(), self._engine.begin() as connection:
            for statement in [_UNMAPPED, "BEGIN IMMEDIATE"] if self._file else [_POSTGRES_WRITE]:
                connection.exec_driver_sql(statement)
            yield connection

    def _check_format(self, connection: Connection) -> None:
        try:
            migrations.refuse_newer(connection)
        except RunlinkError as error:
            raise StoreError(str(error)) from None

    def _prepare(self) -> None:
        with self.reading() as connection:
            if migrations.is_current(connection):
                return
        if self._file:
            with self._clear_errors():
                _set_file_modes(self._engine, self._file)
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
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise StoreError(f"Cannot use the store at {self}: {cause}. Check the `store` setting.") from error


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


def _sqlite_engine(path: Path) -> Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    engine = sa.create_engine(
        URL.create("sqlite", database=str(path)),
        future=True,
        poolclass=sa.pool.QueuePool,
        max_overflow=-1,
        connect_args={"isolation_level": None, "timeout": _LOCK_SECONDS, "check_same_thread": False},
    )

    def configure(connection: Any, _: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    sa.event.listen(engine, "connect", configure)
    return engine


def _set_file_modes(engine: Engine, path: Path) -> None:
    # SQLite fails at once, with no busy wait, when two processes change the journal mode together.
    with path.with_name(f"{path.name}-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")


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
