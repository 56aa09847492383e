"""One entry for each warehouse, and for each other system whose names have rules."""

from collections.abc import Callable
from typing import NamedTuple

from runlink.warehouses import addresses, query_logs


class Warehouse(NamedTuple):
    scheme: str
    """Starts its namespace."""
    dialect: str | None = None
    """sqlglot's name for it."""
    port: int | None = None
    """The default."""
    fold: Callable[[str], str] = str
    """How it folds the letter case of every name, quoted or not."""
    spellings: tuple[str, ...] = ()
    """What else dbt, SQLAlchemy, Airflow and other producers call it."""
    address: Callable[[addresses.Settings], str | None] = addresses.server
    short_host: Callable[[str], str] = str
    """The one spelling of a host in a namespace."""
    has_host: bool = True
    has_port: bool = True
    is_file: bool = False
    is_bucket: bool = False
    has_database: bool = True
    """False where a full name is schema.table."""
    has_shards: bool = False
    """Whether `hits$20270101` is a partition of a table, and `hits_20270101` one of the tables `hits_*`."""
    default_database: str | None = None
    default_schema: str | None = None
    """Where a session looks for a bare name, unless it is told otherwise."""
    connection_schema: str = "database"
    """What the `schema` field of its Airflow connection holds."""
    fold_unquoted: Callable[[str], str] = str
    """For a warehouse where quoting decides the letter case."""
    double_quotes_strings: bool = False
    """Whether "text" may be a value as well as a name."""
    counts_statements: bool = False
    """Whether creating a table of any size reports one row affected."""
    bills_by_bytes: bool = False
    """Whether a query is charged for the bytes that it reads."""
    query_log: Callable[[query_logs.Request], query_logs.LogQuery] | None = None

    @property
    def depth(self) -> int:
        """How many parts a table's full name has."""
        return 3 if self.has_database else 2


_HIVE = Warehouse("hive", "hive", None, str.lower, has_database=False, double_quotes_strings=True)
_TRINO = Warehouse("trino", "trino", 8080, str.lower, default_database="hive", connection_schema="schema")

WAREHOUSES = (
    Warehouse(
        "awsathena",
        "athena",
        fold=str.lower,
        spellings=("athena",),
        address=addresses.athena,
        has_port=False,
        default_database="awsdatacatalog",
        connection_schema="schema",
        bills_by_bytes=True,
    ),
    Warehouse(
        "bigquery",
        "bigquery",
        spellings=("gcpbigquery", "google_cloud_platform"),
        has_host=False,
        has_shards=True,
        connection_schema="schema",
        double_quotes_strings=True,
        bills_by_bytes=True,
        query_log=query_logs.bigquery,
    ),
    Warehouse("clickhouse", "clickhouse", 8123, has_database=False),
    Warehouse(
        "databricks",
        "databricks",
        fold=str.lower,
        has_port=False,
        connection_schema="protocol",
        double_quotes_strings=True,
    ),
    Warehouse("db2", has_database=False),
    Warehouse("duckdb", "duckdb", fold=str.lower, address=addresses.duckdb, is_file=True, default_schema="main"),
    Warehouse("fabric-warehouse", "fabric", spellings=("fabric",), address=addresses.sql_server, default_schema="dbo"),
    _HIVE,
    Warehouse("mssql", "tsql", 1433, str.lower, ("sqlserver", "tsql"), addresses.sql_server, default_schema="dbo"),
    Warehouse("mysql", "mysql", 3306, spellings=("mariadb",), has_database=False, double_quotes_strings=True),
    Warehouse("oracle", "oracle", 1521, str.upper, connection_schema="schema"),
    Warehouse(
        "postgres",
        "postgres",
        5432,
        spellings=("postgresql",),
        default_schema="public",
        fold_unquoted=str.lower,
        query_log=query_logs.postgres,
    ),
    _TRINO._replace(scheme="presto", dialect="presto"),
    Warehouse(
        "redshift",
        "redshift",
        5439,
        str.lower,
        address=addresses.redshift,
        short_host=addresses.redshift_cluster,
        default_schema="public",
    ),
    Warehouse(
        "snowflake",
        "snowflake",
        fold=str.upper,
        address=addresses.snowflake,
        short_host=addresses.snowflake_account,
        has_port=False,
        connection_schema="schema",
        counts_statements=True,
        query_log=query_logs.snowflake,
    ),
    _HIVE._replace(scheme="spark", dialect="spark", address=addresses.spark),
    Warehouse(
        "sqlite",
        "sqlite",
        address=addresses.file,
        is_file=True,
        has_database=False,
        default_schema="main",
        double_quotes_strings=True,
    ),
    Warehouse("teradata", "teradata", has_database=False),
    _TRINO,
    Warehouse("vertica"),
    # Not warehouses, but their names have rules too.
    Warehouse("abfss", spellings=("abfs",), is_bucket=True),
    Warehouse("cassandra", port=9042),
    Warehouse("gs", spellings=("gcs",), is_bucket=True),
    Warehouse("kafka", port=9092),
    Warehouse("s3", spellings=("s3a", "s3n"), is_bucket=True),
    Warehouse("unitycatalog", fold=str.lower, double_quotes_strings=True),
    Warehouse("wasbs", spellings=("wasb",), is_bucket=True),
)
KNOWN = {name: entry for entry in WAREHOUSES for name in (entry.scheme, *entry.spellings)}

# dbt adapters of which only the dialect is known.
_DIALECTS = {
    "alloydb": "postgres",
    "glue": "spark",
    "greenplum": "postgres",
    "synapse": "tsql",
    "timescaledb": "postgres",
}
_FILE_SYSTEMS = {"file", "hdfs", "dbfs"}


def warehouse(name: str | None) -> Warehouse:
    """By a namespace, a URL's scheme, a dbt adapter or a connection type. One that is not known has no rules."""
    name = (name or "").partition(":")[0].partition("+")[0].lower()
    return KNOWN.get(name) or Warehouse(name, _DIALECTS.get(name), double_quotes_strings=True)


def holds_files(namespace: str) -> bool:
    found = warehouse(namespace)
    return found.is_bucket or found.scheme in _FILE_SYSTEMS
