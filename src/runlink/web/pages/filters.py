"""What templates use to word values and to make links."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote, urlencode

from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.sql import SqlLexer
from pygments.lexers.templates import SqlJinjaLexer

from runlink.answers.impact import path_to
from runlink.core import wording
from runlink.core.checks import WORST_FIRST
from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.quality.figures.sentences import change_text, number
from runlink.render import explain as explain_views
from runlink.render import impact as impact_views
from runlink.store.reads.runs import Run
from runlink.web.pages.drawing import draw
from runlink.web.pages.plots import plot
from runlink.web.pages.timeline import timeline

# Each tone has a colour and a shape of its own.
_TONES = {
    "bad": ("bad", "failed", "missed", "partial", "check failed"),
    "warn": ("tainted", "unusual", "unproven", "blocked", "warned", "errored", "aborted"),
    "late": ("late", "stale"),
    "good": ("good", "passed", "succeeded", "met", "written", "ended", "accepted"),
    "busy": ("running", "pending", "acknowledged"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}
MOST_HIGHLIGHTED = 20_000
_WEB_ADDRESS = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE)


def url(page: str, /, **parameters: Any) -> str:
    given = {key: wording.exact(it) if isinstance(it, datetime) else it for key, it in parameters.items() if it}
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


def highlighted(sql: str, is_template: bool = False) -> Markup:
    """Long SQL stays plain, since colouring it would keep the page waiting."""
    if len(sql) > MOST_HIGHLIGHTED:
        return escape(sql)
    lexer = SqlJinjaLexer() if is_template else SqlLexer()
    return Markup(highlight(sql, lexer, HtmlFormatter(nowrap=True)))


def run_word(run: Run, faults: Mapping[str, str]) -> str:
    """A run that succeeded is not green if its data was wrong."""
    return faults.get(run.run_id, run.outcome) if run.outcome == "succeeded" else run.outcome


def sentence(text: str) -> str:
    """A first word that may be a name keeps its letter case."""
    first = text.partition(" ")[0]
    return (text[0].upper() + text[1:] if first.isalpha() else text).removesuffix(".") + "."


FILTERS: dict[str, Callable[..., Any]] = {
    "ago": ago,
    "counted": wording.count,
    "duration": wording.span,
    "exact": wording.exact,
    "figure": number,
    "highlighted": highlighted,
    "moment": wording.moment,
    "name_of": name_of,
    "number": "{:,}".format,
    "run_word": run_word,
    "sentence": sentence,
    "short": wording.short,
    "short_names": short_names,
    "some": wording.some,
    "tone": lambda word: _TONE_OF.get(word.removesuffix(" data"), "none"),
    "worst_first": lambda checks: sorted(checks, key=lambda check: WORST_FIRST.index(check.outcome)),
}
GLOBALS: dict[str, Any] = {
    "check_outcomes": WORST_FIRST,
    "draw": draw,
    "change_text": change_text,
    "explain_views": explain_views,
    "impact_views": impact_views,
    "is_web_address": is_web_address,
    "path_to": path_to,
    "plot": plot,
    "seconds": lambda seconds: timedelta(seconds=seconds),
    "timeline": timeline,
    "url": url,
}
