"""Writes users' text into Markdown and Mermaid so that it stays text."""

import re
from collections.abc import Iterable, Sequence

from runlink.core.wording import one_line

# An underscore inside a word is no emphasis, and names are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]~$!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= |$)")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"}
# What GitHub turns into a mention, an issue link or a web link even when it is escaped.
_LIVE_WORD = re.compile(r"(?<![^\s(),])([^\s(),]*?(?:@|#|://|www\.)[^\s(),]*)")
_MERMAID = re.compile(r"[^\w .,/-]")


def escape(text: object) -> str:
    """For a paragraph, a list item or a table cell."""
    pieces = _LIVE_WORD.split(one_line(text).strip())
    return "".join(code(piece) if index % 2 else _escape_marks(piece) for index, piece in enumerate(pieces))


def code(text: object) -> str:
    """An inline code span."""
    content = one_line(text)
    fence = "`" * (_longest_backticks(content) + 1)
    padding = " " if "`" in content or not content else ""
    return f"{fence}{padding}{content}{padding}{fence}"


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, _longest_backticks(text) + 1)
    return "\n".join([fence + language, *(one_line(line.expandtabs(4)) for line in text.splitlines()), fence])


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown already: pass users' text through `escape` or `code`."""
    lines = [headings, ["---"] * len(headings), *rows]
    # A pipe ends a cell even inside a code span.
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def mermaid_label(text: object) -> str:
    """To stand between double quotes."""
    return _MERMAID.sub(lambda found: f"#{ord(found[0])};", one_line(text))


def _escape_marks(text: str) -> str:
    return re.sub("[&<>|]", lambda found: _ENTITIES[found[0]], _MARKDOWN.sub(r"\\\g<0>", text))


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
