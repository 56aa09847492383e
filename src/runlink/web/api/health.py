"""For load balancers and probes, which hold no token."""

import logging
from typing import Literal

import msgspec
from fastapi import APIRouter, HTTPException, Response

from runlink.store.database import StoreError
from runlink.web.dependencies import CurrentBackend
from runlink.web.openapi import returns
from runlink.web.responses import json_response

log = logging.getLogger(__name__)

_CHECKED_BYTES = 32 * 2**20
"""Reading a larger file through would be too slow for a probe. `doctor` does it."""

router = APIRouter(tags=["Server"])


class ServerHealth(msgspec.Struct):
    status: Literal["ok"] = "ok"


@router.get("/health", responses=returns(ServerHealth), openapi_extra={"security": []})
def server_health(backend: CurrentBackend) -> Response:
    """Whether the server can read and write its store."""
    try:
        backend.store().check(_CHECKED_BYTES)
    except StoreError as error:
        log.error("%s", error)
        # The error names the database, and anyone may ask here.
        raise HTTPException(503, f"The store cannot be used. The server's log has the cause. {error.fix}") from None
    return json_response(ServerHealth())
