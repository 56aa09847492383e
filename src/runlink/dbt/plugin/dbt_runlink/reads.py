"""What Runlink can ask of a dbt adapter. Each public method but `cancel` answers a request."""

from __future__ import annotations

import copy
from typing import Any

from dbt.adapters.sql.impl import SQLAdapter


class Reads:
    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self._connections = adapter.connections

    def types(self, sql: str) -> dict[str, str]:
        types = {column.name: str(column.dtype) for column in self._adapter.get_column_schema_from_query(sql)}
        if any("." in name for name in types):  # Some adapters list a struct's fields in its place.
            return {name: types.get(name, "STRUCT") for name in self._adapter.execute(sql, fetch=True)[1].column_names}
        return types

    def rows(self, sql: str) -> list[list[Any]]:
        if isinstance(self._adapter, SQLAdapter):  # `execute` would take as long again to guess each column's type.
            return [list(row) for row in self._connections.add_select_query(sql)[1].fetchall()]
        return [list(row) for row in self._adapter.execute(sql, fetch=True)[1].rows]

    def metadata(self, relation: str) -> dict[str, Any] | None:
        return None

    def price(self, sql: str) -> int | None:
        return None

    def cancel(self, connection: Any) -> None:
        self._connections.cancel(connection)


class BigQueryReads(Reads):
    def __init__(self, adapter: Any) -> None:
        super().__init__(adapter)
        self._jobs: dict[int, list[str]] = {}

    def types(self, sql: str) -> dict[str, str]:
        return _types(self._run(sql)[1].schema)

    def metadata(self, relation: str) -> dict[str, Any] | None:
        """Only of a stored table. A view's columns are listed as they were when it was made."""
        name = relation.replace("`", "")
        table = None if "*" in name else self._connections.get_thread_connection().handle.get_table(name)
        if table is None or table.table_type != "TABLE":
            return None
        types, partition = _types(table.schema), None
        if table.time_partitioning:
            partition = table.time_partitioning.field or "_PARTITIONTIME"
            types.setdefault(partition, "TIMESTAMP")
        # Its count leaves out the rows that were just streamed.
        return {"types": types, "partition": partition, "rows": None if table.streaming_buffer else table.num_rows}

    def price(self, sql: str) -> int | None:
        return int(self._run(sql, dry_run=True)[0].total_bytes_processed or 0)

    def capped_rows(self, sql: str, cap: int) -> tuple[list[list[Any]], int | None]:
        """With the bytes billed. BigQuery refuses, at no charge, a query that would cost more than `cap`."""
        connection = self._connections.get_thread_connection()
        shared = connection.credentials
        connection.credentials = copy.copy(shared)
        connection.credentials.maximum_bytes_billed = min(cap, shared.maximum_bytes_billed or cap)
        try:
            job, rows = self._run(sql)
            return [list(row.values()) for row in rows], job.total_bytes_billed
        finally:
            connection.credentials = shared

    def cancel(self, connection: Any) -> None:
        for job in self._jobs[id(connection)]:
            connection.handle.cancel_job(job)

    def _run(self, sql: str, **options: bool) -> Any:
        # dbt lists every job that a thread began, and gives up cancelling at the first dry run, which is no job.
        jobs: list[str] = []
        self._connections.jobs_by_thread[self._connections.get_thread_identifier()] = jobs
        self._jobs[id(self._connections.get_thread_connection())] = jobs
        try:
            return self._connections.raw_execute(sql, **options)
        finally:
            jobs.clear()


def _types(schema: Any) -> dict[str, str]:
    return {field.name: "ARRAY" if field.mode == "REPEATED" else field.field_type for field in schema}
