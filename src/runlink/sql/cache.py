"""Traces kept on disk, so that a rerun with unchanged SQL parses nothing and does not import sqlglot.

The cache is only ever a short cut: when it cannot be read or written, queries are traced afresh.
"""

import hashlib
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

from runlink.sql.traces import SchemaOf, Trace

log = logging.getLogger(__name__)

MAX_BYTES = 128 * 2**20
_TRACES_OF_ONE_TEXT = 4
_LOCK_WAIT_SECONDS = 0.5
_CREATE = "CREATE TABLE IF NOT EXISTS traces (key BLOB PRIMARY KEY, day INTEGER, size INTEGER, entry BLOB)"
_READ = "SELECT day, entry FROM traces WHERE key = ?"
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_TRIM = """DELETE FROM traces WHERE rowid IN (
    SELECT id FROM (SELECT rowid AS id, sum(size) OVER (ORDER BY day DESC, rowid DESC) AS total FROM traces)
    WHERE total > ?)"""


class _Entry(msgspec.Struct, array_like=True):
    schemas: bytes
    """A digest of the schemas that the trace rests on. Which tables those are is known only once it is parsed."""
    trace: Trace


class TraceCache:
    """Use it in a `with` block: new traces are written at its end, in one transaction."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._version = _code_version()
        self._today = int(time.time() // 86400)
        self._fresh: dict[bytes, bytes] = {}
        self._decoder = msgspec.msgpack.Decoder(list[_Entry])

    def __enter__(self) -> "TraceCache":
        if self._path:
            with self._tolerating_faults():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._database = sqlite3.connect(self._path, timeout=_LOCK_WAIT_SECONDS)
                self._database.executescript(_CREATE)
        return self

    def __exit__(self, *_: object) -> None:
        if self._database and self._fresh:
            rows = [(key, self._today, len(entry), entry) for key, entry in self._fresh.items()]
            with self._tolerating_faults(), self._database:
                self._database.executemany("INSERT OR REPLACE INTO traces VALUES (?, ?, ?, ?)", rows)
                if self._database.execute(_SIZE).fetchone()[0] > MAX_BYTES:  # Trimming reads every row.
                    self._database.execute(_TRIM, [MAX_BYTES])
        if self._database:
            self._database.close()

    def trace(self, sql: str, dialect: str | None, schema_of: SchemaOf) -> Trace:
        def schemas(traced: Trace) -> bytes:
            return _digest([schema_of(table) for table in traced.tables])

        key = _digest((self._version, dialect, sql))
        entries = self._decoder.decode(self._fresh[key]) if key in self._fresh else self._read(key)
        for entry in entries:
            if entry.schemas == schemas(entry.trace):
                return entry.trace
        from runlink.sql.lineage import trace

        traced = trace(sql, dialect, schema_of)
        self._fresh[key] = msgspec.msgpack.encode([_Entry(schemas(traced), traced), *entries][:_TRACES_OF_ONE_TEXT])
        return traced

    def _read(self, key: bytes) -> list[_Entry]:
        if self._database:
            with self._tolerating_faults():
                for day, stored in self._database.execute(_READ, [key]).fetchall():
                    entries = self._decoder.decode(stored)
                    if day < self._today - 7:  # Still in use, so keep it from being the first to go.
                        self._fresh[key] = stored
                    return entries
        return []

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            log.debug("Going on without the column lineage cache %s: %s", self._path, error)
            if self._database:
                self._database.close()
            self._database = None
            if self._path and type(error) in (sqlite3.DatabaseError, msgspec.DecodeError, msgspec.ValidationError):
                with suppress(OSError):  # It is damaged, and the next run starts a new one.
                    self._path.unlink()


def _digest(value: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(value)).digest()[:20]


@cache
def _code_version() -> bytes:
    """Changes with this package and with sqlglot, since either can change a trace."""
    sqlglot = find_spec("sqlglot")
    assert sqlglot and sqlglot.origin
    files = [*sorted(Path(__file__).parent.glob("*.py")), *Path(sqlglot.origin).parent.glob("_version.py")]
    return _digest([file.read_bytes() for file in files])
