"""What follows the scheme in a warehouse's namespace, from the settings that reach it."""

import os
import re
from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]
"""A dbt target, or the fields and options of a URL or an Airflow connection."""

_REDSHIFT_ENDPOINT = r"^([\w-]+)\.\w+\.([\w-]+)\.redshift(?:-serverless)?\.amazonaws\.com(?:\.cn)?$"
_SPARK_PORTS = {"http": 443, "odbc": 443, "thrift": 10001}


def first(settings: Settings, *keys: str) -> str | None:
    return next((str(settings[key]) for key in keys if settings.get(key)), None)


def server(settings: Settings) -> str | None:
    host = re.sub(r"^\w+://|/$", "", first(settings, "server", "host") or "")
    if host.startswith("/"):  # A Unix socket is on this machine.
        host = "localhost"
    elif host.count(":") > 1 and not host.startswith("["):
        host = f"[{host}]"
    return f"{host}:{settings['port']}" if host and settings.get("port") else host or None


def sql_server(settings: Settings) -> str | None:
    """ODBC writes a server as `tcp:host,port`."""
    host, _, port = (first(settings, "server", "host") or "").removeprefix("tcp:").partition(",")
    return server({"host": host, "port": port.strip() or settings.get("port")})


def spark(settings: Settings) -> str | None:
    return server({**settings, "port": settings.get("port") or _SPARK_PORTS.get(str(settings.get("method")))})


def athena(settings: Settings) -> str | None:
    region = settings.get("region_name")
    return f"athena.{region}.{settings.get('aws_domain') or 'amazonaws.com'}" if region else server(settings)


def redshift(settings: Settings) -> str | None:
    cluster = first(settings, "cluster_id", "cluster_identifier", "serverless_work_group")
    if not settings.get("host") and cluster and settings.get("region"):
        return server({"host": f"{cluster}.{settings['region']}", "port": settings.get("port")})
    return server(settings)


def redshift_cluster(host: str) -> str:
    """The spec names an endpoint by its cluster and region."""
    return re.sub(_REDSHIFT_ENDPOINT, r"\1.\2", host)


def snowflake(settings: Settings) -> str | None:
    account = first(settings, "account", "host")
    return f"{account}.{settings['region']}" if account and settings.get("region") else account


def snowflake_account(host: str) -> str:
    """`org-account`, or `locator.region.cloud`, however much of that a host or an account identifier spells out."""
    labels = re.sub(r"\.snowflakecomputing\.\w+$", "", host).split(".")
    account, region, cloud, *_ = [*(label for label in labels if label != "privatelink"), "", "", ""]
    if not re.fullmatch(r"[\w.-]+", host):  # A pattern of the catalog.
        return host
    if not account.isalnum():
        return account.replace("_", "-")
    # Snowflake's first region is left out of identifiers. It is us-west-2, which OpenLineage calls us-west-1.
    if region in ("", "us-west-1", "us-west-2"):
        return account if account.isalpha() else f"{account}.us-west-1.aws"
    # A PrivateLink host leaves the cloud out, and OpenLineage then assumes AWS. Each cloud spells regions its own way.
    if re.fullmatch(r"[a-z]{2}(-gov)?-[a-z]+-\d", region):
        cloud = "aws"
    elif cloud != "azure":
        cloud = "gcp" if re.fullmatch(r"[a-z]+-[a-z]+\d+", region) else "azure"
    return f"{account}.{region}.{cloud}"


def file(settings: Settings) -> str | None:
    """A relative path starts at the setting `folder`, or else at the working directory."""
    path = (first(settings, "path") or "").partition("?")[0].replace("\0", "").removeprefix("file:")
    if not path or re.match(r":memory:|md:|motherduck:|\w+://", path):
        return path or None
    return os.path.realpath(os.path.join(settings.get("folder", ""), os.path.expanduser(path)))  # noqa: PTH111, PTH118


def duckdb(settings: Settings) -> str:
    return file(settings) or ":memory:"
