"""What the commands share in reading options and printing answers."""

import re
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

import click
import msgspec

from runlink.core.times import parse_time

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path)


class Format(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"


def time_option(name: str, purpose: str, *, required: bool = False) -> Decorator:
    words = f"{purpose} ISO 8601; UTC if it has no zone."
    return click.option(name, type=parse_time, metavar="TIME", required=required, help=words)


def column_option(purpose: str) -> Decorator:
    def only_one(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> str | None:
        if len(given) > 1:  # Click would answer for the last alone.
            raise click.BadParameter("give one column, and ask again for each other.")
        return given[0] if given else None

    return click.option("--column", "-c", multiple=True, callback=only_one, help=purpose)


def format_option(default: StrEnum) -> Decorator:
    choices = click.Choice(type(default), case_sensitive=False)
    return click.option("--format", "form", type=choices, default=default, help="What to print.")


at_option = time_option("--at", "Answer as of this time.")
json_option: Decorator = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(answer: object) -> None:
    sys.stdout.write(msgspec.json.format(msgspec.json.encode(answer)).decode() + "\n")


def plain(text: object) -> str:
    """Text from an event, made unable to steer the terminal."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", str(text))
