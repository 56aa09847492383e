"""The parts of a template that depend on the run or the target, of which compiled SQL shows only one."""

import re
from functools import lru_cache

from runlink.dbt.templating.jinja import TAG, by_name, digest, plain, with_definitions

_BLOCK = re.compile(r"\{%[-+]?\s*(if|elif|endif)\b([^%]*)%\}")
_SET = re.compile(r"\{%[-+]?\s*set\s+(\w+)\s*(?:=|-?%\}.*?endset).*?%\}", re.DOTALL)
IS_INCREMENTAL = re.compile("is_incremental|should_full_refresh")
DEPENDS_ON_THE_RUN = re.compile(rf"{IS_INCREMENTAL.pattern}|\btarget\.")
# Packages ask for the target's other fields in long macros, whose words would be taken for columns.
DIFFERS_FROM_CI = re.compile(rf"{IS_INCREMENTAL.pattern}|\btarget\.name")


def branch_edit(before: dict[str, str], after: dict[str, str]) -> list[list[str]] | None:
    """The digests of each version's branches, if they differ in more than style."""
    old, new = (sorted(map(digest, live_branches(texts))) for texts in (before, after))
    return [old, new] if old != new else None


def live_branches(texts: dict[str, str], about: re.Pattern[str] = DEPENDS_ON_THE_RUN) -> list[str]:
    """The `{% if %}` blocks that ask about the run, with what fills them, unless they are commented out."""
    if not any(map(about.search, texts.values())):
        return []
    texts = {key: plain(text) for key, text in texts.items()}
    macros = tuple(by_name(texts).items())
    return [branch for text in texts.values() for branch in _branches_in(text, macros, about)]


@lru_cache(maxsize=1024)  # Thousands of models may share one macro.
def _branches_in(text: str, named: tuple[tuple[str, str], ...], about: re.Pattern[str]) -> list[str]:
    macros, found = dict(named), []
    hides_a_filter = any(map(IS_INCREMENTAL.search, macros.values()))
    assigned: dict[str, str] = {}
    for statement in _SET.finditer(text):
        assigned[statement[1]] = assigned.get(statement[1], "") + statement[0]
    known = macros | assigned
    opened: list[tuple[int, bool]] = []
    for block in _BLOCK.finditer(text):
        start, asks = (block.start(), False) if block[1] == "if" or not opened else opened.pop()
        if block[1] != "endif":
            opened.append((start, asks or bool(about.search(with_definitions(block[0], assigned)))))
        elif asks:
            found.append(with_definitions(text[start : block.end()], known))
    # A macro that holds the incremental filter takes its column and its window as arguments.
    calls = (call for call in TAG.findall(text) if call.startswith("{{")) if hides_a_filter else ()
    found += (
        with_definitions(call, assigned) for call in calls if IS_INCREMENTAL.search(with_definitions(call, macros))
    )
    return found
