"""Delivers an outbox to each destination on its own."""

from collections.abc import Callable

from runlink.core.facets import Json
from runlink.core.settings import Settings


class Metrics:
    """Override to publish figures. Called from the sender's threads."""

    def count(self, name: str, destination: str, amount: int) -> None:
        """`name` is delivered, failures (attempts), dead_letters or dropped."""

    def gauge(self, name: str, destination: str, value: float) -> None:
        """`name` is backlog (events) or backlog_age (seconds). Reported every few seconds."""


class Sender:
    def __init__(
        self, settings: Settings, *, transport: Callable[[], Json] | None = None, metrics: Metrics | None = None
    ) -> None:
        """`transport` returns an OpenLineage transport config, used in place of the setting.

        It is called in the sender's threads, and again after each failure, so it may raise and credentials may change.
        `destinations.parse_transport(text)` reads the setting's JSON.
        """

    def start(self) -> None:
        """Deliver in daemon threads until `stop`. Returns at once, and does nothing when already running.

        While another sender has the outbox, this one stands by. It outlives any failure of its own.
        """

    def stop(self, seconds: float = 5) -> None:
        """Deliver what is waiting for at most this long, then let go of the outbox."""

    def drain(self, seconds: float) -> None:
        """Deliver what is waiting, once."""


def catch_up(settings: Settings, seconds: float = 5) -> None:
    """Bring a local store up to date with an outbox that no sender is delivering."""
