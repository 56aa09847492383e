"""Real DuckDB builds of 30 and 300 models: by dbt alone, under dbt-ol and under DbtLineageOperator.

Each has a copy of the project to itself, since dbt takes a tenth longer to replace tables than to create them.
The operator is timed up to its events being durable in the outbox. dbt-ol writes to a file.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from dev.bench.harness import report

# Models, and which builds are timed. A second one has dbt's saved parse, and tables to replace.
BUILDS = {30: ("first", "second"), 300: ("first",)}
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


def write_project(folder: Path, models: int) -> None:
    (folder / "models").mkdir(parents=True)
    (folder / "dbt_project.yml").write_text("{name: big, profile: big}")
    (folder / "profiles.yml").write_text("big: {target: dev, outputs: {dev: {type: duckdb, path: big.duckdb}}}")
    tests = [f"- {{name: m{n}, columns: [{{name: id, data_tests: [not_null]}}]}}" for n in range(0, models, 10)]
    sources = "sources: [{name: raw, schema: main, tables: [{name: facts}]}]"
    (folder / "models/schema.yml").write_text("\n".join([sources, "models:", *tests]))
    for n in range(models):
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


def build(folder: Path, *command: str | Path) -> tuple[float, float]:
    """The seconds after dbt's exit, and in all."""
    exited, times = folder / "exited", folder / "times"
    env = os.environ | {
        "PATH": f"{folder.parent}{os.pathsep}{os.environ['PATH']}",
        "EXITED": str(exited),
        "AIRFLOW_HOME": str(folder / "airflow"),
        "RUNLINK_HOME": str(folder / "runlink"),
        "RUNLINK_MEASURE": "false",  # dbt-ol does none. `dev.bench.measure` times it.
        "RUNLINK_OUTBOX_COLLECTED": "1",
        "OPENLINEAGE__TRANSPORT": f'{{"type": "file", "append": true, "log_file_path": "{folder}/peer.jsonl"}}',
        "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    }
    exited.unlink(missing_ok=True)
    began = time.time()
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    began, ended = map(float, times.read_text().split()) if times.exists() else (began, time.time())
    return ended - exited.stat().st_mtime, ended - began


def compare(scratch: Path, models: int) -> None:
    plain_dir, peer_dir, our_dir = folders = [scratch / f"{name}-{models}" for name in ("plain", "peer", "ours")]
    for folder in folders:
        write_project(folder, models)
    for which in BUILDS[models]:
        floor = build(plain_dir, scratch / "dbt", "build")
        peer = build(peer_dir, BIN / "dbt-ol", "build")
        ours = build(our_dir, sys.executable, "-c", OPERATOR, our_dir / "times")
        if (peer_dir / "peer.jsonl").read_text().count("\n") < 2 * models:
            sys.exit("dbt-ol did not record the build.")
        what = f"{models} models, {which} build"
        report(f"{what}: after dbt exits", ours[0], "s", peer=("dbt-ol", peer[0]), target="2x")
        report(f"{what}: in all", ours[1], "s", peer=("dbt-ol", peer[1]))
        report(f"{what}: in all, against the floor", ours[1], "s", peer=("dbt alone", floor[1]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "dbt").write_text(TIMED_DBT)
        (scratch / "dbt").chmod(0o755)
        for models in BUILDS:
            compare(scratch, models)


if __name__ == "__main__":
    main()
