"""Shows that DataHub's own dbt source reads the artifacts that Runlink uploads. Run `python -m dev.check_datahub`.

It builds the shop project, then runs DataHub's ingestion, from an environment of its own, into a file.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from dev.bench.harness import RUNLINK, peer_environment

SHOP = Path(__file__).with_name("shop")
REVENUE = "urn:li:dataset:(urn:li:dataPlatform:dbt,shop.analytics.daily_revenue,PROD)"


def main() -> None:
    python = peer_environment("acryl-datahub[dbt]") / "python"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        env = os.environ | {
            "SHOP_DB": str(folder / "shop.duckdb"),
            "RUNLINK_HOME": str(folder / "runlink"),
            "RUNLINK_ARTIFACTS": str(folder / "artifacts"),
            "RUNLINK_STORE": "none",
            "HOME": scratch,
            "DATAHUB_TELEMETRY_ENABLED": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with duckdb.connect(env["SHOP_DB"]) as database:
            database.execute((SHOP / "load.sql").read_text())
        project = shutil.copytree(SHOP, folder / "shop")
        subprocess.run([RUNLINK, "dbt", "run", "--", "build", "--quiet"], cwd=project, env=env, check=True)

        latest, output = folder / "artifacts/dbt.shop.build/latest", folder / "datahub.json"
        config = {
            "manifest_path": str(latest / "manifest.json"),
            "run_results_paths": [str(latest / "run_results.json")],
            "target_platform": "duckdb",
            "write_semantics": "OVERRIDE",  # Merging with what DataHub has needs a server.
        }
        recipe = {
            "source": {"type": "dbt", "config": config},
            "sink": {"type": "file", "config": {"filename": str(output)}},
        }
        (folder / "recipe.yml").write_text(json.dumps(recipe))
        # Its command line would ask GitHub for the latest version.
        ingest = "import json, sys; from datahub.ingestion.run.pipeline import Pipeline as P\n"
        ingest += "p = P.create(json.load(open(sys.argv[1]))); p.run(); p.raise_from_status()"
        subprocess.run([python, "-c", ingest, folder / "recipe.yml"], env=env, check=True)
        records = json.loads(output.read_text())

    about_revenue = json.dumps([record for record in records if REVENUE in json.dumps(record)])
    passed = [r for r in records if r.get("aspectName") == "assertionRunEvent" and "SUCCESS" in json.dumps(r)]
    findings = {
        "daily_revenue reads orders": "shop.analytics.orders" in about_revenue,
        "finance owns daily_revenue": "urn:li:corpuser:finance" in about_revenue,
        "all 7 tests passed": len(passed) == 7,
    }
    for finding, holds in findings.items():
        print(f"{'yes' if holds else 'NO '}  {finding}")
    sys.exit(not all(findings.values()))


if __name__ == "__main__":
    main()
