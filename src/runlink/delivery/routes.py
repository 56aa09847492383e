"""From settings to destinations."""

from collections.abc import Callable

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.redaction import MASK, redact
from runlink.core.settings import Settings
from runlink.delivery import transports
from runlink.delivery.destinations.base import Destination, describe
from runlink.delivery.destinations.store import connect_store

STORE = "store"
TRANSPORT = "transport"
_LONGEST_REASON = 500


class Routes:
    def __init__(self, settings: Settings, transport: Callable[[], Json] | None = None) -> None:
        self._settings = settings
        self._transport = transport or (lambda: transports.parse_transport(settings.transport or ""))
        self._secrets = frozenset([settings.token] if settings.token else [])
        has_transport = bool(transport or settings.transport or settings.transport_conn_id)
        self.configured = [STORE] * (settings.store != "none") + [TRANSPORT] * has_transport
        # Only Airflow can read a connection. Other processes keep the transport's events for the scheduler.
        is_readable = transport or not settings.transport_conn_id
        self.reachable = [name for name in self.configured if name == STORE or is_readable]

    def transports(self) -> dict[str, Json]:
        config = self._transport()
        self._secrets = self._secrets.union(transports.secrets(config))
        return transports.split(config)

    def connect(self, name: str) -> Destination:
        if name == STORE:
            return connect_store(self._settings)
        from runlink.delivery.destinations.client import connect_transport

        config = self.transports().get(name)
        if config is None:
            raise RunlinkError("The transport's members have changed. Restart the sender.")
        return connect_transport(config)

    def explain(self, problem: BaseException | str) -> str:
        """One line that is safe to log and to keep."""
        text = problem if isinstance(problem, str) else describe(problem)
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, MASK)
        # SQLAlchemy's further lines quote the statement and its parameters.
        return redact(text).partition("\n")[0][:_LONGEST_REASON]
