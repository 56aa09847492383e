"""Times as users type them and as events carry them."""

from datetime import UTC, datetime

from runlink.core.errors import RunlinkError

# Answers reach back and ahead from the time that they are asked about, and the calendar ends at the years 1 and 9999.
_YEARS = range(1000, 9000)


def now() -> datetime:
    return datetime.now(UTC)


def as_utc(time: datetime) -> datetime:
    """A time with no zone is taken to be UTC, never the machine's zone."""
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


def as_asked(time: datetime) -> datetime:
    """A time that a question names, in UTC. Those that events and files carry have no such bounds."""
    if time.year not in _YEARS:
        raise RunlinkError(f"{time.date()} is out of range. Give a time in the years {_YEARS[0]} to {_YEARS[-1]}.")
    return as_utc(time)


def parse_time(text: str) -> datetime:
    try:
        return as_utc(datetime.fromisoformat(text.strip().upper()))
    except OverflowError:
        raise RunlinkError(f"{text[:60]!r} is out of range: in UTC it falls outside the years 1 to 9999.") from None
    except ValueError:
        raise RunlinkError(f"{text[:60]!r} is not an ISO 8601 time. Write it like 2027-01-31T06:00:00Z.") from None
