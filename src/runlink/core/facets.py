"""Facets as plain JSON. Each builder returns `{key: facet}`, or `{}` with nothing to say, so they join with `|`."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from runlink.core.context import RunContext
from runlink.core.git import Source
from runlink.core.redaction import redact
from runlink.core.times import as_utc
from runlink.core.version import __version__

Json = dict[str, Any]

PRODUCER = f"urn:runlink:{__version__}"
UNKNOWN_TYPE = "UNKNOWN"
"""The spec lets a field go without a type, but OpenMetadata refuses the whole event."""
MAX_ERROR_LENGTH = 16_000

_STANDARD = {
    "BaseSubsetDatasetFacet": ("subset", "1-0-0"),
    "ColumnLineageDatasetFacet": ("columnLineage", "1-2-0"),
    "DataQualityAssertionsDatasetFacet": ("dataQualityAssertions", "1-1-0"),
    "DataQualityMetricsDatasetFacet": ("dataQualityMetrics", "1-0-0"),
    "DataQualityMetricsInputDatasetFacet": ("dataQualityMetrics", "1-0-3"),
    "DatasetTypeDatasetFacet": ("datasetType", "1-0-1"),
    "DocumentationDatasetFacet": ("documentation", "1-1-0"),
    "DocumentationJobFacet": ("documentation", "1-1-0"),
    "ErrorMessageRunFacet": ("errorMessage", "1-0-1"),
    "ExternalQueryRunFacet": ("externalQuery", "1-0-2"),
    "ExtractionErrorRunFacet": ("extractionError", "1-1-2"),
    "JobDependenciesRunFacet": ("jobDependencies", "1-0-1"),
    "JobTypeJobFacet": ("jobType", "2-0-4"),
    "LifecycleStateChangeDatasetFacet": ("lifecycleStateChange", "1-0-1"),
    "NominalTimeRunFacet": ("nominalTime", "1-0-1"),
    "OutputStatisticsOutputDatasetFacet": ("outputStatistics", "1-0-2"),
    "OwnershipDatasetFacet": ("ownership", "1-0-1"),
    "OwnershipJobFacet": ("ownership", "1-0-1"),
    "ParentRunFacet": ("parent", "1-2-0"),
    "ProcessingEngineRunFacet": ("processing_engine", "1-1-1"),
    "SQLJobFacet": ("sql", "1-1-0"),
    "SchemaDatasetFacet": ("schema", "1-2-0"),
    "SourceCodeJobFacet": ("sourceCode", "1-0-1"),
    "SourceCodeLocationJobFacet": ("sourceCodeLocation", "1-1-0"),
    "SymlinksDatasetFacet": ("symlinks", "1-0-1"),
    "TagsDatasetFacet": ("tags", "1-0-0"),
    "TagsJobFacet": ("tags", "1-0-0"),
    "TagsRunFacet": ("tags", "1-0-0"),
    "TestRunFacet": ("test", "1-0-1"),
}


def present(**fields: Any) -> Json:
    """The fields that have a value: the spec leaves an unknown one out, and has no nulls."""
    return {key: value for key, value in fields.items() if value is not None}


def standard(kind: str, /, **fields: Any) -> Json:
    """A facet of the spec, by the name of its schema."""
    key, version = _STANDARD[kind]
    url = f"https://openlineage.io/spec/facets/{version}/{kind}.json#/$defs/{kind}"
    return {key: {"_producer": PRODUCER, "_schemaURL": url, **present(**fields)}}


def custom(key: str, /, **fields: Any) -> Json:
    """A `runlink_*` facet. Its schema is `schemas/<key>.json`."""
    return {key: {"_producer": PRODUCER, "_schemaURL": f"urn:runlink:facets:{key}:1", **present(**fields)}}


def parent(context: RunContext) -> Json:
    if context.parent is None:
        return {}
    return standard("ParentRunFacet", **context.parent.to_json(), root=context.top.to_json())


def nominal_time(start: datetime | None, end: datetime | None = None) -> Json:
    if start is None:
        return {}
    return standard(
        "NominalTimeRunFacet",
        nominalStartTime=as_utc(start).isoformat(),
        nominalEndTime=as_utc(end).isoformat() if end else None,
    )


def engine(name: str, version: str) -> Json:
    return standard("ProcessingEngineRunFacet", name=name, version=version, openlineageAdapterVersion=__version__)


def environment(name: str | None) -> Json:
    return standard("TagsRunFacet", tags=[{"key": "environment", "value": name, "source": "RUNLINK"}]) if name else {}


def error(message: str, language: str = "python") -> Json:
    # Cut after redacting, or half of a secret could survive.
    return standard("ErrorMessageRunFacet", message=redact(message)[:MAX_ERROR_LENGTH], programmingLanguage=language)


def extraction_errors(errors: Sequence[tuple[str | None, str]], steps: int | None = None) -> Json:
    """Each error is the step that failed, if it has a name, and a redacted message. `steps` counts all that ran."""
    failed = len({step or number for number, (step, _) in enumerate(errors)})
    listed = [present(task=step, errorMessage=message[:MAX_ERROR_LENGTH]) for step, message in errors]
    facet = standard("ExtractionErrorRunFacet", totalTasks=steps or failed, failedTasks=failed, errors=listed)
    return facet if errors else {}


def job_type(integration: str, kind: str) -> Json:
    return standard("JobTypeJobFacet", processingType="BATCH", integration=integration, jobType=kind)


def job_owners(names: Iterable[str]) -> Json:
    owners = [{"name": name} for name in names]
    return standard("OwnershipJobFacet", owners=owners) if owners else {}


def source_code(source: Source | None) -> Json:
    if source is None:
        return {}
    return standard(
        "SourceCodeLocationJobFacet",
        type="git",
        url=source.url,
        repoUrl=source.url,
        version=source.sha,
        path=source.path,
        branch=source.branch,
    )


def sql(query: str | None, dialect: str | None = None) -> Json:
    return standard("SQLJobFacet", query=redact(query), dialect=dialect) if query else {}


def schema(types: Mapping[str, str | None], descriptions: Mapping[str, str] | None = None) -> Json:
    about = descriptions or {}
    fields = [{"name": name, "type": kind or UNKNOWN_TYPE} for name, kind in types.items()]
    for field in fields:
        if description := about.get(field["name"]):
            field["description"] = description
    return standard("SchemaDatasetFacet", fields=fields) if fields else {}
