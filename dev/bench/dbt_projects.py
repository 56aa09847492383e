"""Large dbt projects for benchmarks, made of copies of a real one. Each copy has its own schemas and SQL."""

import json
from pathlib import Path

from dev.bench.harness import corpus

ORIGINAL = "quickbooks_postgres_v12"
MODELS_IN_A_COPY = 144
NAMESPACE = "postgres://db:5432"
_PROFILE = {"type": "postgres", "host": "db", "port": 5432, "dbname": "postgres", "schema": "public"}


def write_project(folder: Path, models: int, original: str = ORIGINAL) -> Path:
    """A project of at least this many models, as it stands after a successful `dbt run`. Gives its target folder."""
    manifest, catalog = (
        json.loads((corpus() / "dbt" / original / f"{n}.json").read_bytes()) for n in ("manifest", "catalog")
    )
    copies = -(-models // MODELS_IN_A_COPY)
    for artifact, sections in (
        (manifest, ("nodes", "sources", "parent_map", "child_map")),
        (catalog, ("nodes", "sources")),
    ):
        for section in sections if copies > 1 else ():
            text = json.dumps(artifact.get(section) or {})
            artifact[section] = {}
            for copy in range(copies):
                artifact[section] |= json.loads(text.replace("quickbooks", f"books{copy}"))
    name = manifest["metadata"].get("project_name") or "bench"
    files = {
        "dbt_project.yml": {"name": name, "profile": name, "version": "1.0"},
        "profiles.yml": {name: {"target": "dev", "outputs": {"dev": _PROFILE}}},
        "target/manifest.json": manifest,
        "target/catalog.json": catalog,
        "target/run_results.json": _results(manifest, folder),
    }
    (folder / "target").mkdir(parents=True)
    for path, content in files.items():
        (folder / path).write_text(json.dumps(content))
    return folder / "target"


def _results(manifest, folder):
    at = manifest["metadata"]["generated_at"]
    timing = [{"name": "execute", "started_at": at, "completed_at": at}]
    return {
        "metadata": manifest["metadata"] | {"dbt_schema_version": "https://schemas.getdbt.com/dbt/run-results/v6.json"},
        "args": {"which": "run", "profiles_dir": str(folder)},
        "results": [
            {"unique_id": key, "status": "success", "timing": timing, "adapter_response": {}, "execution_time": 0}
            for key, node in manifest["nodes"].items()
            if key.startswith("model.") and node["config"]["materialized"] != "ephemeral"
        ],
    }
