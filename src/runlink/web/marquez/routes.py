"""The routes, which only read their parameters and choose what to show."""

import sys
from datetime import datetime
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import AfterValidator, BeforeValidator

from runlink.core.names import Dataset, dataset
from runlink.core.times import parse_time
from runlink.lineage.history import History
from runlink.store.keys import Job
from runlink.store.reads.listings import Listings
from runlink.store.reads.windows import Window
from runlink.web.backend import CurrentHistory, require_every_dag
from runlink.web.marquez import ids, records, shapes
from runlink.web.marquez.columns import column_lineage
from runlink.web.marquez.lineage import table_lineage
from runlink.web.responses import json_response, returns

MAX_PAGE = 10_000

Name = Annotated[str, AfterValidator(unquote)]  # The middleware leaves these encoded.
Limit = Annotated[int, Query(ge=0, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, le=2**31)]
Depth = Annotated[int, Query(ge=0, le=10_000)]
NodeId = Annotated[str, Query(alias="nodeId")]
Time = Annotated[datetime | None, BeforeValidator(parse_time)]
State = Literal["NEW", "RUNNING", "COMPLETED", "ABORTED", "FAILED", "OTHER"]
States = Annotated[
    list[Annotated[State, BeforeValidator(str.upper)]], Query(alias="lastRunStates", default_factory=list)
]
_LOWER = BeforeValidator(str.lower)

router = APIRouter(tags=["Marquez"])


@router.get("/namespaces", responses=returns(shapes.Namespaces))
def list_namespaces(history: CurrentHistory, limit: Limit = 100, offset: Offset = 0) -> Response:
    found = list(Listings(history.connection).namespaces().items())[offset : offset + limit]
    return json_response(shapes.Namespaces([shapes.Namespace(name, *span) for name, span in found]))


@router.get("/namespaces/{namespace}", responses=returns(shapes.Namespace))
def get_namespace(history: CurrentHistory, namespace: Name) -> Response:
    return json_response(_namespace(history, namespace, _of_datasets(namespace)))


@router.get("/namespaces/{namespace}/datasets", responses=returns(shapes.Datasets))
def list_datasets(history: CurrentHistory, namespace: Name, limit: Limit = 100, offset: Offset = 0) -> Response:
    names, total = Listings(history.connection).page(Dataset, _of_datasets(namespace), limit, offset)
    if not total:
        _namespace(history, namespace)
    return json_response(shapes.Datasets(list(records.dataset_records(history, names).values()), total))


@router.get("/namespaces/{namespace}/datasets/{name}", responses=returns(shapes.DatasetRecord))
def get_dataset(history: CurrentHistory, namespace: Name, name: Name) -> Response:
    found = ids.find_dataset(history, (namespace, name))
    return json_response(records.dataset_records(history, [found])[found])


@router.get("/namespaces/{namespace}/datasets/{name}/versions", responses=returns(shapes.DatasetVersions))
def list_versions(
    history: CurrentHistory, namespace: Name, name: Name, limit: Limit = 100, offset: Offset = 0
) -> Response:
    found = ids.find_dataset(history, (namespace, name))
    writes = history.versions.history(found, limit=offset + limit)[offset:]
    total = len(history.versions.times([Window(found)])[Window(found)])
    return json_response(shapes.DatasetVersions(records.version_records(history, writes), total))


@router.get("/namespaces/{namespace}/datasets/{name}/versions/{version}", responses=returns(shapes.DatasetVersion))
def get_version(history: CurrentHistory, namespace: Name, name: Name, version: Name) -> Response:
    write = ids.find_version(history, ids.find_dataset(history, (namespace, name)), version)
    return json_response(records.version_records(history, [write])[0])


@router.get("/jobs", responses=returns(shapes.Jobs))
@router.get("/namespaces/{namespace}/jobs", responses=returns(shapes.Jobs))
def list_jobs(
    history: CurrentHistory, states: States, namespace: Name | None = None, limit: Limit = 100, offset: Offset = 0
) -> Response:
    listings = Listings(history.connection)
    jobs, total = listings.page(Job, namespace, *((sys.maxsize, 0) if states else (limit, offset)))
    if states:
        newest = listings.newest_runs(jobs)
        runs = history.runs.get(newest.values())
        # As in Marquez, a job with no run is kept.
        jobs = [job for job in jobs if not (run := runs.get(newest.get(job, ""))) or records.state_of(run) in states]
        jobs, total = jobs[offset : offset + limit], len(jobs)
    if namespace is not None and not total:
        _namespace(history, namespace, _of_datasets(namespace))
    found = records.job_records(history, jobs, history.graph().edges_of(jobs))
    return json_response(shapes.Jobs(list(found.values()), total))


@router.get("/namespaces/{namespace}/jobs/{name}", responses=returns(shapes.JobRecord))
def get_job(history: CurrentHistory, namespace: Name, name: Name) -> Response:
    job = ids.find_job(history, (namespace, name))
    return json_response(records.job_records(history, [job], history.graph().edges_of([job]))[job])


@router.get("/namespaces/{namespace}/jobs/{name}/runs", responses=returns(shapes.JobRuns))
def list_runs(history: CurrentHistory, namespace: Name, name: Name, limit: Limit = 100, offset: Offset = 0) -> Response:
    job = ids.find_job(history, (namespace, name))
    runs = history.runs.recent([job], offset + limit)
    total = Listings(history.connection).run_count(job) if len(runs) == offset + limit else len(runs)
    return json_response(shapes.JobRuns(list(records.run_records(history, runs[offset:]).values()), total))


@router.get("/jobs/runs/{run_id}", responses=returns(shapes.JobRun))
def get_run(history: CurrentHistory, run_id: str) -> Response:
    run = history.runs.resolve(run_id)
    return json_response(records.run_records(history, [run])[run.run_id])


@router.get("/jobs/runs/{run_id}/facets", responses=returns(shapes.RunFacets))
def get_run_facets(history: CurrentHistory, run_id: str, type: Annotated[Literal["run", "job"], _LOWER]) -> Response:
    run_id = history.runs.resolve(run_id).run_id
    detail = history.runs.details([run_id])[run_id]
    return json_response(shapes.RunFacets(run_id, detail.run_facets if type == "run" else detail.job_facets))


@router.get("/lineage", responses=returns(shapes.LineageGraph))
def get_lineage(history: CurrentHistory, node_id: NodeId, depth: Depth = 20) -> Response:
    return json_response(table_lineage(history, node_id, depth))


@router.get("/column-lineage", responses=returns(shapes.LineageGraph))
def get_column_lineage(
    history: CurrentHistory,
    node_id: NodeId,
    depth: Depth = 20,
    with_downstream: Annotated[bool, Query(alias="withDownstream")] = False,
) -> Response:
    return json_response(column_lineage(history, node_id, depth, with_downstream))


@router.get("/search", responses=returns(shapes.SearchResults))
def search(
    history: CurrentHistory,
    q: Annotated[str, Query(max_length=2000)],
    filter: Annotated[Literal["dataset", "job"] | None, _LOWER] = None,
    sort: Annotated[Literal["name", "updated_at", "update_at"], _LOWER] = "name",
    limit: Limit = 10,
    namespace: str | None = None,
    before: Time = None,
    after: Time = None,
) -> Response:
    """Datasets and jobs whose name holds `q`, in which `%` and `_` are wildcards."""
    listings, results, total = Listings(history.connection), [], 0
    kinds: list[tuple[Any, Any]] = [("DATASET", Dataset), ("JOB", Job)]
    for label, kind in (row for row in kinds if filter in (None, row[0].lower())):
        names, count = listings.page(
            kind, namespace, limit, like=f"%{q}%", newest_first=sort != "name", after=after, before=before
        )
        spans = listings.spans(names)
        results += [shapes.SearchResult(label, n.name, spans[n].last, n.namespace, ids.node(n)) for n in names]
        total += count
    results.sort(key=lambda result: result.name if sort == "name" else -result.updated_at.timestamp())
    return json_response(shapes.SearchResults(results[:limit], total))


@router.get("/events/lineage", responses=returns(shapes.Events), dependencies=[Depends(require_every_dag)])
def list_events(
    history: CurrentHistory,
    before: Time = None,
    after: Time = None,
    direction: Annotated[Literal["asc", "desc"], _LOWER, Query(alias="sortDirection")] = "desc",
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Offset = 0,
) -> Response:
    found, total = Listings(history.connection).events(after, before, limit, offset, newest_first=direction == "desc")
    return json_response(shapes.Events(list(map(msgspec.Raw, found)), total))


def _of_datasets(namespace: str) -> str:
    """The namespace as datasets are stored under it."""
    return dataset(namespace, "").namespace


def _namespace(history: History, *spellings: str) -> shapes.Namespace:
    for spelling in spellings:
        for name, span in Listings(history.connection).namespaces(spelling).items():
            return shapes.Namespace(name, *span)
    raise HTTPException(404, "No dataset or job is in that namespace. /api/v1/namespaces lists them.")
