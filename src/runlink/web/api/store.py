"""The store as a whole: events in, as the OpenLineage spec has it, events out, pruning and its health."""

import logging
from collections.abc import Callable
from datetime import datetime
from typing import Literal

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from runlink.answers.retention import Pruned, prune_store
from runlink.core.facets import Json
from runlink.core.times import as_utc
from runlink.delivery.sender import catch_up
from runlink.store.database import Store, StoreError
from runlink.store.decode import Frame
from runlink.store.export import export_lines
from runlink.store.ingest import Report, ingest
from runlink.web.backend import Backend, CurrentBackend, authorize_writing, require_every_dag
from runlink.web.bodies import receive_body, unpack_body
from runlink.web.responses import json_of, json_response, returns

log = logging.getLogger(__name__)

MAX_BATCH_EVENTS = 10_000
_CHECKED_BYTES = 32 * 2**20
"""Reading a larger file through would be too slow for a probe. `doctor` does it."""

router = APIRouter(tags=["Store"])


class Summary(msgspec.Struct):
    received: int
    successful: int
    failed: int
    retriable: int
    non_retriable: int


class FailedEvent(msgspec.Struct):
    index: int
    reason: str
    retriable: bool = False


class Receipt(msgspec.Struct):
    status: Literal["success", "partial_success"]
    summary: Summary
    failed_events: list[FailedEvent]


# Reads one item more than a batch may hold and skips the rest, so that millions of tiny items take no memory.
_Overflow = msgspec.defstruct(
    "_Overflow", [(f"item{n}", msgspec.Raw, msgspec.Raw()) for n in range(MAX_BATCH_EVENTS + 1)], array_like=True
)


def _route(body: object) -> Json:
    return {
        "dependencies": [Depends(authorize_writing)],
        "responses": returns(Receipt),
        "openapi_extra": {"requestBody": {"required": True, "content": json_of(body)}},
    }


@router.post("/lineage", **_route(Frame))
async def post_event(request: Request, backend: CurrentBackend) -> Response:
    """Store one run, job or dataset event. The answer comes once it is on disk."""
    report = await _store_body(request, backend, lambda body: [body])
    if report.rejected:
        raise HTTPException(400, report.rejected[0][1])
    return _receipt(report)


@router.api_route("/lineage", methods=["PUT", "PATCH", "DELETE", "OPTIONS"], include_in_schema=False)
async def refuse_method() -> None:
    """Marquez's graph is read at this path too, and the router would name only the first route's method."""
    raise HTTPException(405, headers={"Allow": "GET, POST"})


@router.post("/lineage/batch", **_route(list[Frame]))
async def post_batch(request: Request, backend: CurrentBackend) -> Response:
    """Store an array of events. Bad ones are listed by index in `failed_events`, and the rest are kept."""
    return _receipt(await _store_body(request, backend, _split_batch))


@router.get(
    "/export",
    dependencies=[Depends(require_every_dag)],
    response_class=StreamingResponse,
    responses=returns(Json) | {200: {"content": {"application/x-ndjson": {}}}},
)
def export(backend: CurrentBackend) -> Response:
    """Every stored event as JSON Lines, oldest first."""
    catch_up(backend.settings)
    return StreamingResponse(export_lines(backend.store()), media_type="application/x-ndjson")


@router.post("/prune", dependencies=[Depends(authorize_writing)], responses=returns(Pruned))
def prune(backend: CurrentBackend, before: datetime, dry_run: bool = False) -> Response:
    """Drop the runs from before a time, as `runlink prune` does."""
    with Store(backend.settings.store, to_prune=not dry_run) as store:
        return json_response(prune_store(store, backend.settings, as_utc(before), dry_run=dry_run))


@router.get("/health", responses=returns(dict[Literal["status"], Literal["ok"]]), openapi_extra={"security": []})
def server_health(backend: CurrentBackend) -> Response:
    """Whether the server can read and write its store. For load balancers and probes, which hold no token."""
    try:
        backend.store().check(_CHECKED_BYTES)
    except StoreError as error:
        log.error("%s", error)
        # The error names the database, and anyone may ask here.
        raise HTTPException(503, f"The store cannot be used. The server's log has the cause. {error.fix}") from None
    return json_response({"status": "ok"})


async def _store_body(request: Request, backend: Backend, split: Callable[[bytes], list[bytes]]) -> Report:
    body = await receive_body(request)
    async with backend.writers:
        report = await run_in_threadpool(lambda: ingest(backend.store(), split(unpack_body(request, body)), live=True))
    backend.note_change()
    return report


def _receipt(report: Report) -> Response:
    failed, kept = [FailedEvent(*rejection) for rejection in report.rejected], report.stored + report.duplicates
    summary = Summary(kept + len(failed), kept, len(failed), 0, len(failed))
    receipt = Receipt("partial_success" if failed else "success", summary, failed)
    return json_response(receipt, headers={"Runlink-Duplicates": str(report.duplicates)})


def _split_batch(body: bytes) -> list[bytes]:
    try:
        items = [item for item in msgspec.structs.astuple(msgspec.json.decode(body, type=_Overflow)) if item]
    except msgspec.DecodeError as error:
        raise HTTPException(400, f"The body must be a JSON array of events: {error}") from None
    except RecursionError:
        raise HTTPException(400, "The body nests too deeply.") from None
    if len(items) > MAX_BATCH_EVENTS:
        raise HTTPException(413, f"A batch holds at most {MAX_BATCH_EVENTS:,} events. Send fewer at once.")
    return list(map(bytes, items))
