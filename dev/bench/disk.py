"""Bytes that each build of an unchanged project adds: python -m dev.bench.disk [BUILDS [MODELS]].

Real, measured DuckDB builds with default settings. The first two are left out, since they store what later ones share.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from dev.bench.dbt_build import COLUMNS, write_project
from dev.bench.harness import RUNLINK, report

WARM_UP = 2


def prepare(project: Path, models: int) -> None:
    """With 90 days of rows to measure, and two tests on each model."""
    write_project(project, models)
    tested = [f"- {{name: m{n}, columns: [{{name: id, data_tests: [not_null, unique]}}]}}" for n in range(models)]
    sources = "sources: [{name: raw, schema: main, tables: [{name: facts}]}]"
    (project / "models/schema.yml").write_text("\n".join([sources, "models:", *tested]))
    for path in project.glob("models/*.sql"):
        path.write_text(path.read_text().replace("select id,", "select id, day,").replace("a.id,", "a.id, a.day,"))
    numbers = ", ".join(f"hash(range, '{name}')::hugeint % 1000 / 7 as {name}" for name in COLUMNS)
    with duckdb.connect(project / "big.duckdb") as database:
        rows = f"select range + 1 as id, current_date - (range % 90)::int as day, {numbers} from range(2000)"
        database.execute(f"create or replace table facts as {rows}")


def used_bytes(folder: Path, pattern: str) -> int:
    """As `du` counts: whole blocks, and a file with several names once."""
    return sum({stat.st_ino: stat.st_blocks * 512 for stat in map(Path.lstat, folder.glob(pattern))}.values())


def main(builds: int = 12, models: int = 94) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        project, home = Path(scratch, "project"), Path(scratch, "home")
        prepare(project, models)
        env = os.environ | {"RUNLINK_HOME": str(home), "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
        sizes = []
        for _ in range(WARM_UP + builds):
            subprocess.run(
                [RUNLINK, "dbt", "run", "--", "build"], cwd=project, env=env, check=True, capture_output=True
            )
            sizes.append([used_bytes(home, pattern) for pattern in ("lineage.db*", "artifacts/**/*", "**/*")])
    for what, before, after in zip(("store", "artifacts", "in all"), sizes[WARM_UP - 1], sizes[-1], strict=True):
        report(f"{models} models, each unchanged build: {what}", (after - before) / builds / 1000, "kB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
