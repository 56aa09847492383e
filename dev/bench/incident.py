"""The generated warehouse on a bad day: a copy of its store, with a second day of runs ingested.

Each part of `_PARTS` is rebuilt at a new commit, under one DAG run, and its fault taints all that follows. Three wide
tables are added, with a column for each 50 datasets of the store, and deadlines at the ends of the chain and fan-out.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec

from dev.bench import warehouse
from dev.bench.harness import CACHE
from dev.bench.warehouse import CHAIN, FIRST_DAY, HUB, NAMESPACE, root
from runlink.core import facets
from runlink.core.checks import Check, check_facets
from runlink.core.columns import ColumnInput, ColumnLineage, lineage_facets
from runlink.core.context import RunContext, RunRef, derive_run_id
from runlink.core.events import Run, dataset_entry
from runlink.core.git import Source
from runlink.core.names import Dataset
from runlink.store.database import Store
from runlink.store.dataset_cache import renew_cache
from runlink.store.ingest import ingest

BAD_DAY = FIRST_DAY + timedelta(days=1)
CHAIN_END = "prod.chain.step_1000"
WIDE_TOP, WIDE_MIDDLE, WIDE_END = (f"prod.wide.features_{step}" for step in range(3))

_MORE_RULES = f"""\
  - {{match: "{CHAIN_END}", sla: {{ready_by: "0 6 * * *"}}}}
  - {{match: "prod.reports.report_*00", sla: {{ready_by: "0 6 * * *"}}}}
"""

Recipe = tuple[str, list[Dataset]]


class _Part(NamedTuple):
    """The tables whose names start alike."""

    starts: tuple[str, ...]
    fails_a_check: Callable[[str], bool]
    fails_to_run: Callable[[str], bool] = lambda name: False
    kind: str = "TABLE"


_PARTS = {
    "chain": _Part(("prod.chain.",), lambda name: name == CHAIN),
    "hub": _Part((HUB, "prod.reports."), lambda name: name == HUB),
    "with_slas": _Part(("prod.domain_000.table",), lambda name: name == root(0)),
    "all_checks_fail": _Part(("prod.domain_001.table",), lambda name: True),
    "views": _Part(("prod.domain_002.table",), lambda name: name == root(2), kind="VIEW"),
    "runs_fail": _Part(("prod.domain_003.table",), lambda name: False, lambda name: name.endswith("5")),
    "wide": _Part(("prod.wide.",), lambda name: name == WIDE_TOP),
}


def incident_home(datasets: int) -> Path:
    """A folder to use as RUNLINK_HOME. Do not write to it."""
    calm = warehouse.warehouse_home(datasets)
    fingerprint = hashlib.sha256(calm.name.encode() + Path(__file__).read_bytes()).hexdigest()[:12]
    home = CACHE / f"incident-{datasets}-{fingerprint}"
    if not home.exists():
        for outdated in CACHE.glob(f"incident-{datasets}-*"):
            shutil.rmtree(outdated)
        draft = shutil.copytree(calm, home.with_name(f"{home.name}.draft"))
        with Store(f"sqlite:///{draft / 'lineage.db'}") as store:
            assert not ingest(store, map(msgspec.json.encode, _events(datasets))).rejected
            renew_cache(store)
        with (draft / "catalog.yml").open("a") as catalog:
            catalog.write(_MORE_RULES)
        draft.rename(home)
    return home


def dag_run(part: str, day: int = 1) -> RunRef:
    return RunRef("bench", part, derive_run_id(FIRST_DAY + timedelta(days=day), part))


def _events(datasets: int) -> Iterator[facets.Json]:
    wide = [
        (WIDE_TOP, []),
        (WIDE_MIDDLE, [Dataset(NAMESPACE, WIDE_TOP)]),
        (WIDE_END, [Dataset(NAMESPACE, WIDE_MIDDLE)]),
    ]
    columns = [f"feature_{number}" for number in range(datasets // 50)]
    yield from _build("wide", _Part((), lambda name: False), wide, 0, columns)
    recipes = [*warehouse._recipes(datasets), *wide]
    for dag, part in _PARTS.items():
        chosen = (recipe for recipe in recipes if recipe[0].startswith(part.starts))
        yield from _build(dag, part, chosen, 1, columns if dag == "wide" else [])


def _build(dag: str, part: _Part, recipes: Iterable[Recipe], day: int, columns: list[str]) -> Iterator[facets.Json]:
    top, began = dag_run(dag, day), FIRST_DAY + timedelta(days=day)
    code = facets.source_code(Source(url="https://example.com/dbt.git", sha=f"{day + 1:040x}"))
    at = began
    for name, parents in recipes:
        at += timedelta(milliseconds=100)
        airflow = {"dagId": dag, "dagRunId": f"day_{day}", "taskId": name, "logicalDate": began.isoformat()}
        about = _about(name, parents, part, columns)
        count = facets.standard("OutputStatisticsOutputDatasetFacet", rowCount=1000 + day)
        failed = part.fails_to_run(name)
        yield Run(
            RunContext(RunRef("bench", f"model.{name}", derive_run_id(at, name)), top, top),
            run_facets=facets.custom("runlink_airflow", **airflow),
            job_facets=code,
            inputs=[dataset_entry(parent) for parent in parents],
            outputs=[dataset_entry(Dataset(NAMESPACE, name), None if failed else about, wrote=count)],
        ).closed(at, "failed" if failed else "succeeded")
    yield Run(RunContext(top)).started(began)
    yield Run(RunContext(top)).closed(at, "succeeded")


def _about(name: str, parents: list[Dataset], part: _Part, columns: list[str]) -> facets.Json:
    about = warehouse._table_facets(name, name.split(".")[1], parents, tier=0 if name.endswith("00") else 2)
    about |= facets.standard("DatasetTypeDatasetFacet", datasetType=part.kind)
    if part.fails_a_check(name):
        about |= check_facets([Check("not_null", "failed", f"not_null_{name}_id", ("id",), tool="dbt")])
    if columns:
        columns = ["id", *columns]
        fields = {
            column: [ColumnInput(parent, column, "DIRECT", "IDENTITY") for parent in parents] for column in columns
        }
        measured = {column: {"nullCount": 3, "distinctCount": 900} for column in columns}
        about |= facets.schema(dict.fromkeys(columns, "numeric")) | lineage_facets(ColumnLineage(fields, []))
        about |= facets.standard("DataQualityMetricsInputDatasetFacet", rowCount=1000, columnMetrics=measured)
    return about
