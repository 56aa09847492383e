"""What templates use to word values and to make links."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

from runlink.answers.impact import path_to
from runlink.core import wording
from runlink.core.checks import WORST_FIRST
from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.render import impact as impact_views
from runlink.web.pages.drawing import draw
from runlink.web.pages.plots import plot
from runlink.web.pages.timeline import timeline

# Each tone has a colour and a shape of its own.
_TONES = {
    "bad": ("bad", "failed", "missed", "partial", "open"),
    "warn": ("tainted", "unusual", "unproven", "warned", "errored", "aborted"),
    "late": ("late", "stale"),
    "good": ("good", "passed", "succeeded", "met", "written", "ended", "accepted"),
    "busy": ("running", "pending", "acknowledged"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}
_WEB_ADDRESS = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE)


def url(page: str, /, **parameters: Any) -> str:
    given = {key: value for key, value in parameters.items() if value}
    return f"{page}?{urlencode(given, doseq=True, errors='replace', quote_via=quote)}" if given else page


def is_web_address(text: str | None) -> bool:
    return _WEB_ADDRESS.fullmatch(text or "") is not None


def ago(time: datetime) -> str:
    passed = now() - time
    if abs(passed) < timedelta(seconds=5):
        return "just now"
    return f"{wording.span(passed)} ago" if passed > timedelta() else f"in {wording.span(-passed)}"


def name_of(dataset: str) -> str:
    return dataset.partition("#")[2] or dataset


def short_names(datasets: Iterable[str]) -> dict[str, str]:
    """By NAMESPACE#NAME."""
    named = {it: Dataset(*it.partition("#")[::2]) for it in datasets}
    found = wording.short_names(named.values())
    return {key: found[name] for key, name in named.items()}


def sentence(text: str) -> str:
    """A first word that may be a name keeps its letter case."""
    first = text.partition(" ")[0]
    return (text[0].upper() + text[1:] if first.isalpha() else text).removesuffix(".") + "."


FILTERS: dict[str, Callable[..., Any]] = {
    "ago": ago,
    "counted": wording.count,
    "duration": wording.span,
    "exact": wording.exact,
    "moment": wording.moment,
    "name_of": name_of,
    "number": "{:,}".format,
    "sentence": sentence,
    "short": wording.short,
    "short_names": short_names,
    "some": wording.some,
    "tone": lambda word: _TONE_OF.get(word, "none"),
    "worst_first": lambda checks: sorted(checks, key=lambda check: WORST_FIRST.index(check.outcome)),
}
GLOBALS: dict[str, Any] = {
    "check_outcomes": WORST_FIRST,
    "draw": draw,
    "impact_views": impact_views,
    "is_web_address": is_web_address,
    "path_to": path_to,
    "plot": plot,
    "seconds": lambda seconds: timedelta(seconds=seconds),
    "timeline": timeline,
    "url": url,
}
