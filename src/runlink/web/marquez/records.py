"""Runs, jobs and datasets in Marquez's shapes. Each function makes a few queries, however many it is given."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from runlink.core.columns import ColumnInput, read_lineage
from runlink.core.facets import Json
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.store.keys import Job
from runlink.store.reads.facets import entries, schema_fields, text
from runlink.store.reads.graph import Edge
from runlink.store.reads.listings import Listings
from runlink.store.reads.runs import Run
from runlink.store.reads.versions import Write
from runlink.store.reads.windows import Window
from runlink.web.marquez import ids, shapes

_STATES: dict[str, Any] = {"succeeded": "COMPLETED", "failed": "FAILED", "running": "RUNNING"}
_STREAMS = ("kafka:", "kinesis:", "pubsub", "pulsar:")


def state_of(run: Run) -> Any:
    return _STATES.get(run.outcome, "ABORTED")


def run_records(history: History, runs: Sequence[Run]) -> dict[str, shapes.JobRun]:
    details = history.runs.details(run.run_id for run in runs)
    reads = {run.run_id: [Window(name, until=run.started_at) for name in details[run.run_id].inputs] for run in runs}
    read = history.versions.last(window for windows in reads.values() for window in windows)
    records = {}
    for run in runs:
        detail, job = details[run.run_id], Job(run.namespace, run.job)
        nominal = detail.run_facets.get("nominalTime")
        inputs = [write for window in reads[run.run_id] if (write := read[window])]
        outputs = detail.outputs if run.outcome == "succeeded" else {}
        records[run.run_id] = shapes.JobRun(
            id=run.run_id,
            created_at=run.started_at,
            updated_at=run.ended_at or run.started_at,
            nominal_start_time=text(nominal, "nominalStartTime"),
            nominal_end_time=text(nominal, "nominalEndTime"),
            state=state_of(run),
            started_at=run.started_at,
            ended_at=run.ended_at,
            duration_ms=(run.ended_at - run.started_at) // timedelta(milliseconds=1) if run.ended_at else None,
            job_version=shapes.VersionId(*job, ids.job_version(job, run.git_sha)),
            input_dataset_versions=[_use(write.dataset, write.run_id, None) for write in inputs],
            output_dataset_versions=[_use(name, run.run_id, rows) for name, rows in outputs.items()],
            facets=detail.run_facets,
        )
    return records


def job_records(history: History, jobs: Collection[Job], edges: Collection[Edge]) -> dict[Job, shapes.JobRecord]:
    listings = Listings(history.connection)
    spans, newest = listings.spans(jobs), listings.newest_runs(jobs)
    runs, details = history.runs.get(newest.values()), history.runs.details(newest.values())
    declared = history.facets.of_jobs(job for job in jobs if job not in newest)
    latest = run_records(history, list(runs.values()))
    parents = history.runs.get(run.parent_run_id for run in runs.values() if run.parent_run_id)
    steps: dict[Job, list[Edge]] = {}
    for edge in edges:
        steps.setdefault(edge.job, []).append(edge)
    records = {}
    for job in jobs:
        run, span = runs.get(newest.get(job, "")), spans.get(job)
        about = details[run.run_id].job_facets if run else declared.get(job, {})
        parent = parents.get(run.parent_run_id or "") if run else None
        records[job] = shapes.JobRecord(
            id=shapes.Id(*job),
            type="STREAM" if text(about.get("jobType"), "processingType") == "STREAMING" else "BATCH",
            name=job.name,
            simple_name=job.name.removeprefix(f"{parent.job}.") if parent else job.name,
            parent_job_name=parent.job if parent else None,
            created_at=span.first if span else None,
            updated_at=span.last if span else None,
            namespace=job.namespace,
            inputs=[shapes.Id(*name) for name in sorted({e.source for e in steps.get(job, ()) if e.source})],
            outputs=[shapes.Id(*name) for name in sorted({e.target for e in steps.get(job, ()) if e.target})],
            location=text(about.get("sourceCodeLocation"), "url"),
            description=text(about.get("documentation"), "description"),
            latest_run=latest[run.run_id] if run else None,
            facets=about,
            tags=_tags(about, None),
            current_version=ids.job_version(job, run.git_sha if run else None),
        )
    return records


def dataset_records(history: History, names: Collection[Dataset]) -> dict[Dataset, shapes.DatasetRecord]:
    shown = history.names.shown(names)
    spans, facets = Listings(history.connection).spans(names), history.facets.of_datasets(names)
    versions = history.versions.last(map(Window, shown.values()))
    dropped = history.recorded_graph().dropped()
    records = {}
    for name in names:
        about, span, version = facets.get(shown[name], {}), spans.get(name), versions[Window(shown[name])]
        lineage = read_lineage(about["columnLineage"]) if "columnLineage" in about else None
        records[name] = shapes.DatasetRecord(
            **_described(name, about),
            created_at=span.first if span else None,
            updated_at=span.last if span else None,
            last_modified_at=version.at if version else None,
            last_lifecycle_state=text(about.get("lifecycleStateChange"), "lifecycleStateChange"),
            column_lineage=[shapes.FieldLineage(column, input_fields(uses)) for column, uses in lineage.fields.items()]
            if lineage
            else None,
            current_version=ids.dataset_version(version.dataset, version.run_id) if version else None,
            deleted=shown[name] in dropped,
        )
    return records


def version_records(history: History, writes: Sequence[Write]) -> list[shapes.DatasetVersion]:
    runs = run_records(history, list(history.runs.get(write.run_id for write in writes).values()))
    loaded = history.facets.load(write.schema_key for write in writes)
    schemas = {key: {"schema": facet} for key, facet in loaded.items() if facet}
    return [
        shapes.DatasetVersion(
            **_described(write.dataset, _row_count(write.row_count) | schemas.get(write.schema_key or 0, {})),
            created_at=write.at,
            version=ids.dataset_version(write.dataset, write.run_id),
            created_by_run=runs.get(write.run_id),
        )
        for write in writes
    ]


def input_fields(uses: list[ColumnInput]) -> list[shapes.InputField]:
    kinds = {(use.dataset, use.column): use.subtype for use in uses}
    return [shapes.InputField(*name, column, kind) for (name, column), kind in kinds.items()]


def _described(name: Dataset, about: dict[str, Json]) -> Json:
    fields = [
        shapes.Field(field["name"], text(field, "type"), _tags(about, field["name"]), text(field, "description"))
        for field in schema_fields(about.get("schema"))
    ]
    return {
        "id": shapes.Id(*name),
        "type": "STREAM" if name.namespace.startswith(_STREAMS) else "DB_TABLE",
        "name": name.name,
        "physical_name": name.name,
        "namespace": name.namespace,
        "source_name": text(about.get("dataSource"), "name") or "default",
        "fields": fields,
        "tags": _tags(about, None),
        "description": text(about.get("documentation"), "description"),
        "facets": about,
    }


def _tags(about: dict[str, Json], column: str | None) -> list[str]:
    """Marquez's tags are bare words."""
    tags = [tag for tag in entries(about.get("tags"), "tags") if text(tag, "key") and text(tag, "field") == column]
    return [tag["key"] if text(tag, "value") in (None, "", "true") else f"{tag['key']}:{tag['value']}" for tag in tags]


def _use(name: Dataset, run_id: str, rows: int | None) -> shapes.DatasetUse:
    return shapes.DatasetUse(shapes.VersionId(*name, ids.dataset_version(name, run_id)), _row_count(rows))


def _row_count(rows: int | None) -> Json:
    return {} if rows is None else {"outputStatistics": {"rowCount": rows}}
