"""How long `runlink serve` takes to send each page, on 100,000 datasets."""

import sqlite3
import time
from contextlib import closing

from dev.bench.harness import median_seconds, report
from dev.bench.warehouse import HUB, root, table, warehouse_home
from tests.support.server import serving


def pages(run_id: str) -> dict[str, str]:
    deep = table(7, 985)
    return {
        "home": "/",
        "list of datasets": "/datasets?page=500",
        "list of datasets, filtered": "/datasets?owner=team_domain_042&page=2",
        "ended incidents": "/ended",
        "search, a rare name": "/search?q=domain_042.table_517",
        "search, a rare column": "/search?q=only_in_prod_domain_042_table_517",
        "search, a word in every table": "/search?q=amount",
        "search, an owner": "/search?q=team_domain_042",
        "dataset, 1,000 downstream": f"/dataset?dataset={root(7)}",
        "dataset, far down its graph": f"/dataset?dataset={deep}",
        "dataset, with an SLA": f"/dataset?dataset={table(0, 985)}",
        "dataset, a column's path through 1,000": f"/dataset?dataset={root(7)}&column=amount",
        "dataset, 10,000 consumers": f"/dataset?dataset={HUB}",
        "dataset, 1,000 steps down a chain": "/dataset?dataset=prod.chain.step_1000",
        "explanation": f"/explain?dataset={deep}&column=amount",
        "failed checks": f"/checks?dataset={deep}",
        "impact as CSV, 1,000 downstream": f"/impact.csv?dataset={root(7)}",
        "why": f"/why?dataset={deep}",
        "impact, 1,000 downstream": f"/impact?dataset={root(7)}",
        "impact, a column": f"/impact?dataset={root(7)}&column=amount",
        "impact, 10,000 consumers": f"/impact?dataset={HUB}",
        "list of runs": "/runs",
        "run": f"/run?id={run_id}",
        "two runs": f"/compare?id={run_id}&other={run_id}",
        "SLAs": "/sla",
    }


def main() -> None:
    home = warehouse_home()
    with closing(sqlite3.connect(home / "lineage.db")) as database:
        (run_id,) = database.execute("SELECT max(run_id) FROM runlink_runs").fetchone()
    with serving(home=home) as server:

        def measure(what: str, path: str, repeats: int = 5) -> None:
            seconds = median_seconds(lambda: server.client.get(path).raise_for_status(), repeats)
            report(f"page: {what}", seconds * 1000, "ms", target="300 ms")

        began = time.perf_counter()
        while "<select" not in server.client.get("/datasets").raise_for_status().text:
            time.sleep(0.5)
        report("the index behind the list of datasets", time.perf_counter() - began, "s")
        for what, path in pages(run_id).items():
            measure(what, path)
        for incident in server.client.get("/api/v1/incidents").raise_for_status().json()[:1]:
            measure("incident", f"/incident?id={incident['id']}")
        began = time.perf_counter()
        measure("coverage, while it is first worked out", "/coverage", 1)
        while "Gaps in the graph" not in server.client.get("/coverage").raise_for_status().text:
            time.sleep(0.5)
        report("the answer behind the coverage page", time.perf_counter() - began, "s")
        measure("coverage", "/coverage")


if __name__ == "__main__":
    main()
