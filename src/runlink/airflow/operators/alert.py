"""Sends Runlink's alerts from a DAG."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from airflow.exceptions import AirflowNotFoundException  # type: ignore[attr-defined]
from airflow.sdk import BaseHook, BaseOperator, Context

from runlink.core.errors import RunlinkError
from runlink.core.settings import load_settings


class LineageAlertOperator(BaseOperator):
    """Does what `runlink alert` does, and can read Airflow connections. It fails if a message was not delivered.

    :param conn_id: Where to send alerts for which an owner has no `notify` entry. Its password is an Apprise URL.
    """

    template_fields: Sequence[str] = ("conn_id",)

    def __init__(self, *, conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id

    def execute(self, context: Context) -> dict[str, int]:
        # Parsing a DAG must not pay for importing the store.
        from runlink.alerts import alerts
        from runlink.alerts.channels import Channels

        settings = load_settings()
        notices = alerts(settings, Channels(settings.home, _apprise_urls, self.conn_id, in_airflow=True))
        for notice in notices:
            self.log.info("%s to %s: %s\n%s", notice.status, notice.to, notice.title, notice.body)
        if errors := sorted({f"{notice.to}: {notice.error}" for notice in notices if notice.error}):
            raise RunlinkError(f"Not every alert was delivered. {' '.join(errors)}")
        return dict(Counter(notice.kind for notice in notices))


def _apprise_urls(conn_id: str) -> str:
    """The password, because Airflow masks and encrypts that."""
    try:
        return str(BaseHook.get_connection(conn_id).password or "")
    except AirflowNotFoundException:
        raise RunlinkError(f"Airflow has no connection {conn_id!r}.") from None
