"""What Airflow lists about this provider. Every Airflow process imports this, so it imports nothing."""

from typing import Any, NamedTuple


class Option(NamedTuple):
    """A `[runlink]` setting. Airflow is told no default, since an unset one is what makes Runlink choose."""

    description: str
    example: str | None = None
    type: str = "string"
    sensitive: bool = False


OPTIONS = {
    "home": Option("The folder for the outbox and the default store. Default: $AIRFLOW_HOME/runlink."),
    "store": Option(
        "Where history is kept: a PostgreSQL URL, a Runlink server's URL, or `none`. Default: SQLite under `home`, "
        "or with Celery or Kubernetes the schema `runlink` in Airflow's PostgreSQL.",
        "postgresql://runlink@db/lineage",
        sensitive=True,
    ),
    "transport": Option(
        "An OpenLineage transport, as JSON, which gets every event too.",
        '{"type": "http", "url": "http://marquez:5000"}',
        sensitive=True,
    ),
    "transport_conn_id": Option("An Airflow connection that holds the transport's address or credentials."),
    "namespace": Option("The namespace of Airflow's jobs. Default: the official provider's, else `default`."),
    "artifacts": Option(
        "Where dbt's artifacts are uploaded, as any fsspec URL. Default: `home`/artifacts.", "s3://bucket/runlink"
    ),
    "artifacts_conn_id": Option("The Airflow connection that may write to `artifacts`."),
    "catalog": Option("The file of owners, tiers and deadlines. Default: `home`/catalog.yml."),
    "environment": Option("A name that every run is tagged with.", "production"),
    "git_sha": Option("The commit of the DAGs, for an image that holds no checkout."),
    "token": Option("The token that may write to a Runlink server. Reading needs `read_token`.", sensitive=True),
    "read_token": Option("The token that may read from a Runlink server.", sensitive=True),
    "alert_url": Option("Where alerts go when the catalog names no channel, as an Apprise URL.", sensitive=True),
    "pages_url": Option("Where people open Runlink's pages, for links in alerts. Default: under `[api] base_url`."),
    "outbox_limit_mb": Option("Megabytes of events that may wait for one destination. Default: 1024.", type="integer"),
    "keep_days": Option("Days of history to keep. Default: nothing is deleted.", "90", type="integer"),
    "extraction_timeout": Option("Seconds that an operator may take to name its datasets. Default: 10.", type="float"),
    "measure": Option("Measure the tables that dbt built and read. Default: on.", "False", type="boolean"),
    "measure_seconds": Option("Seconds that measuring may take, or 10% of the build. Default: 15.", type="integer"),
    "disabled": Option("Record nothing.", "True", type="boolean"),
}


def get_provider_info() -> dict[str, Any]:
    options = {key: {**option._asdict(), "default": None, "version_added": None} for key, option in OPTIONS.items()}
    return {
        "package-name": "airflow-provider-runlink",
        "name": "Runlink",
        "description": "One OpenLineage run tree across Airflow, dbt and Great Expectations.",
        "config": {"runlink": {"description": "Lineage. Every setting is optional.", "options": options}},
    }
