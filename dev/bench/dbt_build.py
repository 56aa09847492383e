"""The time that passes between dbt's exit and the end of its wrapper, on a real 300-model DuckDB build.

Runlink's figure is DbtLineageOperator's, up to its events being durable in the outbox. dbt-ol writes to a file.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from dev.bench.harness import report

MODELS = 300
BIN = Path(sys.executable).parent
# Both wrappers find this as `dbt`.
TIMED_DBT = f'#!/bin/sh\n"{BIN}/dbt" "$@"\ncode=$?\n[ -e "$EXITED" ] || touch "$EXITED"\nexit $code\n'
OPERATOR = """
import os, pathlib, sys, time
from runlink.airflow.operators import DbtLineageOperator
began = time.time()
DbtLineageOperator(task_id="build", project_dir=".").execute({})
pathlib.Path(sys.argv[1]).write_text(f"{began} {time.time()}")
"""
COLUMNS = [f"measure_{n}" for n in range(12)]


def write_project(folder: Path) -> None:
    (folder / "models").mkdir()
    (folder / "dbt_project.yml").write_text("{name: big, profile: big}")
    (folder / "profiles.yml").write_text("big: {target: dev, outputs: {dev: {type: duckdb, path: big.duckdb}}}")
    tests = [f"- {{name: m{n}, columns: [{{name: id, data_tests: [not_null]}}]}}" for n in range(0, MODELS, 10)]
    sources = "sources: [{name: raw, schema: main, tables: [{name: facts}]}]"
    (folder / "models/schema.yml").write_text("\n".join([sources, "models:", *tests]))
    for n in range(MODELS):
        sql = f"select id, {', '.join(COLUMNS)} from {{{{ source('raw', 'facts') }}}}"
        if n >= 20:
            sums = ", ".join(f"a.{name} + coalesce(b.{name}, 0) as {name}" for name in COLUMNS)
            sql = (
                f"{{{{ config(materialized='table') }}}}\n"
                f"with a as (select * from {{{{ ref('m{n // 2}') }}}}),\n"
                f"b as (select * from {{{{ ref('m{n - 20}') }}}})\n"
                f"select a.id, {sums} from a left join b on a.id = b.id where a.id > 0"
            )
        (folder / f"models/m{n}.sql").write_text(sql)
    with duckdb.connect(folder / "big.duckdb") as database:
        database.execute(f"create table facts as select 1 as id, {', '.join(f'0 as {name}' for name in COLUMNS)}")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_project(folder)
        (folder / "bin").mkdir()
        (folder / "bin/dbt").write_text(TIMED_DBT)
        (folder / "bin/dbt").chmod(0o755)
        exited, times = folder / "exited", folder / "times"
        env = os.environ | {
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "EXITED": str(exited),
            "AIRFLOW_HOME": str(folder / "airflow"),
            "RUNLINK_HOME": str(folder / "runlink"),
            "RUNLINK_OUTBOX_COLLECTED": "1",
            "OPENLINEAGE__TRANSPORT": f'{{"type": "file", "append": true, "log_file_path": "{folder}/peer.jsonl"}}',
            "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
        }

        def run(*command: str | Path) -> tuple[float, float]:
            """The seconds after dbt's exit, and in all."""
            exited.unlink(missing_ok=True)
            began = time.time()
            subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
            began, ended = map(float, times.read_text().split()) if times.exists() else (began, time.time())
            times.unlink(missing_ok=True)
            return ended - exited.stat().st_mtime, ended - began

        peer = run(BIN / "dbt-ol", "build")
        if (folder / "peer.jsonl").read_text().count("\n") < 2 * MODELS:
            sys.exit("dbt-ol did not record the build.")
        for label in ("first build", "second build"):
            ours = run(sys.executable, "-c", OPERATOR, times)
            report(f"{MODELS} models, {label}: after dbt exits", ours[0], "s", peer=("dbt-ol", peer[0]), target="2x")
            report(f"{MODELS} models, {label}: in all, against dbt-ol's first", ours[1], "s", peer=("dbt-ol", peer[1]))


if __name__ == "__main__":
    main()
