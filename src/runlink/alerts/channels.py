"""Finds the Apprise URLs behind a catalog's `notify` entries, and sends to them. No message here holds a URL."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from runlink.catalog.model import Notify
from runlink.core.errors import RunlinkError
from runlink.core.settings import airflow_setting, setting

DEFAULT = Notify()
"""Stands for the destination of alerts that have no other."""

# A comma can also be a part of a URL, as in a list of recipients.
_COMMA_BETWEEN_URLS = re.compile(r",(?=\s|\w+://)")


def label(target: Notify) -> str:
    return f"conn:{target.conn}" if target.conn else f"env:{target.env}" if target.env else "default"


class Channels:
    def __init__(
        self,
        home: Path,
        read_connection: Callable[[str], str] | None = None,
        default_conn_id: str | None = None,
        *,
        in_airflow: bool = False,
    ) -> None:
        self.pages = setting("pages_url") or _pages_in_airflow(in_airflow)
        """Where the readers of a message find Runlink's pages."""
        self._storage = home / "apprise"
        self._read_connection = read_connection
        self._default_conn_id = default_conn_id

    @property
    def has_default(self) -> bool:
        return bool(self._default_conn_id or setting("alert_url"))

    def urls(self, target: Notify) -> list[str]:
        if conn_id := target.conn or (self._default_conn_id if target == DEFAULT else None):
            if self._read_connection is None:
                raise RunlinkError(
                    "Only the scheduler and LineageAlertOperator can read a connection. Here, use `env: NAME`."
                )
            text, advice = self._read_connection(conn_id), f"Put an Apprise URL in the password of {conn_id!r}."
        elif target.env:
            text, advice = os.environ.get(target.env, ""), f"Set {target.env} to an Apprise URL."
        else:
            text = setting("alert_url") or ""
            advice = "There is nobody to tell. Give the owners `notify` in the catalog, or set RUNLINK_ALERT_URL."
        if urls := _COMMA_BETWEEN_URLS.sub(" ", text).split():
            return urls
        raise RunlinkError(advice)

    def send(self, url: str, key: str, title: str, body: str, *, recovered: bool) -> None:
        import apprise
        from apprise.plugins.pagerduty import NotifyPagerDuty

        from runlink.alerts.pagerduty import page

        # What lets a service close, on recovery, the incident that it opened.
        incident = f"runlink-{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:16]}"
        sender = apprise.Apprise(asset=apprise.AppriseAsset(storage_path=str(self._storage), app_id="Runlink"))
        if not sender.add(_with_alias(url, incident)):
            raise RunlinkError("Apprise does not accept the URL. Try it with `apprise --dry-run`.")
        if isinstance(service := sender[0], NotifyPagerDuty):
            sent = page(service, incident, title, body, recovered=recovered)
        else:
            kind = apprise.NotifyType.SUCCESS if recovered else apprise.NotifyType.FAILURE
            sent = bool(sender.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT))
        if not sent:
            raise RunlinkError("The service refused it or did not answer. The next pass tries again.")


def _pages_in_airflow(in_airflow: bool) -> str | None:
    """With no `base_url`, the address that Airflow's own e-mails give."""
    base = airflow_setting("api", "base_url") or ("http://localhost:8080" if in_airflow else None)
    return base and f"{base.rstrip('/')}/runlink"


def _with_alias(url: str, incident: str) -> str:
    if url.lower().startswith("opsgenie://") and "alias=" not in url.partition("?")[2]:
        return f"{url}{'&' if '?' in url else '?'}alias={incident}"
    return url
