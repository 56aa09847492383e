"""The definitions of metrics, semantic models and saved queries, and what they and exposures read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

from runlink.answers.check.changes.projects import ProjectPair, ProjectVersion
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.dbt.artifacts import Node
from runlink.sql.comparison import Difference
from runlink.sql.text import words

_MEANING = (
    *("type", "type_params", "filter", "time_granularity", "defaults", "primary_entity", "query_params"),
    *("calculation_method", "expression", "sql", "filters", "timestamp", "window"),  # Metrics before dbt 1.6.
)
_ELEMENTS = {"measures": "measure", "dimensions": "dimension", "entities": "entity"}
# dbt derives `input_measures` from other metrics, whose own edits are found.
_NO_MEANING = {"description", "label", "metadata", "config", "create_metric", "input_measures"}
_CODE = {"expr", "expression", "sql", "where_sql_template"}
_METRIC_IN_A_FILTER = re.compile(r"metric\W+(\w+)")

_Element = tuple[str, str]
"""The kind and the name of a measure, dimension or entity."""


def definition_differences(pair: ProjectPair, old: Node, new: Node) -> Iterator[Difference]:
    base, head = pair.base, pair.head
    was, now = (
        {version.dataset(it) for it in version.project.parents(node)} for version, node in ((base, old), (head, new))
    )
    if lost := sorted(it.unique_id for it in base.project.parents(old) if base.dataset(it) not in now):
        gained = sorted(it.unique_id for it in head.project.parents(new) if head.dataset(it) not in was)
        yield Difference("inputs", None, f"it no longer reads {', '.join(lost)}", (lost, gained))
    if new.kind == "exposure":
        return
    before, after = _meaning(base, old), _meaning(head, new)
    if keys := [key for key in _MEANING if before.get(key) != after.get(key)]:
        yield Difference("definition", None, f"its {' and '.join(keys)} changed", (before, after))
    olds, news = _elements(base, old), _elements(head, new)
    for kind, name in sorted(olds.keys() | news.keys()):
        first, second = olds.get((kind, name)), news.get((kind, name))
        if first != second:
            what, verb = ("definition", "redefined") if first and second else ("drop", "dropped")
            what, verb = (what, verb) if first else ("add", "added")
            yield Difference(what, name, f"the {kind} is {verb}", (kind, first, second))


class SemanticLayer:
    """What the head's metrics and saved queries take from semantic models, whose elements stand for columns."""

    def __init__(self, pair: ProjectPair) -> None:
        self._base, self._head = pair.base, pair.head

    def filtered_by(self, node: Node) -> list[Node]:
        """The semantic models and metrics that a filter or a grouping names. dbt's graph leaves them out."""
        if node.kind not in ("metric", "saved_query"):
            return []
        text, nodes = self._text(node), self._head.project.nodes
        pairs = (pair for word in re.findall(r"\w+", text) for pair in pairwise(word.split("__")))
        keys = {key for pair in pairs for key in self._by_dimension.get(pair, ())}
        keys |= {f"metric.{node.package_name}.{name}" for name in _METRIC_IN_A_FILTER.findall(text)}
        return [nodes[key] for key in sorted(keys - {node.unique_id, *node.needs}) if key in nodes]

    def lineage(self, node: Node) -> ColumnLineage:
        """A metric rests on the measures that it names, and can be sliced by any dimension of its own model."""
        said = set(re.findall(r"\w+", self._text(node).replace("__", " ")))
        rows: list[ColumnInput] = []
        for parent in (*self._head.project.parents(node), *self.filtered_by(node)):
            is_own = parent.unique_id in node.needs
            elements = self._ever_in(parent) if parent.kind == "semantic_model" else {}
            read = [
                name for kind, name in elements if name in said or kind == "entity" or (is_own and kind == "dimension")
            ]
            rows += (ColumnInput(self._head.dataset(parent), name) for name in read or ["*"])
        return ColumnLineage({}, rows)

    def _text(self, node: Node) -> str:
        return str(_meaning(self._head, node)).lower()

    def _ever_in(self, model: Node) -> dict[_Element, Any]:
        return _elements(self._base, model) | _elements(self._head, model)

    @cached_property
    def _by_dimension(self) -> dict[tuple[str, str], list[str]]:
        """Semantic models, by the two parts of each `entity__dimension` that they supply."""
        found: dict[tuple[str, str], list[str]] = {}
        for key, model in self._head.project.nodes.items():
            if model.kind == "semantic_model":
                elements = self._ever_in(model)
                own = [
                    name for (kind, name), it in elements.items() if kind == "entity" and it.get("type") != "foreign"
                ]
                for entity in (*own, str(_meaning(self._head, model).get("primary_entity")).lower()):
                    for _, name in elements:
                        found.setdefault((entity, name), []).append(key)
        return found


def _meaning(version: ProjectVersion, node: Node) -> dict[str, Any]:
    definition = version.definitions.get(node.unique_id, {})
    meaning: dict[str, Any] = _plain({key: definition.get(key) for key in _MEANING})
    with suppress(KeyError, TypeError):  # dbt 2 says it twice.
        if meaning["type_params"]["metric_aggregation_params"]["expr"] == meaning["type_params"]["expr"]:
            del meaning["type_params"]["metric_aggregation_params"]["expr"]
    return meaning


def _elements(version: ProjectVersion, node: Node) -> dict[_Element, dict[str, Any]]:
    definition = version.definitions.get(node.unique_id, {})
    return {
        (kind, name.lower()): _plain(element | {"expr": element.get("expr") or name})
        for key, kind in _ELEMENTS.items()
        for element in (definition[key] if isinstance(definition.get(key), list) else ())
        if isinstance(element, dict) and (name := str(element.get("name")))
    }


def _plain(value: Any, key: str = "") -> Any:
    """Without layout, prose, and the empty values that each version of dbt writes its own way. Zero is a value."""
    if isinstance(value, dict):
        parts = {name: _plain(part, name) for name, part in value.items() if name not in _NO_MEANING}
        return {name: part for name, part in parts.items() if part or (part == 0 and part is not False)}
    if isinstance(value, list):
        return [_plain(part) for part in value]
    return " ".join(words(str(value))) if key in _CODE and value is not None else value
