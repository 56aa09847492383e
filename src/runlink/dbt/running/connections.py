"""A dbt profile made from a connection, with its secrets in environment variables.

Each warehouse has two functions: where the connection leads, and how to log in. Both follow its Airflow hook.
"""

import base64
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runlink.core.errors import RunlinkError
from runlink.core.facets import present
from runlink.dbt.masking.secrets import is_secret_name
from runlink.warehouses.table import warehouse

Settings = dict[str, Any]

_SHORT_LIVED = "its hook fetches a token for each login, which would expire during a build"
# dbt-postgres has no setting for these extras, and its driver reads each from the environment.
_LIBPQ = [
    "channel_binding",
    "gssencmode",
    "hostaddr",
    "krbsrvname",
    "options",
    "passfile",
    "service",
    "sslcrl",
    "target_session_attrs",
]
_OWN_LOGIN = {"authenticator", "auth_type", "method", "password", "token"}


class Connection(NamedTuple):
    """The fields of an Airflow connection."""

    type: str
    host: str | None = None
    port: int | None = None
    login: str | None = None
    password: str | None = None
    schema: str | None = None
    extra: Mapping[str, Any] = {}
    aws: "Connection | None" = None
    """For IAM, the AWS connection that its hook would sign with, if Airflow has that one."""

    def extras(self, *keys: str, **renamed: str) -> Settings:
        """Extras that dbt calls by the same name, and others as dbt_name="airflow_name"."""
        return {ours: self.extra.get(theirs) or None for ours, theirs in ({key: key for key in keys} | renamed).items()}

    def refuse(self, *keys: str, because: str = "dbt has no such setting") -> None:
        if key := next(filter(self.extra.get, keys), None):
            raise UnsupportedLogin(f"it sets {key}, and {because}")


class UnsupportedLogin(RunlinkError):
    """The message is a clause that says why dbt cannot log in as the hook does."""


def _postgres(connection: Connection, port: int = 5432) -> Settings:
    extra = connection.extra
    return {
        "host": extra.get("host") or connection.host,
        "port": extra.get("port") or connection.port or port,
        "dbname": extra.get("dbname") or connection.schema or extra.get("database"),  # Airflow's `schema` is that.
        "schema": extra.get("schema") or "public",
        **connection.extras("sslmode", "sslcert", "sslkey", "sslrootcert", "keepalives_idle", "connect_timeout"),
    }


def _postgres_login(connection: Connection) -> Settings:
    connection.refuse("iam", because=_SHORT_LIVED)
    connection.refuse("sslpassword")
    extra = connection.extra  # The hook hands extras to the driver, over the fields.
    return {
        "user": extra.get("user") or connection.login,
        "password": extra.get("password") or connection.password or "",
    }


def _redshift(connection: Connection) -> Settings:
    return _postgres(connection, port=5439) | connection.extras("region")


def _redshift_login(connection: Connection) -> Settings:
    connection.refuse("credentials_provider", "auth_profile", "role_arn", "session_token")
    extra, aws = connection.extra, connection.aws or Connection("aws")
    if not extra.get("iam"):
        return _postgres_login(connection)
    identity = connection.extras("access_key_id", "secret_access_key", iam_profile="profile")
    if not any(identity.values()):
        aws.refuse("role_arn", "aws_session_token", because="dbt has no such setting for the AWS connection of IAM")
        identity = {
            "access_key_id": aws.login or aws.extra.get("aws_access_key_id"),
            "secret_access_key": aws.password or aws.extra.get("aws_secret_access_key"),
            **aws.extras(iam_profile="profile_name"),
        }
    host, user = connection.host or "", extra.get("db_user") or connection.login
    settings = identity | {"method": "iam", "user": user, "region": extra.get("region") or aws.extra.get("region_name")}
    if extra.get("is_serverless") or extra.get("redshift-serverless") or ".redshift-serverless." in host:
        group = extra.get("serverless_work_group") or extra.get("workgroup-name") or host.partition(".")[0]
        settings |= {"is_serverless": True, "serverless_work_group": group, **connection.extras("serverless_acct_id")}
        # Serverless takes the user from the IAM identity. Only the method `iam` takes keys, and it demands some user.
        return settings | ({"user": user or "iam"} if identity["access_key_id"] else {"method": "iam_role"})
    if not user:
        raise UnsupportedLogin("it has no login to be the database user of IAM")
    cluster = extra.get("cluster_identifier") or extra.get("cluster-identifier") or host.partition(".")[0]
    return settings | {"cluster_id": cluster}


def _snowflake(connection: Connection) -> Settings:
    account, region = str(connection.extra.get("account") or ""), connection.extra.get("region")
    settings = connection.extras("database", "warehouse", "role", "host", "port", "proxy_host", "proxy_port")
    return settings | {
        "account": (f"{account}.{region}" if region and account.isalnum() else account) or None,
        "schema": connection.schema,
    }


def _snowflake_login(connection: Connection) -> Settings:
    connection.refuse("token_file_path", "proxy_user")
    extra, password = connection.extra, connection.password or None
    method = str(extra.get("authenticator") or "").lower()
    if method == "oauth" or extra.get("refresh_token"):
        connection.refuse("azure_conn_id", "token_endpoint", because=_SHORT_LIVED)
        if not extra.get("refresh_token") or (extra.get("grant_type") or "refresh_token") != "refresh_token":
            raise UnsupportedLogin("it uses OAuth, and dbt can renew a token only from the extra refresh_token")
        client = {"oauth_client_id": connection.login, "oauth_client_secret": password}
        return {"authenticator": "oauth", "token": extra["refresh_token"], **client}
    settings = {"user": connection.login, **connection.extras("authenticator")}
    if method == "programmatic_access_token":
        return settings | {"authenticator": method, "token": password, "password": password}
    if extra.get("workload_identity_provider"):
        return settings | connection.extras("workload_identity_provider", "token")
    key, path = extra.get("private_key_content") or None, extra.get("private_key_file") or None
    if not key and not path:
        return settings | {"password": password}
    with suppress(ValueError):  # The hook takes PEM text, or that text in base64.
        key = key and base64.b64decode("".join(key.split()), validate=True).decode()
    passphrase = password and password.strip()
    return settings | {"private_key": key, "private_key_path": path, "private_key_passphrase": passphrase}


def _bigquery(connection: Connection) -> Settings:
    settings = connection.extras("project", "dataset", "location", quota_project="quota_project_id")
    return settings | {"dataset": settings["dataset"] or connection.schema}


def _bigquery_login(connection: Connection) -> Settings:
    others = ("key_secret_name", "credential_config_file", "idp_issuer_url", "is_anonymous")
    connection.refuse(*others, because="dbt would use the worker's own identity in its place")
    extra = connection.extra
    chain, scopes = _words(extra.get("impersonation_chain")), _words(extra.get("scope"))
    if len(chain) > 1:
        raise UnsupportedLogin("its impersonation_chain has several accounts, and dbt impersonates only one")
    key, path = extra.get("keyfile_dict") or None, extra.get("key_path") or None
    if key and path:
        raise UnsupportedLogin("it sets both key_path and keyfile_dict, which its hook refuses too")
    try:
        key = json.loads(key) if isinstance(key, str) else key
        project = key.get("project_id") if key else None
    except (ValueError, AttributeError):
        raise RunlinkError("The connection's keyfile_dict is not JSON.") from None
    with suppress(OSError, ValueError, AttributeError):  # dbt says what is wrong with the file.
        project = json.loads(Path(path).read_bytes()).get("project_id") if path else project
    return {
        "method": "service-account-json" if key else "service-account" if path else "oauth",
        "keyfile_json": key,
        "keyfile": path,
        "project": project,  # Else dbt would take the worker's.
        "impersonate_service_account": next(iter(chain), None),
        "scopes": scopes or None,
    }


def _databricks(connection: Connection) -> Settings:
    is_protocol = (connection.schema or "").lower() in ("http", "https")  # As its hook reads that field.
    return {
        "host": re.sub(r"^\w+://|[:/].*", "", connection.extra.get("host") or connection.host or "") or None,
        "schema": connection.extra.get("schema") or (None if is_protocol else connection.schema),
        **connection.extras("http_path", "catalog"),
    }


def _databricks_login(connection: Connection) -> Settings:
    extra, login, password = connection.extra, connection.login, connection.password
    if token := extra.get("token") or (login in (None, "", "token") and password):
        return {"token": token}
    if extra.get("azure_tenant_id") and password:
        return {"auth_type": "oauth", "azure_client_id": login, "azure_client_secret": password}
    connection.refuse("use_azure_managed_identity", "use_default_azure_credential", because=_SHORT_LIVED)
    if extra.get("service_principal_oauth") and password:
        return {"auth_type": "oauth", "client_id": login, "client_secret": password}
    if any(key.startswith("federated_") for key in (*filter(extra.get, extra), login or "")):
        raise UnsupportedLogin(f"it uses token federation, and {_SHORT_LIVED}")
    raise UnsupportedLogin("it has neither a token nor a service principal's secret")


class _Adapter(NamedTuple):
    place: Callable[[Connection], Settings]
    login: Callable[[Connection], Settings]
    required: tuple[str, ...]
    synonyms: Mapping[str, str] = {}
    """dbt's other names for a key. It refuses a profile that has both."""


_SYNONYMS = {"database": "dbname", "pass": "password"}
_ADAPTERS = {
    "bigquery": _Adapter(_bigquery, _bigquery_login, ("dataset",), {"database": "project", "schema": "dataset"}),
    "databricks": _Adapter(_databricks, _databricks_login, ("host", "http_path", "schema"), {"database": "catalog"}),
    "postgres": _Adapter(_postgres, _postgres_login, ("host", "user", "dbname"), _SYNONYMS),
    "redshift": _Adapter(_redshift, _redshift_login, ("host", "dbname"), _SYNONYMS),
    "snowflake": _Adapter(_snowflake, _snowflake_login, ("account", "database", "schema")),
}


def target_from(connection: Connection, overrides: Mapping[str, Any]) -> tuple[Settings, dict[str, str]]:
    """A target for profiles.yml that is safe to write to disk, and the variables that complete it."""
    extra = connection.extra
    is_redshift = extra.get("redshift") or extra.get("redshift-serverless")
    kind = "redshift" if is_redshift else warehouse(connection.type).scheme
    if kind not in _ADAPTERS:
        raise RunlinkError(
            f"Runlink cannot make a dbt profile from a {connection.type!r} connection, only from one to: "
            f"{', '.join(_ADAPTERS)}. Give profiles_dir instead."
        )
    adapter = _ADAPTERS[kind]
    given = {adapter.synonyms.get(key, key): value for key, value in overrides.items()}
    if kind == "bigquery" and ("keyfile" in given or "keyfile_json" in given):
        given.setdefault("method", "service-account" if "keyfile" in given else "service-account-json")
    try:
        login, refusal = adapter.login(connection), None
    except UnsupportedLogin as error:
        login, refusal = {"user": connection.login} if kind in ("postgres", "redshift") else {}, error
    settings = present(**{"type": kind} | login | present(**adapter.place(connection)) | given)
    if lacking := [key for key in adapter.required if not settings.get(key)]:
        raise RunlinkError(f"The connection gives dbt no {' or '.join(lacking)}. Add it there, or in profile_args.")
    if refusal and _OWN_LOGIN.isdisjoint(given):
        raise RunlinkError(
            f"dbt cannot log in as this connection does: {refusal}. Give a login in profile_args, or use profiles_dir."
        )
    env = {_libpq_variable(key): str(extra[key]) for key in _LIBPQ if kind == "postgres" and extra.get(key)}
    return _hide_secrets(settings, env), env


def _libpq_variable(key: str) -> str:
    return f"PG{key.replace('_', '').upper()}"


def _hide_secrets(settings: Mapping[str, Any], env: dict[str, str]) -> Settings:
    hidden = dict(settings)
    for key, value in settings.items():
        if isinstance(value, Mapping):
            hidden[key] = _hide_secrets(value, env)
        elif value and (is_secret_name(key) or key == "private_key_id"):
            variable = f"DBT_ENV_SECRET_RUNLINK_{len(env)}"
            env[variable], hidden[key] = str(value), f"{{{{ env_var('{variable}') }}}}"
    return hidden


def _words(value: Any) -> list[str]:
    return [str(word).strip() for word in (value.split(",") if isinstance(value, str) else value or ()) if word]
