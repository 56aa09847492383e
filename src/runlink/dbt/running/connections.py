"""A dbt profile made from a connection, with its secrets in environment variables."""

import base64
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from runlink.core.errors import RunlinkError
from runlink.core.facets import present
from runlink.dbt.secrets import is_secret_name

Settings = dict[str, Any]


class Connection(NamedTuple):
    """The fields of an Airflow connection."""

    type: str
    host: str | None = None
    port: int | None = None
    login: str | None = None
    password: str | None = None
    schema: str | None = None
    extra: Mapping[str, Any] = {}

    def extras(self, *keys: str, **renamed: str) -> Settings:
        """Extras that dbt calls by the same name, and others as dbt_name="airflow_name"."""
        return {ours: self.extra.get(theirs) or None for ours, theirs in ({key: key for key in keys} | renamed).items()}


def _postgres(connection: Connection, port: int = 5432) -> Settings:
    return {
        "type": "postgres",
        "host": connection.host,
        "port": connection.port or port,
        "user": connection.login,
        "password": connection.password or "",
        "dbname": connection.schema or connection.extra.get("database"),  # Airflow keeps the database in `schema`.
        "schema": connection.extra.get("schema") or "public",
        **connection.extras("sslmode", "sslcert", "sslkey", "sslrootcert", "keepalives_idle", "connect_timeout"),
    }


def _redshift(connection: Connection) -> Settings:
    settings = _postgres(connection, port=5439) | connection.extras("region") | {"type": "redshift"}
    if connection.extra.get("iam"):
        settings |= {"method": "iam", "password": None, "user": connection.login or connection.extra.get("db_user")}
        settings |= connection.extras(cluster_id="cluster_identifier", iam_profile="profile")
    return settings


def _snowflake(connection: Connection) -> Settings:
    settings = connection.extras("database", "warehouse", "role", "authenticator", private_key_path="private_key_file")
    account, region = str(connection.extra.get("account") or ""), connection.extra.get("region")
    if key := connection.extra.get("private_key_content"):
        with suppress(ValueError):  # The Snowflake provider takes PEM text, or that text in base64.
            key = base64.b64decode(key, validate=True).decode()
    secret = "private_key_passphrase" if key or settings["private_key_path"] else "password"
    return settings | {
        "type": "snowflake",
        "account": (f"{account}.{region}" if region and account.isalnum() else account) or None,
        "user": connection.login,
        secret: connection.password or None,
        "private_key": key or None,
        "schema": connection.schema,
    }


def _bigquery(connection: Connection) -> Settings:
    settings = connection.extras(
        "project", "dataset", "location", keyfile="key_path", impersonate_service_account="impersonation_chain"
    )
    key = connection.extra.get("keyfile_dict") or None
    try:
        key = json.loads(key) if isinstance(key, str) else key
    except ValueError:
        raise RunlinkError("The connection's keyfile_dict is not JSON.") from None
    return settings | {
        "type": "bigquery",
        "method": "service-account-json" if key else "service-account" if settings["keyfile"] else "oauth",
        "keyfile_json": key,
        "project": settings["project"] or (key or {}).get("project_id"),
        "dataset": settings["dataset"] or connection.schema,
    }


def _databricks(connection: Connection) -> Settings:
    login = (
        {"auth_type": "oauth", "client_id": connection.login, "client_secret": connection.password}
        if connection.extra.get("service_principal_oauth")
        else {"token": connection.password or connection.extra.get("token")}
    )
    return {
        "type": "databricks",
        "host": (connection.host or "").removeprefix("https://").rstrip("/") or None,
        "schema": connection.schema,
        **connection.extras("http_path", "catalog"),
        **login,
    }


class _Mapping(NamedTuple):
    settings: Callable[[Connection], Settings]
    required: tuple[str, ...]


_MAPPINGS = {
    "databricks": _Mapping(_databricks, ("host", "http_path", "schema")),
    "gcpbigquery": _Mapping(_bigquery, ("dataset",)),
    "google_cloud_platform": _Mapping(_bigquery, ("dataset",)),
    "postgres": _Mapping(_postgres, ("host", "user", "dbname")),
    "redshift": _Mapping(_redshift, ("host", "dbname")),
    "snowflake": _Mapping(_snowflake, ("account", "database", "schema")),
}


def target_from(connection: Connection, overrides: Mapping[str, Any]) -> tuple[Settings, dict[str, str]]:
    """A target for profiles.yml that is safe to write to disk, and the variables that complete it."""
    kind = "redshift" if connection.extra.get("redshift") else connection.type
    if kind not in _MAPPINGS:
        raise RunlinkError(
            f"Runlink cannot make a dbt profile from a {kind!r} connection, only from: {', '.join(_MAPPINGS)}. "
            "Give profiles_dir instead."
        )
    settings = present(**_MAPPINGS[kind].settings(connection) | dict(overrides))
    if lacking := [key for key in _MAPPINGS[kind].required if not settings.get(key)]:
        raise RunlinkError(f"The connection gives dbt no {' or '.join(lacking)}. Add it there, or in profile_args.")
    env: dict[str, str] = {}
    return _hide_secrets(settings, env), env


def _hide_secrets(settings: Mapping[str, Any], env: dict[str, str]) -> Settings:
    hidden = dict(settings)
    for key, value in settings.items():
        if isinstance(value, Mapping):
            hidden[key] = _hide_secrets(value, env)
        elif value and (is_secret_name(key) or key == "private_key_id"):
            variable = f"DBT_ENV_SECRET_RUNLINK_{len(env)}"
            env[variable], hidden[key] = str(value), f"{{{{ env_var('{variable}') }}}}"
    return hidden
