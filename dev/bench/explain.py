"""`runlink explain` and `runlink search` as whole commands, on 100,000 datasets and on a real project."""

import sys
import tempfile
from pathlib import Path

from dev.bench import warehouse
from dev.bench.harness import RUNLINK, corpus, median_seconds, report
from dev.bench.impact import run


def timed(label, home, *arguments):
    seconds = median_seconds(lambda: run(home, RUNLINK, *arguments))
    report(f"{label}: {' '.join(arguments)}", seconds, "s", target="0.5 s")


def main():
    datasets = int(sys.argv[1]) if sys.argv[1:] else 100_000
    home, label = warehouse.warehouse_home(datasets), f"{datasets:,} datasets"
    for name in (warehouse.table(0, 900), warehouse.summit(0)):
        timed(label, home, "explain", name, "--column", "amount")
    timed(label, home, "explain", warehouse.table(0, 900))
    for text in ("table_077", "amount", "discuont", "each thing", "nothing_like_it"):
        timed(label, home, "search", text)
    with tempfile.TemporaryDirectory() as folder:
        project = corpus() / "dbt" / "quickbooks_postgres_v12"
        run(Path(folder), RUNLINK, "dbt", "ingest", project, "--namespace", "postgres://db:5432")
        timed("QuickBooks", folder, "explain", "stg_quickbooks__bill", "--column", "total_amount")
        timed("QuickBooks", folder, "explain", "quickbooks__general_ledger", "--column", "adjusted_amount")


if __name__ == "__main__":
    main()
