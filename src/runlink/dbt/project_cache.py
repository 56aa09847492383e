"""What one invocation leaves for the next, so that it need not ask the warehouse or declare the graph again.

It lives beside the artifacts, where disposable workers share it. Losing it costs only time.
"""

import hashlib
import time
from collections.abc import Iterable
from typing import Any

import msgspec

from runlink.dbt.artifacts import Node
from runlink.dbt.project import Columns, Project
from runlink.dbt.storage import Storage, folder_name

DAY = 86_400
COLUMNS_LAST = 7 * DAY
"""A source can gain a column with no change to the project."""
DECLARATIONS_LAST = DAY
"""Declaring again keeps an exposure's edges from turning stale."""


class _Entry(msgspec.Struct, array_like=True):
    digest: str
    expires: float
    columns: Columns = {}


class _Saved(msgspec.Struct):
    columns: dict[str, _Entry] = {}
    declarations: dict[str, _Entry] = {}


class ProjectCache:
    def __init__(self, storage: Storage, project: Project) -> None:
        self._storage, self._name = storage, cache_name(project.name, project.namespace)
        saved = storage.load(self._name, _Saved) or _Saved()
        self._columns, self._declarations = _unexpired(saved.columns), _unexpired(saved.declarations)

    def save(self) -> None:
        self._storage.save(self._name, _Saved(self._columns, self._declarations))

    def columns_of(self, node: Node) -> Columns | None:
        """Empty when the warehouse was asked and did not know."""
        entry = self._columns.get(_table(node))
        return entry.columns if entry and entry.digest == _definition(node) else None

    def columns_of_all(self, nodes: Iterable[Node]) -> dict[str, Columns]:
        return {node.unique_id: columns for node in nodes if (columns := self.columns_of(node))}

    def set_columns(self, node: Node, columns: Columns) -> None:
        expires = time.time() + (COLUMNS_LAST if columns else DAY)
        self._columns[_table(node)] = _Entry(_definition(node), expires, columns)

    def is_changed(self, key: str, declaration: Any) -> bool:
        """Whether the declaration differs from the last one, which it now replaces."""
        text, entry = digest(declaration), self._declarations.get(key)
        if entry and entry.digest == text:
            return False
        self._declarations[key] = _Entry(text, time.time() + DECLARATIONS_LAST)
        return True


def cache_name(project_name: str, namespace: str) -> str:
    return f".memory/{folder_name(project_name)}-{digest(namespace)}.json"


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=str)).hexdigest()[:16]


def _table(node: Node) -> str:
    """Each target has a table of its own for a node."""
    return f"{node.unique_id} {node.relation_name}"


def _definition(node: Node) -> str:
    return digest([node.digest, node.columns if node.kind == "source" else None])


def _unexpired(entries: dict[str, _Entry]) -> dict[str, _Entry]:
    now = time.time()
    return {key: entry for key, entry in entries.items() if entry.expires > now}
