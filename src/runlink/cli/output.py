"""What the commands share in reading options and printing answers."""

import re
import sys
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from runlink.core.times import parse_time

if TYPE_CHECKING:
    from rich.console import Console

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Format(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"


def time_option(*names: str, help: str) -> Any:
    return typer.Option(*names, parser=parse_time, metavar="TIME", help=f"{help} ISO 8601; UTC if it has no zone.")


At = Annotated[datetime | None, time_option("--at", help="Answer as of this time.")]


def print_json(answer: object) -> None:
    sys.stdout.write(msgspec.json.format(msgspec.json.encode(answer)).decode() + "\n")


def plain(text: object) -> str:
    """Text from an event, made unable to steer the terminal."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", str(text))


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup, so that a name with brackets stays text. Style with `rich.text.Text`."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr, width=None if is_terminal else 200)
