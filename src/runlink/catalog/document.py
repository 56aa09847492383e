"""A YAML file as a tree whose every value knows its line, so that any error can point at it.

Values stay text until they are asked for: YAML's own guesses would turn an owner `no` or a column `on` into booleans.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from runlink.core.errors import RunlinkError
from runlink.core.near_names import choices
from runlink.core.tabular import column_key

MAX_BYTES = 20 * 2**20
MAX_DEPTH = 20
MAX_VALUES = 2_000_000
MAX_TEXT_LENGTH = 20_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NO_BREAK = "\N{NO-BREAK SPACE}"  # Comes with text that is pasted from a wiki or a spreadsheet.
_BAD_SPACE = "it has a no-break space, which YAML takes for text. Type plain spaces."
_PASTED = {_NO_BREAK.encode(): _BAD_SPACE, b"```": "this is a Markdown fence. Remove the lines that start with ```."}
_NULLS = {"", "~", "null", "Null", "NULL"}
_FLAGS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(("false", "no", "n", "off"), False)


@dataclass(slots=True)
class Node:
    path: Path
    line: int
    value: str | list[Node] | None
    is_mapping: bool = False
    """Then `value` holds keys and values in turn."""
    size: int = 1

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, message: str) -> RunlinkError:
        return RunlinkError(f"{self.where}: {message}")

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self.error("expected text here. Put quotes around text that starts with [, { or #.")
        if len(self.value) > MAX_TEXT_LENGTH or "\0" in self.value:
            raise self.error(f"text cannot hold a NUL, or more than {MAX_TEXT_LENGTH:,} characters.")
        return self.value

    def flag(self) -> bool:
        if (flag := _FLAGS.get(self.text().lower())) is None:
            raise self.error("expected true or false.")
        return flag

    def is_flag(self) -> bool:
        return self.text().lower() in _FLAGS

    def items(self) -> list[Node]:
        """A single value stands for a list of one."""
        if isinstance(self.value, list) and not self.is_mapping:
            return [item for item in self.value if item.value is not None]
        return [] if self.value is None else [self]

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def words(self) -> tuple[str, ...]:
        """A list, which may be typed as `a, b` with no brackets."""
        if isinstance(self.value, str):
            return tuple(word.strip() for word in self.text().split(",") if word.strip())
        return self.texts()

    def pairs(self) -> Iterator[tuple[Node, Node]]:
        """Keys and values; those merged in with `<<` come first."""
        if self.value is None:
            return
        if not self.is_mapping or isinstance(self.value, str):
            raise self.error("expected `key: value` entries here. Check the indentation, and the space after `:`.")
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in zip(self.value[::2], self.value[1::2], strict=True):
            if key.text() == "<<":
                merged = {pair[0].text(): pair for base in reversed(value.items()) for pair in base.pairs()} | merged
            elif own.setdefault(key.text(), (key, value))[0] is not key:
                raise key.error(f"{key.text()!r} is given twice. Join the two, or start a new entry with `- `.")
        yield from (merged | own).values()

    def fields(
        self, known: Collection[str], required: Collection[str] = (), synonyms: Mapping[str, str] | None = None
    ) -> dict[str, Node]:
        """The values under known keys, in any letter case. An empty value is left out."""
        found: dict[str, Node] = {}
        for key, value in self.pairs():
            name = key.text() if key.value in known else column_key(key.text())
            name = (synonyms or {}).get(name, name)
            if name not in known:
                raise key.error(f"unknown key {key.text()[:60]!r}. {choices(name, known)}")
            if name in found:
                raise key.error(f"{name!r} is given twice. Remove one.")
            if value.value is not None:
                found[name] = value
        if missing := [name for name in required if name not in found]:
            raise self.error(f"this entry needs `{missing[0]}`. Put quotes around a value that starts with #.")
        return found


def read_document(path: Path) -> Node:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RunlinkError(f"{path} is larger than {MAX_BYTES // 2**20} MB. Use patterns to shorten it.")
        data = path.read_bytes()
        return _tree(path, yaml.parse(data, _LOADER))
    except OSError as error:
        raise RunlinkError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # YAML may notice only on the next line.
        for number, text in list(enumerate(data.splitlines()[:line], 1))[-2:]:
            starts = (part.lstrip(b" -") for part in text.split(b":", 1))
            if cause := next((_PASTED[it] for part in starts for it in _PASTED if part.startswith(it)), None):
                raise RunlinkError(f"{path}, line {number}: {cause}") from None
        raise RunlinkError(
            f"{path}, line {line}: {error.problem} {error.context or 'in this YAML'}. "
            "Indent with spaces, not tabs, and put quotes around a value that starts with * or @, or holds `: `."
        ) from None
    except (yaml.YAMLError, UnicodeError):
        raise RunlinkError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _tree(path: Path, events: Iterator[Any]) -> Node:
    """Built from events, because the library's own builder recurses without a limit."""
    documents: list[Node] = []
    open_nodes: list[tuple[Node, list[Node], str | None]] = [(Node(path, 1, documents), documents, None)]
    anchors: dict[str | None, Node] = {}
    for event in events:
        start = event.start_mark
        line = start.line + 1
        if isinstance(event, yaml.ScalarEvent):
            if not event.style and not start.column and event.value.startswith(_NO_BREAK):
                raise RunlinkError(f"{path}, line {line}: {_BAD_SPACE}")
            text = None if not event.style and event.value in _NULLS else event.value.replace(_NO_BREAK, " ").strip()
            node = anchors[event.anchor] = Node(path, line, text)
        elif isinstance(event, yaml.CollectionStartEvent):
            children: list[Node] = []
            node = Node(path, line, children, isinstance(event, yaml.MappingStartEvent))
            open_nodes.append((node, children, event.anchor))
            if len(open_nodes) > MAX_DEPTH:
                raise node.error(f"nested more than {MAX_DEPTH} deep.")
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            node, _, anchor = open_nodes.pop()
            anchors[anchor] = node
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise RunlinkError(f"{path}, line {line}: put quotes around a pattern that starts with *.")
            node = anchors[event.anchor]
        else:
            continue
        parent, siblings, _ = open_nodes[-1]
        siblings.append(node)
        parent.size += node.size
        if parent.size > MAX_VALUES:
            raise node.error(f"the file holds more than {MAX_VALUES:,} values.")
    first, *others = [document for document in documents if document.value is not None] or [Node(path, 1, None)]
    if others:
        raise others[0].error("a second YAML document starts here. Remove the `---` above it.")
    return first
