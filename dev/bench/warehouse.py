"""A generated store for benchmarks, built once through ingest and cached.

Most of it is domains of 1,001 datasets. In each, a raw table (`root`) reaches 990 tables and 10 dashboards; every table
is rebuilt daily from up to three earlier ones, with a schema, column lineage, an owner, a tier and checks. Beside them
stand a chain of 1,000 steps (`CHAIN`), a table that a tenth of all the datasets read (`HUB`), and tables that are each
made from 1,000 others (`summit`).
"""

import hashlib
import random
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from sqlalchemy.schema import CreateIndex, CreateTable

from dev.bench.harness import CACHE
from runlink.core import facets
from runlink.core.checks import Check, check_facets
from runlink.core.columns import ColumnInput, ColumnLineage, lineage_facets
from runlink.core.context import RunContext, RunRef, derive_run_id
from runlink.core.events import Run, dataset_entry, job_event
from runlink.core.git import Source
from runlink.core.names import Dataset
from runlink.store import run_state, tables
from runlink.store.database import Store
from runlink.store.dataset_cache import renew_cache
from runlink.store.ingest import ingest
from runlink.store.reads.dataset_cache import CacheEntry

NAMESPACE = "postgres://warehouse:5432"
CHAIN = "prod.chain.step_0000"
HUB = "prod.shared.calendar"
COLUMNS = ("id", "customer_id", "created_at", "amount", "discount", "country", "status", "updated_at")
FIRST_DAY = datetime(2026, 12, 1, 2, tzinfo=UTC)
_CATALOG = """\
owners:
  finance: {email: finance@example.com, slack: "#finance"}
datasets:
  - {match: "prod.domain_000.*", owner: finance}
  - {match: "prod.domain_000.table_98*", tier: 0, sla: {ready_by: "0 6 * * *"}}
"""


def domains(datasets: int) -> int:
    return max(1, round((datasets * 0.9 - 1002) / 1001) - datasets // 20_000)


def summits(datasets: int) -> int:
    return max(1, datasets // 20_000)


def root(domain: int) -> str:
    return table(domain, 0)


def summit(number: int) -> str:
    return f"prod.funnel_{number:03}.table_000"


def table(domain: int, number: int) -> str:
    return f"prod.domain_{domain:03}.table_{number:03}"


def warehouse_home(datasets: int = 100_000, days: int = 1) -> Path:
    """A folder to use as RUNLINK_HOME. Do not write to it."""
    home = CACHE / f"warehouse-{datasets}-{days}-{_fingerprint()}"
    if not home.exists():
        for outdated in CACHE.glob(f"warehouse-{datasets}-{days}-*"):
            shutil.rmtree(outdated)
        print(f"Building a store of {datasets:,} datasets and {days} day(s) of runs, once.", flush=True)
        draft = home.with_name(f"{home.name}.draft")
        fill(f"sqlite:///{draft / 'lineage.db'}", datasets, days)
        (draft / "catalog.yml").write_text(_CATALOG)
        draft.rename(home)
    return home


def fill(url: str, datasets: int, days: int = 1) -> None:
    with Store(url) as store:
        assert not ingest(store, events(datasets, days)).rejected
        renew_cache(store)


def events(datasets: int, days: int) -> Iterator[bytes]:
    for number, (name, parents) in enumerate(_recipes(datasets)):
        team = name.split(".")[1]
        inputs = [dataset_entry(parent) for parent in parents]
        if ".dashboard_" in name:
            about = facets.standard("DatasetTypeDatasetFacet", datasetType="DASHBOARD") | _ownership(team)
            output = dataset_entry(Dataset("looker", name), about)
            yield msgspec.json.encode(job_event("bench", name, FIRST_DAY, {}, inputs, [output]))
            continue
        target = Dataset(NAMESPACE, name)
        about = _table_facets(name, team, parents, tier=0 if number % 200 == 199 else 2)
        for day in range(days):
            start = FIRST_DAY + timedelta(days=day, milliseconds=100 * number)
            count = facets.standard("OutputStatisticsOutputDatasetFacet", rowCount=1000 + day)
            run = Run(
                RunContext(RunRef("bench", f"model.{name}", derive_run_id(start, name))),
                job_facets=facets.source_code(Source(url="https://example.com/dbt.git", sha=f"{day + 1:040x}")),
                inputs=inputs,
                outputs=[dataset_entry(target, about, wrote=count)],
            )
            yield msgspec.json.encode(run.closed(start, "succeeded"))


def _recipes(datasets: int) -> Iterator[tuple[str, list[Dataset]]]:
    chance = random.Random(1)
    for domain in range(domains(datasets)):
        for number in range(1001):
            earlier = {chance.randrange(min(number, 991)) for _ in range(chance.randint(1, 3))} if number else ()
            name = table(domain, number) if number <= 990 else f"prod.domain_{domain:03}.dashboard_{number}"
            yield name, [Dataset(NAMESPACE, table(domain, parent)) for parent in sorted(earlier)]
    for funnel in range(summits(datasets)):  # A domain with its edges turned round.
        names = [summit(funnel)[:-3] + f"{number:03}" for number in range(1001)]
        read: list[list[Dataset]] = [[] for _ in names]
        for number in range(1, 1001):
            for reader in {chance.randrange(number) for _ in range(chance.randint(1, 3))}:
                read[reader].append(Dataset(NAMESPACE, names[number]))
        yield from reversed(list(zip(names, read, strict=True)))
    for step in range(1001):
        yield f"prod.chain.step_{step:04}", [Dataset(NAMESPACE, f"prod.chain.step_{step - 1:04}")] if step else []
    yield HUB, []
    for number in range(datasets // 10):
        yield f"prod.reports.report_{number:05}", [Dataset(NAMESPACE, HUB)]


def _table_facets(name: str, team: str, parents: list[Dataset], tier: int) -> facets.Json:
    fields = {column: [ColumnInput(parent, column, "DIRECT", "IDENTITY") for parent in parents] for column in COLUMNS}
    joins = [ColumnInput(parent, "id", "INDIRECT", "JOIN") for parent in parents if len(parents) > 1]
    checks = [Check(kind, "passed", f"{kind}_{name}_id", ("id",), tool="dbt") for kind in ("not_null", "unique")]
    return (
        facets.schema(dict.fromkeys((*COLUMNS, f"only_in_{name.replace('.', '_')}"), "text"))
        | (lineage_facets(ColumnLineage(fields, joins)) if parents else {})
        | check_facets(checks)
        | _ownership(team)
        | facets.standard("TagsDatasetFacet", tags=[{"key": "tier", "value": str(tier)}])
        | facets.standard("DocumentationDatasetFacet", description=f"One row for each thing in {name}.")
    )


def _ownership(team: str) -> facets.Json:
    return facets.standard("OwnershipDatasetFacet", owners=[{"name": f"team_{team}"}])


def _fingerprint() -> str:
    """Changes with the store's schema, and with this generator."""
    parts = [Path(__file__).read_text(), *run_state.RunState.__struct_fields__, *CacheEntry.__struct_fields__]
    for definition in tables.metadata.sorted_tables:
        parts += [str(CreateTable(definition)), *sorted(str(CreateIndex(index)) for index in definition.indexes)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:12]
