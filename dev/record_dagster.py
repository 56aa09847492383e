"""Runs real Dagster against `runlink serve`: `python -m dev.record_dagster [EVENTS.jsonl]`.

With a file, it saves what Dagster sent, which is how tests/store/producers/dagster.jsonl was made.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dev.bench.harness import peer_environment
from tests.docs.manual import example
from tests.support.cli import runlink
from tests.support.server import serving

ASSETS = """
import dagster as dg

def copying(source, column):
    deps = {"amount": [dg.TableColumnDep(dg.AssetKey(source), column)]}
    return dg.MaterializeResult(metadata={"dagster/column_lineage": dg.TableColumnLineage(deps)})

@dg.asset(key_prefix="raw")
def orders(): ...

@dg.asset(deps=[orders])
def broken():
    raise ValueError("No rates today.")

@dg.asset(deps=[orders])
def cleaned():
    return copying(["raw", "orders"], "cents")

@dg.asset(deps=[cleaned])
def revenue():
    return copying("cleaned", "amount")

@dg.asset_check(asset=cleaned)
def is_positive():
    return dg.AssetCheckResult(passed=False)

@dg.asset_check(asset=cleaned)
def has_rows():
    return dg.AssetCheckResult(passed=True)

everything = [orders, broken, cleaned, revenue, is_positive, has_rows]
dg.materialize(everything, instance=dg.DagsterInstance.get(), raise_on_error=False)
"""


def main(folder: Path, saved: Path | None) -> None:
    python = peer_environment("dagster==1.13.35", "dagster-openlineage==0.2.1") / "python"
    (folder / "dagster.yaml").write_text(example("producers", "Dagster").text + "\ntelemetry: {enabled: false}\n")
    (folder / "assets.py").write_text(ASSETS)
    os.environ["RUNLINK_HOME"] = str(folder / "runlink")
    with serving(token="secret") as server:
        transports = [{"type": "http", "url": server.url, "auth": {"type": "api_key", "apiKey": "secret"}}]
        env = {"DAGSTER_HOME": str(folder), "OPENLINEAGE_URL": server.url, "OPENLINEAGE_API_KEY": "secret"}
        if saved:
            transports.append({"type": "file", "log_file_path": str(saved), "append": True})
            env["OPENLINEAGE__TRANSPORT"] = json.dumps({"type": "composite", "transports": transports})
        subprocess.run([python, "assets.py"], cwd=folder, env=os.environ | env, check=True, capture_output=True)
    for question in (["runs"], ["impact", "raw/orders", "--column", "cents"], ["why", "revenue"]):
        print(runlink(*question).stdout)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), Path(sys.argv[1]).absolute() if sys.argv[1:] else None)
