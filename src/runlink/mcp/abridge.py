"""Fits an answer into a number of bytes. Every answer lists what matters most first, so lists are cut at their end."""

from typing import Any

import msgspec

_LONGEST_LISTS = (1000, 300, 100, 50, 30, 20, 14, 10, 7, 5, 3, 2, 1)
_LETTERS_FOR_AN_ITEM = 100
_FEWEST_LETTERS = 300
_MORE = "This answer was cut to fit. Ask again with more `kilobytes`, or with a narrower question."


def abridged(answer: Any, most_bytes: int) -> str:
    """As JSON, without empty values."""
    whole = text = msgspec.json.encode(_cut(answer, None))
    for longest in _LONGEST_LISTS if len(whole) > most_bytes else ():
        text = msgspec.json.encode({"answer": _cut(answer, longest), "cut": _MORE})
        if len(text) <= most_bytes:
            break
    return text.decode()


def _cut(value: Any, longest: int | None) -> Any:
    if isinstance(value, dict):
        return {key: _cut(part, longest) for key, part in value.items() if part not in (None, "", [], (), {})}
    if isinstance(value, list | tuple):
        kept = [_cut(part, longest) for part in value[:longest]]
        return kept if len(kept) == len(value) else [*kept, f"and {len(value) - len(kept):,} more"]
    if isinstance(value, str) and longest and len(value) > (most := _FEWEST_LETTERS + _LETTERS_FOR_AN_ITEM * longest):
        return f"{value[:most]}..."
    return value
