"""A transport whose address or credentials are kept in an Airflow connection."""

from collections.abc import Callable
from typing import Any

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.settings import Settings
from runlink.delivery.transports import parse_transport


def transport_source(settings: Settings) -> Callable[[], Json] | None:
    """None when the `transport` setting says it all. The connection is read again after each failure."""
    conn_id = settings.transport_conn_id
    if not conn_id:
        return None

    def current() -> Json:
        from runlink.airflow._compat.models import Connection

        configured = parse_transport(settings.transport) if settings.transport else {}
        return with_connection(configured, Connection.get_connection_from_secrets(conn_id))

    return current


def with_connection(transport: Json, connection: Any) -> Json:
    """Lay the connection over the transport: its extra, then its host as the URL and its password as the API key."""
    from openlineage.client.utils import deep_merge_dicts  # The scheduler itself need not load the client.

    extra = connection.extra_dejson
    config = deep_merge_dicts(transport, extra.get("transport", extra))
    if connection.host and config.setdefault("type", "http") in ("http", "async_http"):
        scheme = connection.schema or ("https" if connection.conn_type == "https" else "http")
        address = connection.host if "://" in connection.host else f"{scheme}://{connection.host}"
        config.setdefault("url", f"{address}:{connection.port}" if connection.port else address)
    if connection.password and config.get("type") in ("http", "async_http"):
        config["auth"] = {"type": "api_key", "apiKey": connection.password.strip()}
    if "type" not in config:
        raise RunlinkError(f"The connection {connection.conn_id} needs a host, or a transport's `type` in its extra.")
    return config
