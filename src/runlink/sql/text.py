"""SQL as text, for showing it and for comparing what cannot be parsed."""

import difflib
import re
import zlib
from collections import Counter
from functools import lru_cache

_MAX_COMPARED_LINES = 5000
WRITING_WORD = re.compile(
    r"(?i)(?<![\w.])(?:alter|copy|create|delete|drop|grant|insert|merge|revoke|truncate|update)\s"
)
_WORD = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"[^"]*")|(?P<comment>\{\#.*?(?:\#\}|\Z)|/\*.*?(?:\*/|\Z)|--[^\n]*)|\w+|\S""",
    re.DOTALL,
)


def words(code: str) -> list[str]:
    """SQL or Jinja without layout, comments and letter case."""
    return [word["text"] or word[0].lower() for word in _WORD.finditer(code) if not word["comment"]]


def edit_marks(before: str, after: str) -> list[str]:
    """A short hash of each word that an edit added or removed. Two edits that share some are likely one."""
    old, new = Counter(words(before)), Counter(words(after))
    signed = [*(f"-{word}" for word in old - new), *(f"+{word}" for word in new - old)]
    return sorted({f"{zlib.crc32(word.encode(errors='replace')) & 0xFFFF:x}" for word in signed})


@lru_cache(maxsize=1024)
def uncommented(code: str) -> str:
    return _WORD.sub(lambda word: " " if word["comment"] else word[0], code)


def unified_diff(before: str, after: str, most_lines: int = 400, context: int = 2) -> str:
    old, new = ([line.rstrip() for line in sql.strip().splitlines()[:_MAX_COMPARED_LINES]] for sql in (before, after))
    lines = list(difflib.unified_diff(old, new, lineterm="", n=context))[2:]
    cut = [f"@@ {len(lines) - most_lines} more lines @@"] if len(lines) > most_lines else []
    return "\n".join(lines[:most_lines] + cut)
