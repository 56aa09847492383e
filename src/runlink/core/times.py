"""Times as users type them and as events carry them."""

from datetime import UTC, datetime

from runlink.core.errors import RunlinkError


def now() -> datetime:
    return datetime.now(UTC)


def as_utc(time: datetime) -> datetime:
    """A time with no zone is taken to be UTC, never the machine's zone."""
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


def parse_time(text: str) -> datetime:
    try:
        return as_utc(datetime.fromisoformat(text.strip().upper()))
    except (ValueError, OverflowError):
        raise RunlinkError(f"{text[:60]!r} is not an ISO 8601 time. Write it like 2027-01-31T06:00:00Z.") from None
