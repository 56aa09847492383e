"""Reads and checks the catalog's single values: tiers, deadlines, dates and contacts."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from runlink.catalog.document import Node
from runlink.catalog.model import Notify, Owner, Sla
from runlink.catalog.profiles import tier_number
from runlink.core.errors import RunlinkError
from runlink.core.near_names import choices
from runlink.core.times import parse_time

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SPAN = re.compile(
    r"(\d{1,6}(?:\.\d{1,2})?) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) *"
)
_UNAMBIGUOUS_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_LONGEST_AGE = timedelta(days=3660)
_NOTIFY_FORM = "write `conn: ID` or `env: NAME`, naming where the URL is kept. The URL itself is a secret."


def tier(node: Node) -> int:
    number = tier_number(node.text())
    if number is None:
        raise node.error("a tier is a whole number, and 0 is the most critical.")
    return number


def time(node: Node) -> datetime:
    text = node.text()
    with suppress(RunlinkError):
        return parse_time(text)
    for spelling in _UNAMBIGUOUS_DATES:
        with suppress(ValueError):
            return datetime.strptime(text.replace(",", ""), spelling).replace(tzinfo=UTC)
    raise node.error(f"{text[:60]!r} is not an ISO 8601 date. Write it like 2027-01-31.")


def retired(node: Node) -> datetime:
    if node.is_flag():
        return datetime.min.replace(tzinfo=UTC) if node.flag() else datetime.max.replace(tzinfo=UTC)
    return time(node)


def sla(node: Node) -> Sla:
    fields = node.fields(("ready_by", "timezone", "max_age"), synonyms={"time_zone": "timezone"})
    if not fields.keys() - {"timezone"}:
        raise node.error('an SLA needs `ready_by: "0 6 * * *"`, `max_age: 26h`, or both.')
    return Sla(
        ready_by=_cron(fields["ready_by"]) if "ready_by" in fields else None,
        timezone=_timezone(fields["timezone"]) if "timezone" in fields else "UTC",
        max_age=_duration(fields["max_age"]) if "max_age" in fields else None,
    )


def owner(name: Node, node: Node) -> Owner:
    fields = node.fields(("email", "slack", "notify", "notify_unusual"), synonyms={"e_mail": "email"})
    for key, value in node.pairs():
        if value.value is None and key.text().lower() == "slack":
            raise key.error('YAML reads an unquoted # as a comment. Write `slack: "#channel"`.')
    notify = tuple(map(_notify, fields.pop("notify").items())) if "notify" in fields else ()
    unusual = "notify_unusual" in fields and fields.pop("notify_unusual").flag()
    contacts = {key: _contact(value) for key, value in fields.items()}
    return Owner(name.text(), notify=notify, notify_unusual=unusual, **contacts)


def _contact(node: Node) -> str:
    if re.search(r"hooks\.slack\.com|^slack://|^mailtos?://", node.text()):
        raise node.error(f"contacts are shown to everyone. Under `notify`, {_NOTIFY_FORM}")
    return node.text()


def _notify(node: Node) -> Notify:
    """No message here quotes the value, which may be a URL with a token in it."""
    pairs = [(key.text().lower(), value.text()) for key, value in node.pairs()] if node.is_mapping else []
    if len(pairs) != 1 or pairs[0][0] not in ("conn", "env") or not re.fullmatch(r"[\w.-]+", pairs[0][1]):
        raise node.error(f"under `notify`, {_NOTIFY_FORM}")
    return Notify(**dict(pairs))


def _cron(node: Node) -> str:
    text = " ".join(node.text().split())
    if not _is_schedule(text):
        raise node.error(f'{text[:60]!r} is not a five-field cron schedule. 06:00 each day is "0 6 * * *".')
    return text


@lru_cache(maxsize=1024)
def _is_schedule(text: str) -> bool:
    from croniter import croniter

    try:
        croniter(text, datetime(2000, 1, 1, tzinfo=UTC)).get_next()  # 30 February is well formed, but never comes.
    except ValueError:
        return False
    return len(text.split()) == 5 or text.startswith("@")


def _timezone(node: Node) -> str:
    text = node.text()
    try:
        return ZoneInfo(text).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}
    if text.lower() not in zones:
        raise node.error(f"unknown time zone {text[:60]!r}. {choices(text, zones.values())}")
    return zones[text.lower()]


def _duration(node: Node) -> timedelta:
    text = node.text().lower()
    seconds = sum(float(count) * _SECONDS[unit[0]] for count, unit in _SPAN.findall(text))
    if _SPAN.sub("", text) or not 0 < seconds <= _LONGEST_AGE.total_seconds():
        raise node.error(f"{text[:60]!r} is not an age of up to ten years. Write it like 90m, 26h or 1d 2h.")
    return timedelta(seconds=seconds)
