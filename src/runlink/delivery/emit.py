"""The one call by which every producer hands over its events."""

import logging
import os
import time
from collections.abc import Sequence

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.settings import load_settings

log = logging.getLogger(__name__)


def emit(events: Sequence[Json]) -> None:
    """Append events to the outbox, durably and as one unit. Never raises, and never waits for a network."""
    try:
        settings = load_settings()
        if settings.disabled or not events:
            return
        folder = settings.home / "outbox"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{time.time_ns()}-{os.getpid()}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
    except (OSError, RunlinkError) as error:
        log.warning("Runlink could not record %d events: %s", len(events), error)
