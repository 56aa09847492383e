"""The JSON of Marquez's API. A field with a default is one that Runlink has no counterpart for."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

import msgspec

from runlink.core.facets import Json


class _Shape(msgspec.Struct, rename="camel", kw_only=True):
    pass


class Id(_Shape):
    namespace: str
    name: str


class VersionId(Id):
    version: UUID


class Namespace(_Shape):
    name: str
    created_at: datetime
    updated_at: datetime
    owner_name: str = "anonymous"
    description: None = None
    is_hidden: bool = False


class Namespaces(_Shape):
    namespaces: list[Namespace]


class DatasetUse(_Shape):
    dataset_version_id: VersionId
    facets: Json


class JobRun(_Shape):
    id: str
    created_at: datetime
    updated_at: datetime
    nominal_start_time: str | None
    nominal_end_time: str | None
    state: Literal["RUNNING", "COMPLETED", "FAILED", "ABORTED"]
    started_at: datetime
    ended_at: datetime | None
    duration_ms: int | None
    job_version: VersionId
    input_dataset_versions: list[DatasetUse]
    output_dataset_versions: list[DatasetUse]
    facets: Json
    args: Json = {}


class RunFacets(_Shape):
    run_id: str
    facets: Json


class JobRecord(_Shape):
    id: Id
    type: Literal["BATCH", "STREAM"]
    name: str
    simple_name: str
    parent_job_name: str | None
    created_at: datetime | None
    updated_at: datetime | None
    namespace: str
    inputs: list[Id]
    outputs: list[Id]
    location: str | None
    description: str | None
    latest_run: JobRun | None
    facets: Json
    tags: list[str]
    current_version: UUID


class Field(_Shape):
    name: str
    type: str | None
    tags: list[str]
    description: str | None


class InputField(_Shape):
    namespace: str
    dataset: str
    field: str
    transformation_type: str | None
    transformation_description: None = None


class FieldLineage(_Shape):
    name: str
    input_fields: list[InputField]


class _DatasetBase(_Shape):
    id: Id
    type: Literal["DB_TABLE", "STREAM"]
    name: str
    physical_name: str
    created_at: datetime | None
    namespace: str
    source_name: str
    fields: list[Field]
    tags: list[str]
    description: str | None
    facets: Json


class DatasetRecord(_DatasetBase):
    updated_at: datetime | None
    last_modified_at: datetime | None
    last_lifecycle_state: str | None
    column_lineage: list[FieldLineage] | None
    current_version: UUID | None
    deleted: bool


class DatasetVersion(_DatasetBase):
    version: UUID
    created_by_run: JobRun | None


class FieldRecord(_Shape):
    namespace: str
    dataset: str
    field: str
    field_type: str | None
    input_fields: list[InputField]
    type: Literal["DATASET_FIELD"] = "DATASET_FIELD"


class GraphEdge(_Shape):
    origin: str
    destination: str


class GraphNode(_Shape):
    id: str
    type: Literal["DATASET", "JOB", "DATASET_FIELD"]
    data: Any
    """A `DatasetRecord`, `JobRecord` or `FieldRecord`."""
    in_edges: list[GraphEdge]
    out_edges: list[GraphEdge]


class LineageGraph(_Shape):
    graph: list[GraphNode]
    truncated: bool
    """Whether the depth, or the limit on nodes, cut the walk short. Marquez does not say."""


class SearchResult(_Shape):
    type: Literal["DATASET", "JOB"]
    name: str
    updated_at: datetime
    namespace: str
    node_id: str


def _page(name: str, field: str, items: Any) -> Any:
    return msgspec.defstruct(name, [(field, items), ("total_count", int)], bases=(_Shape,))


Datasets = _page("Datasets", "datasets", list[DatasetRecord])
DatasetVersions = _page("DatasetVersions", "versions", list[DatasetVersion])
Events = _page("Events", "events", list[Any])
JobRuns = _page("JobRuns", "runs", list[JobRun])
Jobs = _page("Jobs", "jobs", list[JobRecord])
SearchResults = _page("SearchResults", "results", list[SearchResult])
