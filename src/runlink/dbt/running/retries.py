"""What `dbt retry` needs of an earlier invocation, kept beside the artifacts, where any worker finds it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.redaction import MASK
from runlink.dbt.storage import Storage

log = logging.getLogger(__name__)


class Attempt(msgspec.Struct):
    run_results: msgspec.Raw
    written: list[str] = []
    """The tables that it built, and the attempts before it."""


def save_attempt(storage: Storage, name: str, attempt: Attempt | None) -> None:
    """None takes the place of an earlier attempt, which must not be retried now."""
    try:
        storage.write({name: msgspec.json.encode(attempt)})
    except RunlinkError as error:
        log.warning("A retry will not find this run's results. %s", error)


def load_attempt(storage: Storage, name: str) -> Attempt | None:
    try:
        return msgspec.json.decode(storage.read(name) or b"null", type=Attempt | None)
    except (RunlinkError, msgspec.DecodeError) as error:
        log.warning("The earlier run's results are out of reach. %s", error)
        return None


def stage_attempt(attempt: Attempt, target_dir: Path, variables: Mapping[str, Any], state: Path | None) -> None:
    """Put the results where `dbt retry` looks, with this invocation's values for those that were not kept."""
    try:
        results = msgspec.json.decode(attempt.run_results)
        arguments = results["args"]
        masked = [name for name, value in (arguments.get("vars") or {}).items() if value == MASK]
    except (msgspec.DecodeError, LookupError, TypeError, AttributeError):
        raise RunlinkError("The run_results.json to retry is cut short, or is not dbt's.") from None
    if lacking := [name for name in masked if name not in variables]:
        raise RunlinkError(
            f"The run to retry had vars, whose values are not kept. Give them again: {', '.join(lacking)}."
        )
    arguments["vars"] = (arguments.get("vars") or {}) | dict(variables)
    if state:
        arguments["state"] = str(state)
    (target_dir / "run_results.json").write_bytes(msgspec.json.encode(results))
