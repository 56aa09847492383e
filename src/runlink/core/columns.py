"""The column lineage of one output, to facets and back."""

from functools import cache
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from runlink.core import facets
from runlink.core.column_index import ColumnEdge, ColumnIndex, Direction, index_edges
from runlink.core.facets import Json
from runlink.core.names import Dataset, dataset


class ColumnInput(NamedTuple):
    dataset: Dataset
    column: str
    type: str = "DIRECT"
    """DIRECT when the value flows into the output, INDIRECT when it only steers it."""
    subtype: str | None = None
    """IDENTITY, TRANSFORMATION or AGGREGATION; or JOIN, FILTER, GROUP_BY, SORT, WINDOW or CONDITIONAL."""


class ColumnLineage(msgspec.Struct, frozen=True):
    fields: dict[str, list[ColumnInput]]
    """The inputs of each output column. A constant has none."""
    rows: list[ColumnInput] = []
    """Inputs that decide which rows exist, and so bear on every column."""
    unknown: list[str] = []
    """Output columns that may have more inputs than are listed. `*` stands for columns that could not be named."""
    named: list[ColumnInput] = []
    """Columns that the SQL names and takes nothing from. They are no inputs, but it fails without them."""
    unused: list[Dataset] = []
    """Inputs of the job that give this output nothing, such as those of a CTE that nothing reads."""
    itemized: list[str] = []
    """Struct columns all of whose fields are among `fields` too, by dotted names. A walk follows the fields."""


def column_index_of(lineage: ColumnLineage, direction: Direction) -> ColumnIndex:
    def edges(inputs: list[ColumnInput]) -> list[ColumnEdge]:
        return [ColumnEdge(*use.dataset, use.column) for use in inputs]

    fields = {name: edges(inputs) for name, inputs in lineage.fields.items()}
    return index_edges(
        direction, fields, edges(lineage.rows), lineage.unknown, edges(lineage.named), lineage.unused, lineage.itemized
    )


def lineage_facets(lineage: ColumnLineage) -> Json:
    """The dataset facets that carry this lineage. Use them on the output."""
    fields = {column: {"inputFields": _input_fields(inputs)} for column, inputs in lineage.fields.items()}
    traced = facets.standard("ColumnLineageDatasetFacet", fields=fields, dataset=_input_fields(lineage.rows) or None)
    if not (lineage.unknown or lineage.named or lineage.unused or lineage.itemized):
        return traced
    named = [{"namespace": it.dataset.namespace, "name": it.dataset.name, "field": it.column} for it in lineage.named]
    unused = [source._asdict() for source in lineage.unused]
    return traced | facets.custom(
        "runlink_untraced",
        columns=lineage.unknown,
        named=named or None,
        unused=unused or None,
        itemized=lineage.itemized or None,
    )


def read_lineage(facet: Any, untraced: Any = None) -> ColumnLineage | None:
    """Read any producer's `columnLineage` facet; None when it is malformed."""
    try:
        read = msgspec.convert(facet, _Facet[_Described])
        fields = {column: _inputs(output.edges) for column, output in (read.fields or {}).items()}
        rest = _rest(untraced)
        named = [ColumnInput(dataset(edge.namespace, edge.name), edge.field, "INDIRECT") for edge in rest.named]
        return ColumnLineage(
            fields, _inputs(read.dataset or []), rest.columns, named, rest.unused_datasets(), rest.itemized
        )
    except msgspec.ValidationError:
        return None


def read_column_edges(
    facet: bytes, untraced: Any = None
) -> tuple[dict[str, list[ColumnEdge]], list[ColumnEdge], list[str], list[ColumnEdge], list[Dataset], list[str]] | None:
    """The same from the facet's JSON, several times faster, as the arguments of `index_edges`."""
    try:
        read, rest = _decode_edges(facet), _rest(untraced)
    except (msgspec.DecodeError, RecursionError):
        return None
    fields, rows = {column: output.edges for column, output in (read.fields or {}).items()}, read.dataset or []
    named = cache(dataset)
    for edge in chain(rows, rest.named, *fields.values()):
        edge.namespace, edge.name = named(edge.namespace, edge.name)
    return (
        None
        if read.deleted is True
        else (fields, rows, rest.columns, rest.named, rest.unused_datasets(), rest.itemized)
    )


def _input_fields(inputs: list[ColumnInput]) -> list[Json]:
    uses: dict[tuple[Dataset, str], list[Json]] = {}
    for source, column, kind, subtype in inputs:
        uses.setdefault((source, column), []).append({"type": kind, "subtype": subtype} if subtype else {"type": kind})
    return [
        {"namespace": source.namespace, "name": source.name, "field": column, "transformations": transformations}
        for (source, column), transformations in uses.items()
    ]


class _Use(msgspec.Struct, gc=False):
    type: str = "DIRECT"
    subtype: str | None = None


class _Described(ColumnEdge, gc=False):
    transformations: list[_Use] | None = None


_W = TypeVar("_W", bound=ColumnEdge)


class _Output(msgspec.Struct, Generic[_W], gc=False):
    edges: list[_W] = msgspec.field(name="inputFields")


class _Facet(msgspec.Struct, Generic[_W], gc=False):
    fields: dict[str, _Output[_W]] | None = None
    dataset: list[_W] | None = None
    deleted: Any = msgspec.field(default=None, name="_deleted")


class _Name(msgspec.Struct, gc=False):
    namespace: str
    name: str


class _Untraced(msgspec.Struct, gc=False):
    columns: list[str]
    named: list[ColumnEdge] = []
    unused: list[_Name] = []
    itemized: list[str] = []

    def unused_datasets(self) -> list[Dataset]:
        return [dataset(it.namespace, it.name) for it in self.unused]


_decode_edges = msgspec.json.Decoder(_Facet[ColumnEdge]).decode


def _inputs(edges: list[_Described]) -> list[ColumnInput]:
    return [
        ColumnInput(dataset(edge.namespace, edge.name), edge.field, use.type, use.subtype)
        for edge in edges
        for use in edge.transformations or [_Use()]
    ]


def _rest(untraced: Any) -> _Untraced:
    return msgspec.convert(untraced, _Untraced) if untraced else _Untraced([])
