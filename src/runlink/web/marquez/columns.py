"""`column-lineage?nodeId=`: the columns that feed a column, and those that it feeds."""

import re
from collections.abc import Iterable
from datetime import datetime

from fastapi import HTTPException

from runlink.core.columns import ColumnInput
from runlink.core.names import Dataset
from runlink.core.reach import reachable
from runlink.lineage.history import History
from runlink.store.reads.facets import schema_fields, text
from runlink.store.reads.graph import Edge
from runlink.web.marquez import ids
from runlink.web.marquez.records import input_fields
from runlink.web.marquez.shapes import FieldRecord, GraphEdge, GraphNode, LineageGraph

MAX_COLUMNS = 50_000
_VERSIONED = re.compile(r"(.*)#([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.DOTALL)

Column = tuple[Dataset, str]


def column_lineage(history: History, node_id: str, depth: int, with_downstream: bool) -> LineageGraph:
    datasets, column, at = _start(history, node_id)
    flows = _Flows(history, at)
    start = {(name, each) for name in datasets for each in flows.columns_of(name) if column in (None, each)}
    if column is not None and not start:
        raise HTTPException(404, f"The dataset has no known column {column!r}.")
    steps = [flows.sources, flows.targets] if with_downstream else [flows.sources]
    sides = {step: reachable(start, step, depth, MAX_COLUMNS) for step in steps}
    reached, truncated = start.union(*sides.values()), any(step(side) - side for step, side in sides.items())

    types = flows.types({name for name, _ in reached})
    nodes = {}
    for key in sorted(reached):
        record = FieldRecord(*key[0], key[1], types.get(key), input_fields(flows.inputs.get(key, [])))
        nodes[key] = GraphNode(":".join(("datasetField", *key[0], key[1])), "DATASET_FIELD", record, [], [])
    for key, node in nodes.items():
        for source in (nodes[each] for each in sorted(_columns(flows.inputs.get(key, [])) & reached)):
            # Marquez gives a column itself as the origin of both kinds of edge.
            node.in_edges.append(GraphEdge(node.id, source.id))
            source.out_edges.append(GraphEdge(source.id, node.id))
    return LineageGraph(list(nodes.values()), truncated)


class _Flows:
    """The column edges around the datasets asked about so far."""

    def __init__(self, history: History, at: datetime | None) -> None:
        self.inputs: dict[Column, list[ColumnInput]] = {}
        self._history = history
        self._graph = history.graph(at)
        self._outputs: dict[Column, set[Column]] = {}
        self._loaded: set[object] = set()

    def columns_of(self, name: Dataset) -> set[str]:
        self._load(self._graph.edges_into([name]) + self._graph.edges_from([name]))
        return {column for owner, column in (*self.inputs, *self._outputs, *self.types({name})) if owner == name}

    def sources(self, columns: set[Column]) -> set[Column]:
        self._load(self._graph.edges_into({name for name, _ in columns}))
        return _columns(use for column in columns for use in self.inputs.get(column, ()))

    def targets(self, columns: set[Column]) -> set[Column]:
        self._load(self._graph.edges_from({name for name, _ in columns}))
        return {target for column in columns for target in self._outputs.get(column, ())}

    def types(self, names: set[Dataset]) -> dict[Column, str | None]:
        schemas = self._history.facets.of_datasets(names, ["schema"])
        fields = ((name, field) for name, found in schemas.items() for field in schema_fields(found["schema"]))
        return {(name, field["name"]): text(field, "type") for name, field in fields}

    def _load(self, edges: list[Edge]) -> None:
        steps = dict.fromkeys((e.target, e.lineage_key) for e in edges if e.target and e.lineage_key is not None)
        new = [step for step in steps if step not in self._loaded]
        self._loaded.update(new)
        lineages = self._graph.column_lineage({key for _, key in new})
        for target, key in new:
            for column, uses in lineages[key].fields.items() if key in lineages else ():
                self.inputs.setdefault((target, column), []).extend(uses)
                for source in _columns(uses):
                    self._outputs.setdefault(source, set()).add((target, column))


def _start(history: History, node_id: str) -> tuple[set[Dataset], str | None, datetime | None]:
    """The datasets that a node stands for, its one column if it has one, and the time of its version."""
    unversioned, version = found.groups() if (found := _VERSIONED.fullmatch(node_id)) else (node_id, None)
    kind, _, rest = unversioned.partition(":")
    if kind == "job" and version is None:
        edges = history.graph().edges_of([ids.find_job(history, *ids.splits(rest))])
        return {edge.target for edge in edges if edge.target}, None, None
    if kind not in ("dataset", "datasetField"):
        raise HTTPException(
            400, "`nodeId` is dataset:NAMESPACE:NAME, datasetField:NAMESPACE:NAME:FIELD or job:NAMESPACE:NAME."
        )
    rest, _, column = rest.rpartition(":") if kind == "datasetField" else (rest, "", None)
    name = ids.find_dataset(history, *ids.splits(rest))
    return {name}, column, ids.find_version(history, name, version).at if version else None


def _columns(uses: Iterable[ColumnInput]) -> set[Column]:
    return {(use.dataset, use.column) for use in uses}
