"""Merges a log's queries into few jobs: one for each set of tables read and written."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

from runlink.core import facets, names
from runlink.core.errors import RunlinkError
from runlink.core.events import dataset_entry, job_event
from runlink.core.facets import Json
from runlink.core.figures import QUERY_COMMENT
from runlink.core.names import Dataset
from runlink.core.reach import reachable
from runlink.querylog.entries import Record, source_of
from runlink.querylog.exports import read_export
from runlink.querylog.statements import MAX_QUERY_LENGTH, Statement, Statements
from runlink.sql.traces import TableName
from runlink.warehouses.parts import Scratch, whole_of

MAX_USERS = 20

# dbt's comment on the query of a test or a freshness check. What only checks data is no reader of it.
_DBT_CHECK = re.compile(r'"node_id": "(?:test|unit_test|source)\.')
_SESSION_SCHEMA = re.compile(r"\.(?:_SESSION|_script[0-9a-f]+|pg_temp(?:_\d+)?)\.")
_UNKNOWN_USER = ""
_PRIVATE = "temporary:"  # With its user, the namespace of a temporary table until its sources replace it.
_NO_STATEMENT = Statement("", (), ())

Tables = frozenset[Dataset]


@dataclass
class Tally:
    rows: int = 0
    failed: int = 0
    unreadable: int = 0
    too_long: int = 0
    unplaced: int = 0
    """Queries with a table whose database or schema is not known."""

    def describe(self, jobs: int) -> str:
        lines = [
            (True, f"Read {self.rows:,} queries into {jobs:,} jobs."),
            (self.failed, f"Left out {self.failed:,} that did not succeed."),
            (self.unreadable, f"{self.unreadable:,} could not be parsed, or were hidden from the user who read them."),
            (self.too_long, f"Refused the text of {self.too_long:,} with over {MAX_QUERY_LENGTH:,} characters."),
            (self.unplaced, f"{self.unplaced:,} name a table in part. Give the default database and schema."),
        ]
        return " ".join(line for shown, line in lines if shown)


class _Use(NamedTuple):
    time: datetime
    shape: str
    user: str


class QueryLog:
    def __init__(
        self, namespace: str, database: str | None = None, schema: str | None = None, tables: Iterable[TableName] = ()
    ) -> None:
        """The others complete the names of tables where the log does not. `tables` are full names that exist."""
        self._namespace = names.dataset(namespace.strip(), "").namespace
        self._source = source_of(self._namespace)
        self._database, self._schema = database, schema or self._source.default_schema
        self._schemas_with: dict[tuple[str | None, str], list[str]] = {}
        for in_database, in_schema, table in tables:
            self._schemas_with.setdefault((in_database, table), []).append(in_schema)
        self._statements = Statements(self._source.dialect)
        self._latest: dict[tuple[Tables, Tables, str], _Use] = {}
        """By the tables read, the tables written and the user."""
        self._datasets = cache(self._name)
        self._temporary_for: dict[Dataset, set[str]] = {}
        self._lasting: set[Dataset] = set()
        self._database_ids: set[str] = set()
        self._facets = facets.custom("runlink_evidence", evidence="inferred", source=self._source.name)
        self._facets |= facets.job_type(self._source.dialect.upper(), "QUERY")
        self.tally = Tally()

    def add_file(self, path: Path) -> None:
        saved_at = None
        for place, record in read_export(path, self._source.layouts):
            saved_at = saved_at or datetime.fromtimestamp(path.stat().st_mtime, UTC)
            try:
                self.add(record, saved_at)
            except RunlinkError as error:
                raise RunlinkError(f"{path}, {place}: {error}") from None

    def add(self, record: Record, default_time: datetime) -> None:
        self.tally.rows += 1
        self._refuse_mixed_databases(record)
        entry = self._source.entry(record)
        if entry is None:
            self.tally.failed += 1
            return
        if entry.sql and len(entry.sql) > MAX_QUERY_LENGTH:
            self.tally.too_long += 1
            entry = entry._replace(sql=None)
        if entry.sql and (_DBT_CHECK.search(entry.sql) or QUERY_COMMENT in entry.sql):
            return
        statement = self._statements.read(entry.sql, entry.shape_id) if entry.sql else _NO_STATEMENT
        self.tally.unreadable += statement is None and not entry.reads
        statement = statement or _NO_STATEMENT
        defaults = entry.database or self._database, entry.schema or self._schema
        reads, all_reads = self._datasets(statement.reads + entry.reads, *defaults)
        writes, all_writes = self._datasets(statement.writes + entry.writes, *defaults)
        self.tally.unplaced += not (all_reads and all_writes) and not entry.reads
        user = entry.user or _UNKNOWN_USER
        if statement.creates == "temporary":
            for table in writes:
                self._temporary_for.setdefault(table, set()).add(user)
        elif statement.creates == "lasting":
            self._lasting |= writes
        if reads:
            use = _Use(entry.time or default_time, statement.shape, user)
            self._latest[reads, writes, user] = max(use, self._latest.get((reads, writes, user), use))

    def events(self) -> list[Json]:
        """The same log gives the same events, whatever its order."""
        flows = [
            (self._as_seen_by(user, reads), self._as_seen_by(user, writes), use)
            for (reads, writes, user), use in self._latest.items()
        ]
        fed_by: dict[Dataset, set[Dataset]] = {}
        for reads, writes, _ in flows:
            for table in filter(_is_temporary, writes):
                fed_by.setdefault(table, set()).update(reads)
        jobs: dict[tuple[Tables, Tables], list[_Use]] = {}
        for reads, writes, use in flows:
            outputs = _wholes(table for table in writes if not _is_temporary(table))
            sources = _lasting_sources(reads, fed_by)
            # A table is not its own input, but it may feed the query's other outputs.
            for written in [frozenset([table]) for table in outputs] if sources & outputs else [outputs]:
                if inputs := sources - written:
                    jobs.setdefault((inputs, written), []).append(use)
        events = [self._event(sorted(inputs), sorted(outputs), uses) for (inputs, outputs), uses in jobs.items()]
        return sorted(events, key=lambda event: event["job"]["name"])

    def _refuse_mixed_databases(self, record: Record) -> None:
        if "dbid" in record and "datname" not in record:
            self._database_ids.add(str(record["dbid"]))
            if len(self._database_ids) > 1:
                raise RunlinkError("the export covers several databases by dbid. Join pg_database, and add datname.")

    def _name(self, tables: tuple[TableName, ...], database: str | None, schema: str | None) -> tuple[Tables, bool]:
        """Those that can be named in full, and whether all could."""
        found, complete = set(), True
        for parts in tables:
            defaults = (database, self._schema_of(database, parts[0], schema))[: max(3 - len(parts), 0)]
            name = ".".join([*filter(None, defaults), *parts])
            if self._source.system.search(name):
                continue
            if all(defaults):
                found.add(table := names.dataset(self._namespace, name))
                if len(parts) > 1 and self._source.qualified_is_lasting:
                    self._lasting.add(table)
            else:
                complete = False
        return frozenset(found), complete

    def _schema_of(self, database: str | None, table: str, default: str | None) -> str | None:
        """The log has no search path, but a table that only one schema holds needs none."""
        schemas = self._schemas_with.get((database, table))
        if not schemas or default in schemas:
            return default
        return schemas[0] if len(schemas) == 1 else None

    def _as_seen_by(self, user: str, tables: Tables) -> Tables:
        """A temporary table hides a real one of its name only from the user who made it."""
        own = {it for it in tables if user in self._temporary_for.get(it, ()) and it not in self._lasting}
        return tables - own | {Dataset(_PRIVATE + user, it.name) for it in own} if own else tables

    def _event(self, inputs: list[Dataset], outputs: list[Dataset], uses: list[_Use]) -> Json:
        tables = repr([[table.name for table in side] for side in (inputs, outputs)])
        digest = hashlib.sha256(tables.encode()).hexdigest()[:10]
        time, shape, _ = max(uses)
        return job_event(
            self._namespace,
            f"{'write' if outputs else 'read'}.{(outputs or inputs)[0].name}.{digest}",
            time,
            self._facets
            | facets.job_owners(sorted({use.user for use in uses} - {_UNKNOWN_USER})[:MAX_USERS])
            | facets.sql(shape, self._source.dialect),
            [dataset_entry(table) for table in inputs],
            [dataset_entry(table) for table in outputs],
        )


def _is_temporary(table: Dataset) -> bool:
    is_private = table.namespace.startswith(_PRIVATE) or _SESSION_SCHEMA.search(table.name)
    return bool(is_private) or whole_of(*table) is Scratch.TABLE


def _lasting_sources(reads: Tables, fed_by: dict[Dataset, set[Dataset]]) -> Tables:
    seen = reachable(reads, lambda level: (source for table in level for source in fed_by.get(table, ())))
    return _wholes(table for table in seen if not _is_temporary(table))


def _wholes(tables: Iterable[Dataset]) -> Tables:
    """Each day's shard or batch would otherwise make a job of its own."""
    return frozenset(Dataset(table.namespace, str(whole_of(*table))) for table in tables)
