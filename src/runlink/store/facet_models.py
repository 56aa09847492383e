"""The parts of facets that the store indexes. A facet of another shape is kept, and means nothing here."""

from typing import Annotated, Any, TypeVar

import msgspec

from runlink.core.facets import UNKNOWN_TYPE
from runlink.store.decode import MAX_NAME, MAX_RUN_ID

T = TypeVar("T")
TYPED_SCHEMA = "typed schema"
"""The name under which `latest` also holds a dataset's newest schema that gives each column's type."""
_NO_NUL = r"^[^\x00]*$"
_Word = Annotated[str, msgspec.Meta(max_length=500, pattern=_NO_NUL)]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME, pattern=_NO_NUL)]
RunId = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_RUN_ID, pattern=_NO_NUL)]
# Facet: its list, the keys of each entry, and what stands between them.
_SEARCHED = {
    "schema": ("fields", ("name", "description"), " "),
    "ownership": ("owners", ("name",), ""),
    "tags": ("tags", ("key", "value"), "="),
    "documentation": (None, ("description",), ""),
}


class _Shape(msgspec.Struct, rename="camel", frozen=True):
    pass


class Identifier(_Shape, frozen=True):
    namespace: Name
    name: Name


class Node(Identifier, frozen=True):
    job: Name


class NodeList(_Shape, frozen=True):
    nodes: list[Node]


class Fields(_Shape, frozen=True):
    """Of a `schema` or a `columnLineage` facet."""

    fields: list[msgspec.Raw] | dict[str, msgspec.Raw] = []
    dataset: list[msgspec.Raw] = []


class _Column(_Shape, frozen=True):
    type: str | None = None


class Schema(_Shape, frozen=True):
    fields: list[_Column] = []

    @property
    def is_typed(self) -> bool:
        return bool(self.fields) and all(it.type and it.type != UNKNOWN_TYPE for it in self.fields)


class _RunId(_Shape, frozen=True):
    run_id: RunId


class _Root(_Shape, frozen=True):
    run: _RunId


class Parent(_Shape, frozen=True):
    run: _RunId
    root: _Root | None = None


class SourceCode(_Shape, frozen=True):
    version: _Word | None = None


class JobType(_Shape, frozen=True):
    processing_type: str = ""
    integration: str = ""
    job_type: str | None = None


class Ending(_Shape, frozen=True):
    outcome: str
    wrote: bool = True
    partial: bool = False


class AirflowRun(_Shape, frozen=True):
    dag_id: _Word


class Statistics(_Shape, frozen=True):
    row_count: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None


class WriteMode(_Shape, frozen=True):
    keeps_rows: bool = False


class Figures(_Shape, frozen=True):
    not_measured: str | None = None


class Symlinks(_Shape, frozen=True):
    identifiers: list[Identifier] = []


class Lifecycle(_Shape, frozen=True):
    lifecycle_state_change: str
    previous_identifier: Identifier | None = None


class LineageInput(_Shape, frozen=True):
    type: str
    namespace: Name | None = None
    name: Name | None = None
    field: str | None = None
    transformations: list[dict[str, Any]] = []


class LineageField(_Shape, frozen=True):
    inputs: list[LineageInput] = []


class LineageEntry(_Shape, frozen=True):
    """An entry of the job facet `lineage`; the dataset facet of that name is one with no name of its own."""

    type: str = "DATASET"
    namespace: Name | None = None
    name: Name | None = None
    inputs: list[LineageInput] | None = None
    fields: dict[str, LineageField] = {}


class JobLineage(_Shape, frozen=True):
    entries: list[LineageEntry]


def read(raw: msgspec.Raw | bytes | None, shape: type[T]) -> T | None:
    if raw is None:
        return None
    try:
        return msgspec.json.decode(raw, type=shape, strict=False)
    except (msgspec.DecodeError, RecursionError):
        return None


def as_column_lineage(stated: LineageEntry) -> dict[str, Any]:
    """The same lineage in the shape of a `columnLineage` facet, so that readers know one shape."""

    def columns(sources: list[LineageInput]) -> list[LineageInput]:
        return [source for source in sources if source.type == "DATASET" and source.field]

    fields = {name: {"inputFields": columns(field.inputs)} for name, field in stated.fields.items()}
    return {"fields": fields, "dataset": columns(stated.inputs or [])}


def search_words(name: str, raw: msgspec.Raw | bytes) -> str | None:
    """What search should find in a facet, for the `terms` table."""
    facet = (read(raw, dict) if name in _SEARCHED else None) or {}
    try:
        key, parts, between = _SEARCHED[name]
        entries = facet[key] if key else [facet]
        words = [between.join(str(entry[part]) for part in parts if entry.get(part)) for entry in entries]
    except (AttributeError, LookupError, TypeError):
        return None
    return "\n{}\n".format("\n".join(words)).lower().replace("\0", "")
