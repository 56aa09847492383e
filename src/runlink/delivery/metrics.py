"""How a host, such as Airflow, learns the sender's figures."""


class Metrics:
    """Override to publish figures. Called from the sender's threads."""

    def count(self, name: str, destination: str, amount: int) -> None:
        """`name` is delivered, failures (attempts), dead_letters or dropped."""

    def gauge(self, name: str, destination: str, value: float) -> None:
        """`name` is backlog (events) or backlog_age (seconds). Reported every few seconds."""
