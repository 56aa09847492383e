"""What one invocation wrote into a target folder, which may also hold the files of earlier ones."""

import logging
from pathlib import Path

from runlink.dbt.artifacts import Manifest, Results, read_catalog, read_manifest, read_results
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.outcomes import EXECUTING_COMMANDS
from runlink.dbt.project import Project

log = logging.getLogger(__name__)

ARTIFACTS = ("manifest.json", "run_results.json", "sources.json", "catalog.json")


def read_execution(folder: Path, manifest: Manifest, *, quiet: bool = False) -> Results | None:
    """The results of what the manifest's invocation executed. None when it only compiled."""
    for path in filter(Path.exists, (folder / "run_results.json", folder / "sources.json")):
        saved = read_results(path)
        if saved.metadata.invocation_id != manifest.metadata.invocation_id:
            if not quiet:
                log.warning("%s is from another invocation than manifest.json, and is not used.", path)
        elif saved.command in EXECUTING_COMMANDS:
            return saved
        elif not saved.command:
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
        columns = read_catalog(self._path / "catalog.json") if "catalog.json" in fresh else None
        project = Project(read_manifest(self._path / "manifest.json"), namespace, columns, self._project_dir)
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
