"""Removes secrets from text that is about to leave the process."""

import re
from collections.abc import Callable
from typing import Any

MASK = "***"
_SECRET_WORD = (
    r"(?:password|passwd|passphrase|pwd|secret|token|api[_-]?key|(?:access|secret|private|account)[_-]?key(?:_id)?)"
)
_QUOTED = r"""(?:'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.)*")"""
_PATTERNS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"(?<!abfss)(?<!wasbs)(?<!abfs)(?<!wasb)://[^\s/]+@", f"://{MASK}@"),
        (r"([?&;](?:sig|key|[\w-]{0,20}(?:signature|credential))=)[^\s&'\"]+", rf"\1{MASK}"),
        (r"\b(Bearer )[\w.~+/=-]{8,}", rf"\1{MASK}"),
        (rf"""({_SECRET_WORD}["']?\s{{0,4}}[=:]?\s{{1,4}}|{_SECRET_WORD}["']?[=:]){_QUOTED}""", rf"\1'{MASK}'"),
        (rf"({_SECRET_WORD}=)[^\s&;'\"]+", rf"\1{MASK}"),
    ]
]

_maskers: list[Callable[[str], str]] = []


def add_masker(masker: Callable[[str], str]) -> None:
    """Add a function that knows the actual secrets of this process, such as Airflow's."""
    if masker not in _maskers:
        _maskers.append(masker)


def redact(text: str) -> str:
    for masker in _maskers:
        text = masker(text)
    for pattern, replacement in _PATTERNS:
        text = pattern.sub(replacement, text)
    return text


def redact_json(value: Any) -> Any:
    """Redact every string in JSON-like data that other code built."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: redact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_json(item) for item in value]
    return value
