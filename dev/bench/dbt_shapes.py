"""dbt projects of odd shapes, at a usual size and at ten times that. There is no peer: the cost of a part must be flat.

Each goes through `runlink dbt ingest`'s code with no cache, and through DbtLineageOperator's with a stand-in for dbt
that finishes each node at once. The figure is Runlink's own CPU time, without imports.
"""

import gc
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from dev.bench.harness import report
from tests.support.manifests import write_target

AT = "2027-01-01T00:00:00Z"
USUAL = 300
COLUMNS = [f"c{n}" for n in range(10)]
FAKE_DBT = '#!/bin/sh\ncp target/manifest.json target/run_results.json "$DBT_TARGET_PATH" && cat target/log\n'


def step(source, columns=COLUMNS):
    return f"select {', '.join(f'{name} + 1 as {name}' for name in columns)} from {source} where c0 > 0"


def chain_of_models(size):
    return {f"m{n}": step(f"{{m{n - 1}}}" if n else "{raw_facts}") for n in range(size)}


def chain_of_ctes(size):
    ctes = ", ".join(f"t{n} as ({step(f't{n - 1}' if n else '{raw_facts}')})" for n in range(size))
    return {"deep": f"with {ctes} select * from t{size - 1}"}


def wide_table(size):
    columns = [f"c{n}" for n in range(size)]
    return {
        "wide": step("{raw_facts}", columns),
        "joined": f"select a.* exclude ({', '.join(columns[1::2])}), b.c1 from {{wide}} a join {{wide}} b using (c0)",
        "grouped": f"select {', '.join(columns)} from {{wide}} group by {', '.join(map(str, range(1, size + 1)))}",
        "distinct_rows": "select * from {wide} union select * from {grouped}",
    }


def fan_out(size):
    return {"hub": step("{raw_facts}")} | {f"m{n}": step("{hub}", [*COLUMNS, f"c0_{n}"]) for n in range(size)}


def fan_in(size):
    return {"hub": " union all ".join(step(f"{{raw_{n}}}") for n in range(size))}


SHAPES = {
    "a chain of models": chain_of_models,
    "a chain of CTEs": chain_of_ctes,
    "a wide table": wide_table,
    "one fan-out": fan_out,
    "one union of sources": fan_in,
}


def write_project(folder: Path, models: dict[str, str]) -> None:
    """The project, with what a successful `dbt run` leaves in its target folder and writes to its log."""
    target = write_target(folder / "target", models)
    keys = [f"model.shop.{name}" for name in models]
    metadata = {"dbt_schema_version": "https://schemas.getdbt.com/dbt/run-results/v6.json", "generated_at": AT}
    results = [{"unique_id": key, "status": "success"} for key in keys]
    lines = [
        {
            "info": {"name": name, "level": "debug", "msg": "", "ts": AT},
            "data": {"node_info": {"unique_id": key}, "run_result": result},
        }
        for key in keys
        for name, result in (("NodeStart", None), ("NodeFinished", {"status": "success"}))
    ]
    (target / "run_results.json").write_text(
        json.dumps({"metadata": metadata, "args": {"which": "run"}, "results": results})
    )
    (target / "log").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    (folder / "dbt_project.yml").write_text("{name: shop, profile: shop}")
    (folder / "profiles.yml").write_text("shop: {target: dev, outputs: {dev: {type: duckdb, path: db.duckdb}}}")
    (folder / "dbt").write_text(FAKE_DBT)
    (folder / "dbt").chmod(0o755)


def ingest(folder: Path) -> None:
    from runlink.core.settings import load_settings
    from runlink.dbt.ingest import artifact_events

    events = list(artifact_events(folder, "duckdb:///db.duckdb", load_settings()))
    assert not any("extractionError" in event.get("run", {}).get("facets", {}) for event in events)


def operator(folder: Path) -> None:
    from runlink.airflow.operators import DbtLineageOperator

    task = DbtLineageOperator(task_id="run", command="run", project_dir=folder, dbt_executable=folder / "dbt")
    assert task.execute({})["nodes"]["succeeded"]


def cpu_seconds(action, folder: Path) -> float:
    os.environ["RUNLINK_HOME"] = tempfile.mkdtemp(dir=folder)
    gc.collect()
    began = time.process_time()
    action(folder)
    return time.process_time() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"AIRFLOW_HOME": scratch, "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
        os.environ["RUNLINK_OUTBOX_COLLECTED"] = "1"
        write_project(first := Path(scratch, "first"), chain_of_models(2))
        for action in (ingest, operator):
            cpu_seconds(action, first)
        for name in sys.argv[1:] or SHAPES:
            for size in (USUAL, 10 * USUAL):
                write_project(folder := Path(scratch, f"{name} {size}"), SHAPES[name](size))
                for action in (ingest, operator):
                    each = cpu_seconds(action, folder) * 1000 / size
                    report(f"{action.__name__}, {name}, {size:,} parts, each", each, "ms", target="flat")


if __name__ == "__main__":
    main()
