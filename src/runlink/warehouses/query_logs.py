"""The queries that read each warehouse's log."""

from datetime import timedelta
from typing import NamedTuple


class Request(NamedTuple):
    lookback: timedelta
    location: str
    """BigQuery's region. It becomes part of the SQL."""
    access_history: bool


class LogQuery(NamedTuple):
    columns: dict[str, str]
    """The expression for each column of an export."""
    source: str
    tables: str | None = None
    """Lists the database, schema and name of each table, where the log has no search path."""

    @property
    def sql(self) -> str:
        selected = ", ".join(f"{expression} as {name}" for name, expression in self.columns.items())
        return f"select {selected} from {self.source}"


def postgres(request: Request) -> LogQuery:
    return LogQuery(
        {"datname": "d.datname", "usename": "r.rolname", "query": "s.query", "calls": "s.calls"},
        "pg_stat_statements s join pg_database d on d.oid = s.dbid left join pg_roles r on r.oid = s.userid",
        "select current_database(), n.nspname, c.relname from pg_class c join pg_namespace n on n.oid = c.relnamespace"
        " where c.relkind in ('r', 'p', 'v', 'm', 'f') and c.relpersistence <> 't'",
    )


def snowflake(request: Request) -> LogQuery:
    """Only the latest run of each shape by each user, as the others add nothing."""
    since = f"dateadd(second, -{int(request.lookback.total_seconds())}, current_timestamp())"
    names = ["query_text", "execution_status", "database_name", "schema_name", "user_name", "start_time"]
    columns = {name: f"q.{name}" for name in names}
    source = "snowflake.account_usage.query_history q"
    if request.access_history:
        columns |= {name: f"a.{name}" for name in ("direct_objects_accessed", "objects_modified")}
        source += " left join snowflake.account_usage.access_history a"
        source += f" on a.query_id = q.query_id and a.query_start_time >= {since}"
    return LogQuery(
        columns,
        f"{source} where q.start_time >= {since} and upper(q.execution_status) = 'SUCCESS' qualify row_number() over ("
        "partition by coalesce(q.query_parameterized_hash, q.query_id), q.database_name, q.schema_name, q.user_name"
        " order by q.start_time desc) = 1",
    )


def bigquery(request: Request) -> LogQuery:
    seconds = int(request.lookback.total_seconds())
    columns = {name: f"j.{name}" for name in ("query", "project_id", "user_email", "creation_time", "statement_type")}
    columns |= {name: f"to_json_string(j.{name})" for name in ("referenced_tables", "destination_table")}
    return LogQuery(
        columns,
        f"`region-{request.location.lower()}`.INFORMATION_SCHEMA.JOBS j"
        " where j.state = 'DONE' and j.error_result is null"
        f" and j.creation_time >= timestamp_sub(current_timestamp(), interval {seconds} second)"
        " qualify row_number() over (partition by coalesce(j.query_info.query_hashes.normalized_literals, j.job_id),"
        " j.user_email, to_json_string(j.referenced_tables),"
        " if(starts_with(j.destination_table.dataset_id, '_'), '', to_json_string(j.destination_table))"
        " order by j.creation_time desc) = 1",
    )
