"""A node as it is written, before dbt compiles it."""

import ast
import re
from collections.abc import Iterable
from functools import cached_property

from runlink.dbt.artifacts import Macro, Node
from runlink.dbt.project import Project

_WORD = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"[^"]*")|(?P<comment>\{\#.*?(?:\#\}|\Z)|/\*.*?(?:\*/|\Z)|--[^\n]*)|\w+|\S""",
    re.DOTALL,
)
_BLOCK = re.compile(r"\{%[-+]?\s*(if|elif|endif)\b([^%]*)%\}")
_DEPENDS_ON_THE_RUN = re.compile(r"is_incremental|should_full_refresh|\btarget\.")
_CLOCK = re.compile(r"run_started_at|datetime\b")
# Built into dbt and its adapters, these change with its version and not with the project.
_BUILT_IN = re.compile(r"macro\.dbt(_(athena|bigquery|databricks|duckdb|postgres|redshift|snowflake|spark|trino))?\.")


def words(code: str) -> list[str]:
    """SQL or Jinja without layout, comments and letter case."""
    return [word["text"] or word[0].lower() for word in _WORD.finditer(code) if not word["comment"]]


def raw_code(node: Node) -> str:
    return node.raw_code or node.raw_sql or ""


class Templates:
    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def _macros(self) -> dict[str, Macro]:
        return {key: macro for key, macro in self._project.manifest.read_macros().items() if not _BUILT_IN.match(key)}

    def inlined(self, node: Node) -> list[Node]:
        """A node, and the ephemeral models and functions that are part of it."""
        found = {node.unique_id: node}
        waiting = [node]
        while waiting:
            for parent in filter(None, map(self._project.nodes.get, waiting.pop().needs)):
                if (parent.is_ephemeral or parent.kind == "function") and parent.unique_id not in found:
                    found[parent.unique_id] = parent
                    waiting.append(parent)
        return list(found.values())

    def macros(self, keys: Iterable[str]) -> dict[str, str]:
        """The text of these macros and of all that they call."""
        found: dict[str, str] = {}
        waiting = list(keys)
        while waiting:
            key = waiting.pop()
            if key not in found and (macro := self._macros.get(key)):
                found[key] = macro.macro_sql
                waiting += (macro.depends_on and macro.depends_on.macros) or ()
        return found

    def texts(self, node: Node) -> dict[str, str]:
        """All that a node is compiled from, by unique ID. Its own code is under the empty key."""
        parts = self.inlined(node)
        own = {"" if part is node else part.unique_id: _python(part) or raw_code(part) for part in parts}
        return own | self.macros(key for part in parts for key in part.macros)

    def reads_the_clock(self, node: Node) -> bool:
        return any(map(_CLOCK.search, self.texts(node).values()))


def differing(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """The keys of the texts that differ in more than layout."""
    pairs = ((key, before.get(key, ""), after.get(key, "")) for key in sorted(before.keys() | after.keys()))
    return [key for key, old, new in pairs if old != new and words(old) != words(new)]


def run_dependent_branches(texts: dict[str, str]) -> list[list[str]]:
    """The `{% if %}` blocks that ask about the run. Compiled SQL shows only one of their branches."""
    found = []
    for text in texts.values():
        opened: list[tuple[int, bool]] = []
        for block in _BLOCK.finditer(text):
            start, asks = (block.start(), False) if block[1] == "if" or not opened else opened.pop()
            if block[1] != "endif":
                opened.append((start, asks or bool(_DEPENDS_ON_THE_RUN.search(block[2]))))
            elif asks:
                found.append(words(text[start : block.end()]))
    return sorted(found)


def _python(node: Node) -> str | None:
    """A Python model as one quoted word, since case and indentation matter in it while comments do not."""
    if node.language != "python":
        return None
    try:
        meaning = ast.dump(ast.parse(raw_code(node)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        meaning = raw_code(node)
    return f"'{meaning.encode(errors='replace').hex()}'"
