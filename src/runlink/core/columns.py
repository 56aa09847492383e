"""The column lineage of one output, to facets and back."""

from typing import Any, NamedTuple

import msgspec

from runlink.core import facets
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


def lineage_facets(lineage: ColumnLineage) -> Json:
    """The dataset facets that carry this lineage. Use them on the output."""
    fields = {column: {"inputFields": _input_fields(inputs)} for column, inputs in lineage.fields.items()}
    traced = facets.standard("ColumnLineageDatasetFacet", fields=fields, dataset=_input_fields(lineage.rows) or None)
    return traced | (facets.custom("runlink_untraced", columns=lineage.unknown) if lineage.unknown else {})


def read_lineage(facet: Any, untraced: Any = None) -> ColumnLineage | None:
    """Read any producer's `columnLineage` facet; None when it is malformed."""
    try:
        return ColumnLineage(
            {column: _inputs(entry["inputFields"]) for column, entry in (facet.get("fields") or {}).items()},
            _inputs(facet.get("dataset") or []),
            [str(column) for column in untraced["columns"]] if untraced else [],
        )
    except (LookupError, TypeError, AttributeError):
        return None


def _input_fields(inputs: list[ColumnInput]) -> list[Json]:
    uses: dict[tuple[Dataset, str], list[Json]] = {}
    for source, column, kind, subtype in inputs:
        uses.setdefault((source, column), []).append({"type": kind, "subtype": subtype} if subtype else {"type": kind})
    return [
        {"namespace": source.namespace, "name": source.name, "field": column, "transformations": transformations}
        for (source, column), transformations in uses.items()
    ]


def _inputs(fields: list[Json]) -> list[ColumnInput]:
    return [
        ColumnInput(
            dataset(field["namespace"], field["name"]),
            str(field["field"]),
            use.get("type", "DIRECT"),
            use.get("subtype"),
        )
        for field in fields
        for use in field.get("transformations") or [{}]
    ]
