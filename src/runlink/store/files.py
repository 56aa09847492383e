"""Splits a file into events: one JSON event, an array of them, or JSON Lines."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from runlink.core.errors import RunlinkError


def split_events(lines: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """Each event with its place in the file. Only an array is held in memory whole."""
    numbered = ((number, line.removeprefix(BOM_UTF8)) for number, line in enumerate(lines, 1))
    filled = ((number, line) for number, line in numbered if line and not line.isspace())
    first = next(filled, None)
    if first is None:
        return
    if first[1].lstrip().startswith(b"["):
        yield from _array(b"".join(line for _, line in chain([first], filled)))
    else:
        yield from _objects(chain([first], filled))


def _array(document: bytes) -> Iterator[tuple[str, bytes]]:
    try:
        items = msgspec.json.decode(document, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise RunlinkError(f"it starts like a JSON array but is not one: {error}") from None
    return ((f"event {number}", bytes(item)) for number, item in enumerate(items, 1))


def _objects(lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[str, bytes]]:
    """An object over several lines ends where the next one starts in the first column, as `jq` prints them."""
    start, pending = 0, list[bytes]()
    for number, line in lines:
        if pending and line.startswith(b"{"):
            yield f"line {start}", b"".join(pending)
            pending = []
        if pending:
            pending.append(line)
        elif line.lstrip().startswith(b"{") and not line.rstrip().endswith(b"}"):
            start, pending = number, [line]
        else:
            yield f"line {number}", line
    if pending:
        yield f"line {start}", b"".join(pending)
