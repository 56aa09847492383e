"""The demo: good runs of the shop's DAG on a real Airflow, a commit that breaks the revenue, and `runlink why`."""

import argparse
import json
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from dulwich import porcelain

from dev.bench.harness import RUNLINK
from dev.cluster import Cluster, running_airflow

CHECKOUT = Path(__file__).resolve().parent.parent
GOOD_RUNS = 2
_AUTHOR = b"Runlink demo <demo@example.com>"


def copy_project(folder: Path) -> Path:
    return shutil.copytree(CHECKOUT / "dev" / "shop", folder, ignore=shutil.ignore_patterns("target", "logs"))


class Shop:
    """The example DAG and its dbt project, each in a git repository of its own."""

    def __init__(self, folder: Path) -> None:
        self.dags, self.project = folder / "dags", folder / "shop"
        self.env = {"SHOP_PROJECT": str(self.project), "SHOP_DB": str(folder / "shop.duckdb")}
        self.env["RUNLINK_CATALOG"] = str(self.project / "catalog.yml")
        self.dags.mkdir(parents=True)
        shutil.copy(CHECKOUT / "dags" / "shop.py", self.dags)
        copy_project(self.project)
        for repository in (self.dags, self.project):
            porcelain.init(repository).close()
            porcelain.remote_add(repository, "origin", f"https://github.com/example/{repository.name}.git")
        self.dag_sha = _commit(self.dags, "Add the shop's DAG")
        self.good_sha = _commit(self.project, "Add the shop's models")

    def bound_revenue(self) -> None:
        """Commit an expectation that the broken revenue fails. The demo itself has none."""
        bound = 'gx.expectations.ExpectColumnSumToBeBetween(column="revenue", min_value=240_000, max_value=270_000),'
        dag = (self.dags / "shop.py").read_text().replace("expectations = [", f"expectations = [{bound}")
        (self.dags / "shop.py").write_text(dag.replace('task_id="validate",', 'task_id="validate", fail_on="never",'))
        self.dag_sha = _commit(self.dags, "Bound the revenue")

    def break_revenue(self) -> str:
        """Commit a change that every dbt test and expectation lets through, and return its SHA."""
        model = self.project / "models" / "staging" / "stg_orders.sql"
        model.write_text(model.read_text().replace("gross_amount - discount_amount as", "gross_amount as"))
        return _commit(self.project, "Simplify net_amount")


def run_dag(airflow: Cluster) -> str:
    """Run the DAG once, and return its OpenLineage run ID when all of its events are in the store."""
    earlier = len(_dag_runs(airflow))
    run_id = airflow.trigger("shop")
    if airflow.wait("shop", run_id) != "success":
        failed = [task["task_id"] for task in airflow.tasks("shop", run_id) if task["state"] == "failed"]
        raise RuntimeError("The DAG failed:\n" + "\n".join(airflow.task_log("shop", run_id, name) for name in failed))
    ended = airflow.until(lambda: [run for run in _dag_runs(airflow) if run["ended_at"]][earlier:], "the run's events")
    return str(ended[-1]["run_id"])


def tell(airflow: Cluster, shop: Shop) -> str:
    """Print the story, and return the ID of the run that went wrong."""
    for number in range(1, GOOD_RUNS + 1):
        _say(f"Run {number} of the DAG (load, dbt build, GX checkpoint), with the models at {shop.good_sha[:7]}")
        run_dag(airflow)
    _say(f"Commit {shop.break_revenue()[:7]} changes a staging model, and the DAG runs again. Every check passes.")
    bad_run = run_dag(airflow)
    _demonstrate(airflow, "show", bad_run)
    _demonstrate(airflow, "why", "revenue_dashboard")
    _demonstrate(airflow, "impact", "raw.orders", "--column", "discount_amount")
    return bad_run


def main() -> None:
    parser = argparse.ArgumentParser(prog="dev/demo", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="leave Airflow and the lineage pages up until Ctrl-C")
    serve = parser.parse_args().serve
    # Leave through the `with` blocks, which stop Airflow.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(0 if serve else 128 + number))
    with tempfile.TemporaryDirectory(prefix="runlink-demo-") as scratch:
        folder = Path(scratch).resolve()
        shop = Shop(folder)
        _say("Starting Airflow on 127.0.0.1")
        with running_airflow(folder / "airflow", shop.dags, shop.env) as airflow:
            tell(airflow, shop)
            if serve:
                _say(f"Open {airflow.url}/runlink/ and log in as admin, with the password admin. Ctrl-C stops it.")
                settings = f"RUNLINK_HOME={airflow.home} RUNLINK_CATALOG={shop.env['RUNLINK_CATALOG']}"
                print(f"Or ask from another terminal:\n  {settings} {RUNLINK} --help", flush=True)
                while True:
                    time.sleep(3600)


def _commit(repository: Path, message: str) -> str:
    porcelain.add(repository)
    return porcelain.commit(repository, message, _AUTHOR, committer=_AUTHOR, sign=False, no_verify=True).decode()


def _dag_runs(airflow: Cluster) -> list[dict[str, Any]]:
    """Oldest first."""
    listed = subprocess.run([RUNLINK, "runs", "--json"], env=airflow.env, stdout=subprocess.PIPE, check=True)
    return [run for run in reversed(json.loads(listed.stdout)) if run["job"] == "shop"]


def _say(text: str) -> None:
    print(f"==> {text}", flush=True)


def _demonstrate(airflow: Cluster, *arguments: str) -> None:
    print(f"\n$ runlink {shlex.join(arguments)}", flush=True)
    # Exit code 1 is a finding, which is what the demo is after.
    if subprocess.run([RUNLINK, *arguments], env=airflow.env, check=False).returncode > 1:
        sys.exit(f"runlink {arguments[0]} failed.")


if __name__ == "__main__":
    main()
