"""`runlink impact` on a large store, over HTTP and as a whole command, and against `dbt ls` on one project.

The first run builds and caches two stores, which takes some minutes. Give a number of datasets to use smaller ones.
The PostgreSQL store is built each time.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psycopg

from dev.bench import warehouse
from dev.bench.harness import RUNLINK, median_seconds, report
from tests.support.postgres import running_postgres

MODELS = 1000
STARTS = 15
QUIET = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}


def environment(home):
    """An installed package has its bytecode, so a checkout may write its own."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("RUNLINK_", "PYTHONDONTWRITEBYTECODE"))}
    return kept | QUIET | {"RUNLINK_HOME": str(home)}


def run(home, *command):
    return subprocess.run(command, env=environment(home), check=True, capture_output=True, text=True).stdout


@contextmanager
def serving(home, **settings):
    command = [RUNLINK, "serve", "--port", "0"]
    with subprocess.Popen(command, env=environment(home) | settings, stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.kill()


def milliseconds(client, starts, size=1000, route="impact", **options):
    """The median time of an answer from each start."""
    times = []
    for start in starts:
        began = time.perf_counter()
        response = client.get(f"/api/v1/{route}", params={"dataset": start, **options})
        times.append(time.perf_counter() - began)
        assert len(response.raise_for_status().json()["datasets"]) == size
    return statistics.median(times) * 1000


@contextmanager
def asking(home, datasets, **settings):
    """A client, and a source of starts that this server has not been asked about, while there are any."""
    roots = itertools.cycle([warehouse.root(domain) for domain in range(warehouse.domains(datasets))])
    # Were the file not in the system's cache, the times would be those of the disk.
    subprocess.run(["cat", home / "lineage.db"], stdout=subprocess.DEVNULL, check=True)
    with serving(home, **settings) as client:
        milliseconds(client, [next(roots)], column="amount")
        yield client, lambda: list(itertools.islice(roots, STARTS))


def over_http(datasets):
    def line(label, time_taken, **more):
        report(f"HTTP, 1,000 nodes, {label}", time_taken, "ms", target="50 ms", **more)
        return time_taken

    summits = [warehouse.summit(number) for number in range(warehouse.summits(datasets))]
    by_column, past = {"column": "amount"}, {"at": "2026-12-05"}
    with asking(warehouse.warehouse_home(datasets), datasets) as (client, new):
        young = line(f"of {datasets:,} datasets", milliseconds(client, new()))
        young_columns = line("by column", milliseconds(client, new(), **by_column))
        line("by a column that they join on", milliseconds(client, new(), column="id"))
        line("upstream", milliseconds(client, summits, route="upstream"))
        line("upstream by column", milliseconds(client, summits, route="upstream", **by_column))
        line("a chain", milliseconds(client, [warehouse.CHAIN] * 9))
        line("a chain by column", milliseconds(client, [warehouse.CHAIN] * 9, **by_column))
        readers = datasets // 10
        report(f"HTTP, a fan-out of {readers:,}", milliseconds(client, [warehouse.HUB] * 5, readers), "ms")
    with asking(warehouse.warehouse_home(datasets, days=10), datasets) as (client, new):
        line("ten times the history", milliseconds(client, new()), peer=("one day", young))
        line("the same by column", milliseconds(client, new(), **by_column), peer=("one day", young_columns))
        line("five days ago", milliseconds(client, new(), **past))
        line("five days ago by column", milliseconds(client, new(), **past, **by_column))


def with_large_catalog(datasets, folder):
    """500 patterns, a retired schema, and an alias that gives every dataset a second name."""
    tables = [warehouse.table(domain, 100 * number + 77) for domain in range(50) for number in range(10)]
    entries = [
        {"match": name[:-2] + "*" if at % 3 == 0 else name, "owner": "finance"} for at, name in enumerate(tables)
    ]
    catalog = {
        "datasets": [*entries, {"match": "prod.old.*", "retired": True}],
        "aliases": [{"namespace": warehouse.NAMESPACE, "same_as": ["postgres://replica:5432"]}],
    }
    (folder / "catalog.yml").write_text(json.dumps(catalog))
    home = warehouse.warehouse_home(datasets)
    with asking(home, datasets, RUNLINK_CATALOG=str(folder / "catalog.yml")) as (client, new):
        for label, options in (("", {}), (", by column", {"column": "amount"})):
            taken = milliseconds(client, new(), **options)
            report(f"HTTP, 1,000 nodes, a large catalog with an alias{label}", taken, "ms", target="50 ms")


def on_postgres(datasets):
    with running_postgres() as postgres:
        url = postgres.url(postgres.new_database())
        warehouse.fill(url, datasets)
        with psycopg.connect(url, autocommit=True) as connection:
            for chore in ("VACUUM ANALYZE", "CHECKPOINT"):  # Or the server does them during the timings.
                connection.execute(chore)
        with asking(warehouse.warehouse_home(datasets), datasets, RUNLINK_STORE=url) as (client, new):
            for label, options in (("", {}), (", by column", {"column": "amount"})):
                taken = milliseconds(client, new(), **options)
                report(f"HTTP, 1,000 nodes, on PostgreSQL{label}", taken, "ms", target="50 ms")


def whole_command(datasets):
    home = warehouse.warehouse_home(datasets)
    for label, options in (("tree", ()), ("JSON", ("--json",))):
        seconds = median_seconds(lambda options=options: run(home, RUNLINK, "impact", warehouse.root(1), *options))
        report(f"Command, {datasets:,} datasets, 1,000 nodes, {label}", seconds, "s", target="0.5 s")


def against_dbt(folder):
    """Each model reads two earlier ones. dbt keeps its parse cache between runs, as it would for a user."""
    (folder / "models").mkdir()
    (folder / "dbt_project.yml").write_text("{name: bench, profile: bench}")
    (folder / "profiles.yml").write_text(f"bench: {{target: a, outputs: {{a: {{type: duckdb, path: {folder}/b.db}}}}}}")
    (folder / "models" / "m0.sql").write_text("select 1 as id")
    for number in range(1, MODELS):
        parents = (f"select id from {{{{ ref('m{parent}') }}}}" for parent in {number // 2, number // 3})
        (folder / "models" / f"m{number}.sql").write_text(" union all ".join(parents))
    dbt, where = Path(RUNLINK).with_name("dbt"), ("--project-dir", folder, "--profiles-dir", folder)
    home = folder / "home"
    run(home, dbt, "parse", *where)
    run(home, RUNLINK, "dbt", "ingest", folder / "target", "--namespace", "duckdb:///bench.db")

    theirs = (dbt, "--quiet", "ls", "--select", "m1+", "--output", "name", *where)
    ours = (RUNLINK, "impact", "m1", "--json")
    listed = {node["name"].rpartition(".")[2] for node in json.loads(run(home, *ours))["datasets"]}
    assert listed | {"m1"} == set(run(home, *theirs).split())
    peer = median_seconds(lambda: run(home, *theirs), 3)
    seconds = median_seconds(lambda: run(home, *ours))
    report(f"Command, a dbt project of {MODELS:,} models", seconds, "s", peer=("dbt ls", peer), target="5x")


def main():
    datasets = int(sys.argv[1]) if sys.argv[1:] else 100_000
    over_http(datasets)
    with tempfile.TemporaryDirectory() as folder:
        with_large_catalog(datasets, Path(folder))
        whole_command(datasets)
        against_dbt(Path(folder))
    on_postgres(datasets)


if __name__ == "__main__":
    main()
