"""Turns an answer into a page or a spreadsheet."""

import csv
import io
from functools import cache, lru_cache
from typing import Any

import jinja2
from fastapi import Response

from runlink.answers.impact import Impact
from runlink.core.wording import one_line
from runlink.render.impact import checks_in_words, columns_in_words
from runlink.web.pages.filters import FILTERS, GLOBALS

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    ),
    "Referrer-Policy": "same-origin",
}
_HEADINGS = ("dataset", "namespace", "kind", "tier", "steps", "owners", "columns", "checks", "evidence", "via", "job")


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= FILTERS
    environment.globals |= GLOBALS
    return environment


def page(template: str, status: int = 200, **values: Any) -> Response:
    html = _templates().get_template(f"{template}.html").render(values)
    return Response(html.encode(errors="replace"), status, _HEADERS, "text/html")


def spreadsheet(answer: Impact) -> Response:
    """CSV with a byte order mark, without which Excel does not read UTF-8."""
    out, nodes = io.StringIO(), answer.nodes()
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_HEADINGS)
    for it in answer.datasets:
        columns = columns_in_words(it) if it.rows or it.by_table else ", ".join(it.columns)
        about = ", ".join(it.owners), columns, checks_in_words(it), it.evidence, nodes[it.parent or it.id].name, it.job
        writer.writerow([*map(_cell, (it.name, it.namespace, it.kind)), it.tier, it.depth, *map(_cell, about)])
    headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{answer.direction}.csv"'}
    return Response(out.getvalue().encode("utf-8-sig", errors="replace"), 200, headers, "text/csv")


@lru_cache(1024)  # Most cells repeat.
def _cell(value: str | None) -> str:
    """A spreadsheet would run `=1+1` and turn `007` into a number. An apostrophe in front stops both."""
    text = one_line(value or "")
    return text if not text or text[0].isalpha() or text[0] in "_/" else f"'{text}"
