"""What an invocation executed, by its own results."""

import logging
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from runlink.dbt.artifacts import Manifest, Result, read_freshness, read_results
from runlink.dbt.outcomes import EXECUTING_COMMANDS, command_of

log = logging.getLogger(__name__)


class Execution(NamedTuple):
    command: str
    results: dict[str, Result]
    ended_at: datetime
    flags: dict[str, Any]
    """The options that dbt went by, wherever they were given."""
    env: dict[str, Any] | None
    """Its `DBT_ENV_CUSTOM_ENV_*`. After a partial parse, the manifest has those of an earlier invocation."""


def read_variables(folder: Path) -> dict[str, Any]:
    """The `--vars` of the last invocation that left results, whether it executed or only compiled."""
    path = folder / "run_results.json"
    given = (read_results(path).args or {}).get("vars") if path.exists() else None
    if isinstance(given, str):  # Before dbt 1.5 it is the text of the option.
        import yaml

        with suppress(yaml.YAMLError):
            given = yaml.safe_load(given)
    return {str(name): value for name, value in given.items()} if isinstance(given, dict) else {}


def read_execution(folder: Path, manifest: Manifest, *, quiet: bool = False) -> Execution | None:
    """None when the manifest's invocation only compiled. A target folder also keeps earlier invocations' files."""
    for path, read in ((folder / "run_results.json", read_results), (folder / "sources.json", read_freshness)):
        if not path.exists():
            continue
        saved = read(path)
        command = "source freshness" if read is read_freshness else command_of(saved)
        if saved.metadata.invocation_id != manifest.metadata.invocation_id:
            if not quiet:
                log.warning("%s is from another invocation than manifest.json, and is not used.", path)
        elif command in EXECUTING_COMMANDS:
            results = {result.unique_id: result for result in saved.results}
            return Execution(command, results, saved.metadata.generated_at, saved.args or {}, saved.metadata.env)
        elif command is None:
            log.warning("%s does not say which command ran, so it is no evidence of a write.", path)
    return None
