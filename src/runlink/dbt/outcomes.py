"""dbt's statuses, in Runlink's words."""

import logging
import re
from typing import NamedTuple

from runlink.core.checks import CheckOutcome
from runlink.core.events import Outcome
from runlink.dbt.artifacts import Result

log = logging.getLogger(__name__)

EXECUTING_COMMANDS = ("build", "run", "test", "seed", "snapshot", "retry", "source freshness")
CHECK_KINDS = ("test", "unit_test", "source")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Ending(NamedTuple):
    outcome: Outcome
    reason: str | None = None
    """What to say when dbt left no message."""
    wrote: bool = False
    partial: bool = False


_ENDINGS = {
    "success": Ending("succeeded", wrote=True),
    "warn": Ending("succeeded", wrote=True),
    "no-op": Ending("succeeded", "dbt had nothing to do."),
    "reused": Ending("succeeded", "dbt reused the existing table."),
    "skipped": Ending("skipped", "An upstream node failed or was skipped."),
    "error": Ending("failed"),
    "fail": Ending("failed"),
    "runtime error": Ending("failed"),
    "partial success": Ending("failed", "Some batches failed.", partial=True),
}
_TESTS: dict[str, CheckOutcome] = {
    "pass": "passed",
    "fail": "failed",
    "warn": "warned",
    "error": "errored",
    "runtime error": "errored",
    "skipped": "skipped",
    "no-op": "skipped",
    "reused": "skipped",
    "success": "skipped",  # The test was only compiled.
}
_FRESHNESS: dict[str, CheckOutcome] = _TESTS | {"error": "failed"}


def ending(result: Result) -> Ending:
    """How a model, seed, snapshot or hook ended."""
    if result.batch_results and result.batch_results.failed:  # Even if all did: later builds go on without them.
        return _ENDINGS["partial success"]
    if known := _ENDINGS.get(_status(result)):
        return known
    _warn_of_status(result)
    return Ending("aborted", f"dbt gave the unknown status {result.status!r}.")


def check_outcome(result: Result) -> CheckOutcome:
    """How a test or a source's freshness check ended."""
    if known := (_FRESHNESS if result.kind == "source" else _TESTS).get(_status(result)):
        return known
    _warn_of_status(result)
    return "errored"


def is_failure(result: Result) -> bool:
    """Whether dbt fails for it. That is the same for a node as for a check."""
    known = _ENDINGS.get(_status(result))
    return known is not None and known.outcome == "failed"


def message_of(result: Result) -> str | None:
    text = result.message or result.error
    return without_colours(str(text)).strip() if text else None


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text)


def _status(result: Result) -> str:
    return (result.status or "").lower().replace("_", " ")


def _warn_of_status(result: Result) -> None:
    log.warning("%s has the unknown status %r, which counts as no success.", result.unique_id, result.status)
