"""Times `runlink why` and the other incident questions on a generated warehouse. No peer answers them.

python -m dev.bench.why                     # 100,000 events
python -m dev.bench.why --events 1000000    # the size of the target; building the store takes minutes
"""

import argparse
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dev.bench.harness import RUNLINK, corpus, median_seconds, report
from runlink.answers.health import health
from runlink.core.names import Dataset
from runlink.core.settings import load_settings
from runlink.lineage.history import read_history
from runlink.lineage.traversal import walk
from runlink.quality.status import statuses
from runlink.store.database import Store
from runlink.store.dataset_cache import renew_cache
from runlink.store.ingest import ingest

FIRST_DAY = datetime(2026, 12, 1, tzinfo=UTC)
WAREHOUSE = "postgres://warehouse.example.com:5432"
CATALOG = "datasets: [{match: 'prod.analytics.t*00', tier: 0, sla: {ready_by: '0 23 * * *'}}]"


def build(jobs: int, days: int) -> None:
    command = [sys.executable, corpus().parent / "tools" / "make_events.py", "--jobs", str(jobs), "--days", str(days)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as maker, Store(load_settings().store) as store:
        ingest(store, maker.stdout)
        renew_cache(store)
    load_settings().catalog.write_text(CATALOG)


def hardest(jobs: int) -> tuple[str, int]:
    """Of the last 300 tables, the one with most upstream, a tainted one if there is any."""
    settings, last = load_settings(), jobs + max(3, jobs // 10)
    names = [Dataset(WAREHOUSE, f"prod.analytics.t{index:06d}") for index in range(max(0, last - 300), last)]
    with Store(settings.store) as store, read_history(store, settings) as history:
        tainted = [name for name, it in statuses(history, names).items() if it.status == "tainted"]
        graph = history.graph()
        size, name = max((len(walk(graph, {name: None}, "upstream").reached), name) for name in tainted or names)
    return name.name, size


def time_command(*arguments: str) -> float:
    def run() -> None:
        done = subprocess.run([RUNLINK, *arguments], capture_output=True, check=False)
        assert done.returncode in (0, 1) and done.stdout and not done.stderr, done.stderr.decode()

    return median_seconds(run, 3)


def time_health(at: datetime) -> float:
    settings = load_settings()

    def run() -> None:
        with read_history(store, settings) as history:
            health(history, at=at)

    with Store(settings.store) as store:
        return median_seconds(run, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--home", type=Path, help="keep the store here, and reuse it if it is there")
    options = parser.parse_args()
    days = max(3, options.events // (2 * options.jobs))
    with tempfile.TemporaryDirectory() as folder:
        home = options.home or Path(folder)
        os.environ |= {"RUNLINK_HOME": str(home), "RUNLINK_STORE": f"sqlite:///{home.absolute() / 'lineage.db'}"}
        if not (home / "lineage.db").exists():
            build(options.jobs, days)
        name, size = hardest(options.jobs)
        end = FIRST_DAY + timedelta(days=days)
        earlier = (end - timedelta(days=min(14, days - 2))).isoformat()
        print(f"{2 * options.jobs * days:,} synthetic events; {name} has {size - 1} datasets upstream")
        report("runlink why", time_command("why", name), "s", target="1 s on 1,000,000 events")
        report("runlink why --column", time_command("why", name, "--column", "c03"), "s")
        report("runlink why --good-at, two weeks back", time_command("why", name, "--good-at", earlier), "s")
        report("runlink backfill, two weeks", time_command("backfill", name, "--since", earlier), "s")
        report("runlink sla", time_command("sla", "--at", end.isoformat()), "s")
        report("everything that is wrong now, in process", time_health(end), "s")


if __name__ == "__main__":
    main()
