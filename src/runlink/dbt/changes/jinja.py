"""Jinja and SQL as text, compared without their layout."""

import re

_WORD = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"[^"]*")|(?P<comment>\{\#.*?(?:\#\}|\Z)|/\*.*?(?:\*/|\Z)|--[^\n]*)|\w+|\S""",
    re.DOTALL,
)
TAG = re.compile(r"\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z)", re.DOTALL)
NAME = re.compile(r"\w+")


def words(code: str) -> list[str]:
    """SQL or Jinja without layout, comments and letter case."""
    return [word["text"] or word[0].lower() for word in _WORD.finditer(code) if not word["comment"]]


def differing(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """The keys of the texts that differ in more than layout."""
    pairs = ((key, before.get(key, ""), after.get(key, "")) for key in sorted(before.keys() | after.keys()))
    return [key for key, old, new in pairs if old != new and words(old) != words(new)]
