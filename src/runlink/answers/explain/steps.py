"""The models that a column's value comes through, and what each does to it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from runlink.answers.explain.model import Source, Step
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.names import Dataset
from runlink.lineage.graphs import ListedGraph
from runlink.lineage.history import History
from runlink.lineage.traversal import walk
from runlink.sql.selects import Select
from runlink.sql.traces import TableName
from runlink.store.reads.facets import schema_fields, text
from runlink.store.reads.graph import Edge
from runlink.store.reads.listings import Listings

_UNKNOWN = ColumnLineage({}, unknown=["*"])
_MOST_PASSED = 20


class Derivation:
    """All that a column is made from, as `upstream` walks it, and the part of that which gives the value."""

    def __init__(self, history: History, start: Dataset, column: str | None, at: datetime | None) -> None:
        self._history, self._at = history, at
        self._graph = graph = history.graph(at)
        starts = {start: [column] if column else None}
        self.whole = walk(graph, starts, "upstream")
        self._edges: dict[Dataset | None, list[Edge]] = {}
        for edge in (step.edge for step in self.whole.steps if step.edge.source):
            self._edges.setdefault(edge.target, []).append(edge)
        self._lineage: dict[Hashable, ColumnLineage] = {}
        if column:
            self._lineage = graph.column_lineage({edge.lineage_key for edge in chain(*self._edges.values())})
            self.value = walk(self._without_rows(), starts, "upstream")
        else:
            self._lineage = graph.column_lineage({edge.lineage_key for edge in self._edges.get(start, ())})
            self.value = self.whole
        self._gaps = {step.edge.ends for step in self.value.steps if step.gap}

    def _without_rows(self) -> ListedGraph:
        edges, values = list(chain(*self._edges.values())), dict[Hashable, ColumnLineage]()
        for edge in edges:
            if lineage := self._lineage.get(edge.lineage_key):
                # Without `unused`, a table that only joins would pass for one whose lineage is missing.
                unused = [*lineage.unused, *(use.dataset for use in lineage.rows)]
                values[edge.lineage_key] = replace(lineage, rows=[], unused=unused)
        return ListedGraph(edges, values.get)

    def sources(self) -> tuple[list[Source], list[Source]]:
        """Where the value comes from, and where the rest of the walk ends."""
        ends = [name for name, it in self.whole.reached.items() if it.depth and name not in self._edges]
        of_value, others = [], []
        for name in ends:
            valued, whole = self.value.reached.get(name), self.whole.reached[name]
            if valued:
                of_value.append(_source(name, valued.columns.values()))
            rest = [column for key, column in whole.columns.items() if not valued or key not in valued.columns]
            if rest or not valued:
                others.append(_source(name, rest))
        return of_value, others

    def steps(self, most: int) -> tuple[list[Step], list[Source]]:
        """Only the first `most` steps get formulas. Also what only passes a source's column along."""
        found: dict[Dataset, Step] = {}
        passed: dict[Dataset | None, list[Source]] = {}
        for name, reached in self.value.reached.items():
            after = passed.get(reached.parent, [])
            if name not in self._edges and reached.depth:
                passed[name] = after
            elif self._only_passes(name, reached.columns):
                passed[name] = [_source(name, reached.columns.values()), *after][:_MOST_PASSED]
            elif name in self._edges or reached.columns:
                found[name] = self._step(name, reached.columns, after)
            if self.value is self.whole:
                break
        for place, (name, step) in enumerate(found.items()):
            step.selects, step.note = self._selects(name, step) if place < most else ([], "Ask for more steps.")
        of_sources = {it.dataset: it for name, after in passed.items() if name not in self._edges for it in after}
        return list(found.values()), list(of_sources.values())

    def _lineages(self, name: Dataset) -> list[ColumnLineage]:
        keys = dict.fromkeys(edge.lineage_key for edge in self._edges.get(name, ()))
        return [self._lineage.get(key, _UNKNOWN) for key in keys]

    def _inputs(self, name: Dataset, columns: Collection[str]) -> list[ColumnInput]:
        fields = chain.from_iterable(lineage.fields.items() for lineage in self._lineages(name))
        return [use for key, uses in fields if key.lower() in columns or not columns for use in uses]

    def _only_passes(self, name: Dataset, columns: Collection[str]) -> bool:
        lineages, inputs = self._lineages(name), self._inputs(name, columns)
        if len(lineages) != 1 or lineages[0].rows or any(it.lower() in columns for it in lineages[0].unknown):
            return False
        return bool(columns) and [use.subtype for use in inputs] == ["IDENTITY"] * len(columns)

    def _step(self, name: Dataset, columns: dict[str, str], passed_to: list[Source]) -> Step:
        edges = self._edges.get(name) or self._graph.edges_into([name])
        values, rows = self._inputs(name, columns), [use for it in self._lineages(name) for use in it.rows]
        traced = {use.dataset for use in (*values, *rows)}
        unclear = (edge.source for edge in edges if not columns or edge.ends in self._gaps)
        whole = [_source(source, ()) for source in dict.fromkeys(unclear) if source and source not in traced]
        valued = {(use.dataset, use.column) for use in values}
        steering = _by_dataset(use for use in rows if (use.dataset, use.column) not in valued)
        job = (edges[0].job.name or None) if edges else None
        return Step(str(name), *name, list(columns.values()), job, [], _by_dataset(values) + whole, steering, passed_to)

    def _selects(self, name: Dataset, step: Step) -> tuple[list[Select], str | None]:
        edges = self._graph.edges_into([name])
        facet = next(filter(None, (self._sql_of(edge) for edge in edges)), None)
        if not (sql := text(facet, "query")):
            return [], "No SQL of it is recorded, or you may not see it." if step.value_inputs else None
        from runlink.sql.formulas import formulas  # Loading sqlglot takes longer than all the rest.

        known = self._known_columns(name)

        def columns_of(table: TableName) -> Collection[str]:
            endings = (".".join(table[start:]).lower() for start in range(len(table)))
            named = (
                it for end in endings for source, it in known.items() if f".{source.name.lower()}".endswith(f".{end}")
            )
            return next(named, {}).values()

        wanted = {column.lower().partition(".")[0] for column in step.columns} or None
        try:
            return formulas(sql, text(facet, "dialect"), wanted, columns_of), None
        except RunlinkError as error:
            return [], str(error)

    def _sql_of(self, edge: Edge) -> Json | None:
        if edge.run_id:
            return self._history.runs.job_facets([edge.run_id], ["sql"]).get(edge.run_id, {}).get("sql")
        seen = Listings(self._history.connection).spans([edge.job]).get(edge.job) if self._at else None
        if seen and self._at and seen.last > self._at:  # Only a job's newest declaration is at hand.
            return None
        return self._history.facets.of_jobs([edge.job], ["sql"]).get(edge.job, {}).get("sql")

    def _known_columns(self, name: Dataset) -> dict[Dataset, dict[str, str]]:
        """Of each table that a model reads: those of its schema, and any other that the model is known to use."""
        edges = self._graph.edges_into([name])
        known: dict[Dataset, dict[str, str]] = {it: {} for it in (name, *(edge.source for edge in edges)) if it}
        for source, facets in self._history.facets.of_datasets(known, ["schema"]).items():
            known[source] = {it["name"].lower(): it["name"] for it in schema_fields(facets["schema"])}
        for lineage in self._graph.column_lineage({edge.lineage_key for edge in edges}).values():
            for use in chain(lineage.rows, lineage.named, *lineage.fields.values()):
                root = use.column.partition(".")[0]
                known.setdefault(use.dataset, {}).setdefault(root.lower(), root)
        return known


def _source(dataset: Dataset, columns: Iterable[str]) -> Source:
    return Source(str(dataset), *dataset, sorted(set(columns)))


def _by_dataset(uses: Iterable[ColumnInput]) -> list[Source]:
    columns: dict[Dataset, list[str]] = {}
    for use in uses:
        columns.setdefault(use.dataset, []).append(use.column)
    return [_source(dataset, names) for dataset, names in columns.items()]
