"""What one invocation wrote into a target folder, which may also hold the files of earlier ones."""

import logging
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from runlink.dbt.artifacts import Manifest, Result, read_catalog, read_freshness, read_manifest, read_results
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.outcomes import EXECUTING_COMMANDS, command_of
from runlink.dbt.project import Project

log = logging.getLogger(__name__)

ARTIFACTS = ("manifest.json", "run_results.json", "sources.json", "catalog.json")


class Execution(NamedTuple):
    command: str
    results: dict[str, Result]
    ended_at: datetime
    flags: dict[str, Any]
    """The options that dbt went by, wherever they were given."""
    env: dict[str, Any] | None
    """Its `DBT_ENV_CUSTOM_ENV_*`. After a partial parse, the manifest has those of an earlier invocation."""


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


class TargetFolder:
    def __init__(self, path: Path, project_dir: Path, secrets: Secrets) -> None:
        """Make it before dbt starts."""
        self._path = path
        self._project_dir = project_dir
        self._secrets = secrets
        self._learnt_from: int | None = None
        self._earlier = self._stamps()

    def project(self, namespace: str) -> Project | None:
        fresh = self._fresh()
        if "manifest.json" not in fresh:
            return None
        columns = read_catalog(self._path / "catalog.json").columns() if "catalog.json" in fresh else None
        project = Project(read_manifest(self._path / "manifest.json"), namespace, columns)
        self._learn(fresh)
        return project

    def scrubbed(self) -> dict[str, bytes]:
        """The artifacts without their secrets."""
        self._learn(fresh := self._fresh())
        return {name: self._secrets.scrub((self._path / name).read_bytes()) for name in fresh}

    def _learn(self, fresh: dict[str, int]) -> None:
        """From a project of its own, since the recorder changes the one that it is given."""
        if fresh.get("manifest.json") != self._learnt_from:
            self._secrets.learn(Project(read_manifest(self._path / "manifest.json"), ""), self._path, self._project_dir)
            self._learnt_from = fresh["manifest.json"]

    def _fresh(self) -> dict[str, int]:
        return {name: stamp for name, stamp in self._stamps().items() if stamp != self._earlier.get(name)}

    def _stamps(self) -> dict[str, int]:
        return {name: path.stat().st_mtime_ns for name in ARTIFACTS if (path := self._path / name).is_file()}
