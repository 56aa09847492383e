"""Times, durations, counts and checks, in the words that every answer uses."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from runlink.core.checks import Check
from runlink.core.names import Dataset

_Name = TypeVar("_Name", Dataset, str)
_BREAKS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_FILE_TYPE = re.compile(
    r"\.(avro|csv|json|jsonl|ndjson|orc|parquet|tsv|txt|xlsx?|xml|zip)(\.(gz|zst|bz2))?$", re.IGNORECASE
)
_UNITS = (("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 0))


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def exact(time: datetime) -> str:
    """To give back in an option. Versions can be less than a second apart."""
    return time.isoformat().replace("+00:00", "Z")


def span(length: timedelta) -> str:
    seconds = max(0.0, length.total_seconds())
    if 0 < seconds < 10:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    unit, size, _ = next(row for row in _UNITS if seconds >= row[1] * row[2])
    return f"{seconds / size:.0f} {unit}"


def short(dataset: Dataset | str) -> str:
    """A table's own name, or a file's. Where an answer names several datasets, use `short_names`."""
    return _endings(dataset)[0]


def short_names(datasets: Iterable[_Name]) -> dict[_Name, str]:
    """The shortest ending of each name that none of the others has: `raw.orders` beside `shop.orders`."""
    endings = {dataset: _endings(dataset) for dataset in datasets}
    uses = Counter(ending for own in endings.values() for ending in {it.lower() for it in own})
    return {name: next((it for it in own if uses[it.lower()] == 1), own[-1]) for name, own in endings.items()}


def _endings(dataset: Dataset | str) -> list[str]:
    """Shortest first, up to the whole of it."""
    name = dataset if isinstance(dataset, str) else dataset.name
    if "/" in name:
        return [name, str(dataset)]
    parts = name.split(".")
    least = 1 + found[0].count(".") if (found := _FILE_TYPE.search(name)) else 1
    endings = (".".join(parts[start:]) for start in reversed(range(len(parts) - least + 1)))
    return [*filter(None, endings), str(dataset)]


def listing(items: Sequence[str], most: int = 3) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def some(items: Sequence[str]) -> str:
    """A longer `listing`, for a line of its own."""
    return listing(items, 6)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(text: object) -> str:
    """With no line ends or control characters, so it is safe in a terminal too."""
    return _BREAKS.sub(" ", str(text))


def storable(typed: str) -> str:
    """Without a NUL or half of a surrogate pair, which a command line can carry and a database refuses."""
    return typed.replace("\0", "").encode(errors="replace").decode()


def check_name(check: Check) -> str:
    return f"{check.assertion}({', '.join(check.columns)})" if check.columns else check.name or check.assertion


def check_text(check: Check) -> str:
    facts = [
        f"{label} {value[:120]}" for label, value in (("expected", check.expected), ("got", check.actual)) if value
    ]
    return f"{check_name(check)} {check.outcome}" + (f": {', '.join(facts)}" if facts else "")


def checks_text(checks: Sequence[Check]) -> str:
    others = len(checks) - 1
    return check_text(checks[0]) + (f" (and {others} more check{'s' * (others > 1)})" if others else "")
