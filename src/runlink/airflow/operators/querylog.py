"""Reads a warehouse's query log through an Airflow connection."""

import re
from collections.abc import Sequence
from datetime import timedelta
from importlib import import_module
from typing import Any

from airflow.sdk import BaseHook, BaseOperator, Context

from runlink.core.errors import RunlinkError
from runlink.core.times import now
from runlink.warehouses.places import place_of_connection
from runlink.warehouses.query_logs import LogQuery, Request
from runlink.warehouses.table import warehouse


class QueryLogOperator(BaseOperator):
    """Records the edges and readers that a Snowflake, BigQuery or PostgreSQL query log shows.

    :param conn_id: A `snowflake`, `postgres`, `gcpbigquery` or `google_cloud_platform` connection.
    :param namespace: The datasets' namespace, if not the one that the connection gives.
    :param lookback: How far back to read. Overlapping runs do no harm. PostgreSQL has no times, and gives all.
    :param schema: The schema of tables that a query names without one, where the log does not say.
    :param location: BigQuery's region.
    :param access_history: Also read Snowflake's ACCESS_HISTORY, which needs its Enterprise Edition.
    """

    template_fields: Sequence[str] = ("conn_id", "namespace", "schema", "location")

    def __init__(
        self,
        *,
        conn_id: str,
        namespace: str | None = None,
        lookback: timedelta = timedelta(days=2),
        schema: str | None = None,
        location: str = "US",
        access_history: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.namespace = namespace
        self.lookback = lookback
        self.schema = schema
        self.location = location
        self.access_history = access_history

    def execute(self, context: Context) -> dict[str, int]:
        # Parsing a DAG must not pay for the SQL parser.
        from runlink.delivery.emit import emit
        from runlink.querylog.flows import QueryLog

        hook, query, namespace = self._connect()
        tables = hook.get_records(query.tables) if query.tables else ()
        log, fetched_at = QueryLog(self.namespace or namespace, schema=self.schema, tables=tables), now()
        for row in hook.get_records(query.sql):
            log.add(dict(zip(query.columns, row, strict=True)), fetched_at)
        emit(events := log.events())
        self.log.info("%s", log.tally.describe(len(events)))
        return {"jobs": len(events), **vars(log.tally)}

    def _connect(self) -> tuple[Any, LogQuery, str]:
        connection: Any = BaseHook.get_connection(self.conn_id)
        found = warehouse(connection.conn_type)
        if not found.query_log:
            raise RunlinkError(
                f"The connection {self.conn_id!r} is of type {connection.conn_type!r}. "
                "Use one of type snowflake, postgres, gcpbigquery or google_cloud_platform."
            )
        if not re.fullmatch(r"[A-Za-z0-9-]+", self.location):
            raise RunlinkError(f"{self.location!r} is not a BigQuery location. Write it like US or europe-west1.")
        query = found.query_log(Request(self.lookback, self.location, self.access_history))
        if found.scheme != "bigquery":
            return connection.get_hook(), query, place_of_connection(connection).namespace
        # A google_cloud_platform connection's own hook cannot run SQL.
        hook = import_module("airflow.providers.google.cloud.hooks.bigquery").BigQueryHook
        return hook(gcp_conn_id=self.conn_id, use_legacy_sql=False, location=self.location), query, found.scheme
