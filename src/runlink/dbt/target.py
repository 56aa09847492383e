"""What one invocation wrote into a target folder, which may also hold the files of earlier ones."""

from pathlib import Path

from runlink.dbt.artifacts import read_catalog, read_manifest
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.project import Project

ARTIFACTS = ("manifest.json", "run_results.json", "sources.json", "catalog.json")


class TargetFolder:
    def __init__(self, path: Path, project_dir: Path, secrets: Secrets) -> None:
        """Make it before dbt starts."""
        self._path = path
        self._project_dir = project_dir
        self._secrets = secrets
        self._learnt_from: int | None = None
        self._earlier = self._stamps()
        self._scrubbed: dict[tuple[str, int], bytes] = {}

    def project(self, namespace: str) -> Project | None:
        fresh = self._fresh()
        if "manifest.json" not in fresh:
            return None
        columns = read_catalog(self._path / "catalog.json").columns() if "catalog.json" in fresh else None
        project = Project(read_manifest(self._path / "manifest.json"), namespace, columns)
        self._learn(fresh)
        return project

    def scrubbed(self) -> dict[str, bytes]:
        """The artifacts without their secrets. Asking again costs nothing unless dbt has rewritten one."""
        self._learn(fresh := self._fresh())
        self._scrubbed = {
            file: self._scrubbed.get(file) or self._secrets.scrub((self._path / file[0]).read_bytes())
            for file in fresh.items()
        }
        return {name: data for (name, _), data in self._scrubbed.items()}

    def _learn(self, fresh: dict[str, int]) -> None:
        """From a project of its own, since the recorder changes the one that it is given."""
        if fresh.get("manifest.json") != self._learnt_from:
            self._secrets.learn(Project(read_manifest(self._path / "manifest.json"), ""), self._path, self._project_dir)
            self._learnt_from = fresh["manifest.json"]

    def _fresh(self) -> dict[str, int]:
        return {name: stamp for name, stamp in self._stamps().items() if stamp != self._earlier.get(name)}

    def _stamps(self) -> dict[str, int]:
        return {name: path.stat().st_mtime_ns for name in ARTIFACTS if (path := self._path / name).is_file()}
