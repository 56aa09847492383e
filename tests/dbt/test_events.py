"""Nodes that leave a project, manifests that know less than earlier ones, and the view over a latest version."""

import itertools
import json

import msgspec
import pytest

from runlink.answers.explain import explain
from runlink.answers.impact import impact
from runlink.answers.retention import disposable_runs
from runlink.answers.search import search
from runlink.answers.why import why
from runlink.core.settings import load_settings
from runlink.dbt.ingest import artifact_events
from runlink.store.export import export
from runlink.store.ingest import ingest
from runlink.store.prune import delete_runs
from tests.support.cli import runlink
from tests.support.dbt import write_files
from tests.support.history import WAREHOUSE, Story, at, entry, reading
from tests.support.manifests import write_target
from tests.support.snapshot import empty
from tests.support.spec import assert_valid

MODELS = {"orders": "select id, amount from {raw_orders}", "revenue": "select sum(amount) as total from {orders}"}
UNCOMPILED = {name: {"sql": sql, "compiled_code": None} for name, sql in MODELS.items()}


@pytest.fixture
def manifest(tmp_path, home):
    numbers = itertools.count()

    def lines(hour, models, **more):
        folder = tmp_path / str(next(numbers)) / "target"
        write_target(folder, models, metadata={"generated_at": at(hour).isoformat()}, **more)
        return list(map(msgspec.json.encode, assert_valid(artifact_events(folder, WAREHOUSE, load_settings()))))

    return lines


def reached(store, *batches, column=None, when=None, start="raw_orders"):
    for lines in batches:
        ingest(store, lines)
    with reading(store) as history:
        found = impact(history, start, column, at=when).datasets
    return {node.name.rpartition(".")[2]: None if node.by_table else node.columns for node in found}


def test_deleted_model_and_exposure_retire_with_the_next_build(home, tmp_path, sqlite_store):
    exposure = "exposures: [{name: board, type: dashboard, owner: {name: me}, depends_on: [ref('orders')]}]"
    files = {
        "dbt_project.yml": "{name: shop, profile: shop}",
        "profiles.yml": "shop: {target: prod, outputs: {prod: {type: duckdb, path: shop.duckdb}}}",
        "models/orders.sql": "select 1 as id",
        "models/kept.sql": "select id from {{ ref('orders') }}",
        "models/old.sql": "select id from {{ ref('orders') }}",
        "models/old.yml": exposure,
    }
    project = write_files(tmp_path / "shop", files)
    runlink("dbt", "run", "--", "build", cwd=project)
    with reading(sqlite_store) as history:
        _, first_build = history.versions.extent()
    for file in project.glob("models/old.*"):
        file.unlink()
    runlink("dbt", "run", "--", "build", cwd=project)
    assert reached(sqlite_store, start="orders").keys() == {"kept"}
    assert reached(sqlite_store, start="orders", when=first_build).keys() == {"kept", "old", "board"}
    with reading(sqlite_store) as history:
        assert {name.name for name in history.recorded_graph().dropped()} == {"shop.main.old", "exposure.board"}
        assert (search(history, "old").datasets, len(search(history, "kept").datasets)) == ([], 1)
        assert "deleted from its dbt project" in explain(history, "old").notes[0] == why(history, "old").gaps[0]
        assert explain(history, "old", at=first_build).notes == []


def test_nodes_retire_in_any_order_and_come_back(store, manifest):
    whole, less = manifest(1, MODELS, exposures={"board": "orders"}), manifest(2, {"orders": MODELS["orders"]})
    assert reached(store, less, whole).keys() == {"orders"}
    assert reached(store, manifest(3, MODELS)).keys() == {"orders", "revenue"}


def test_another_target_and_a_disabled_model_retire_nothing(sqlite_store, manifest):
    orders, prod = {"orders": MODELS["orders"]}, manifest(1, MODELS, exposures={"board": "orders"})
    dev = manifest(2, orders, schema="dev", exposures={"board": "orders"}), manifest(3, orders, schema="dev")
    revenue = {"unique_id": "model.shop.revenue", "name": "revenue", "database": "db", "schema": "analytics"}
    disabled = manifest(4, orders, exposures={"board": "orders"}, disabled={"model.shop.revenue": [revenue]})
    assert reached(sqlite_store, prod, *dev, disabled).keys() == {"orders", "revenue", "board"}


def test_retirement_survives_pruning_and_a_move(sqlite_store, manifest):
    reached(sqlite_store, manifest(1, MODELS), *(manifest(hour, {"orders": MODELS["orders"]}) for hour in (2, 3)))
    with reading(sqlite_store) as history:
        doomed = disposable_runs(history, at(9))
    assert list(delete_runs(sqlite_store, doomed))[-1] > 0
    lines = list(export(sqlite_store))
    assert reached(empty(sqlite_store), lines).keys() == {"orders"}


@pytest.mark.parametrize("step", [1, -1])
def test_manifest_with_no_compiled_models_erases_no_lineage(store, manifest, step):
    hard_coded = MODELS | {"revenue": "select sum(amount) as total from {orders} join db.raw.rates using (id)"}
    batches = [manifest(1, hard_coded), manifest(2, UNCOMPILED)][::step]
    assert reached(store, *batches, column="amount") == {"orders": ["amount"], "revenue": ["total"]}
    assert reached(store, start="rates").keys() == {"revenue"}


def test_same_sql_without_a_catalog_erases_no_lineage(store, manifest):
    star = {"orders": "select * from {raw_orders}"}
    full, less = manifest(1, star, catalog={"raw_orders": "id amount"}), manifest(2, star)
    reached(store, full, less, manifest(3, {"orders": {"sql": star["orders"], "compiled_code": None}}))
    with reading(store) as history:
        graph = history.graph()
        [lineage] = graph.column_lineage([edge.lineage_key for edge in graph.all_edges() if edge.source]).values()
    assert (list(lineage.fields), list(lineage.unknown)) == (["id", "amount"], [])


def test_newer_declaration_stands_where_it_says_something_new(sqlite_store, manifest):
    rewritten = manifest(2, MODELS | {"revenue": "select count(id) as orders from {orders}"})
    assert "revenue" not in reached(sqlite_store, manifest(1, MODELS), rewritten, column="amount")
    moved = manifest(3, UNCOMPILED | {"revenue": {"sql": "select 1 from {raw_refunds}", "compiled_code": None}})
    assert reached(sqlite_store, moved).keys() == {"orders"}


@pytest.mark.parametrize(("job", "columns"), [("build", None), ("build", {}), ("another_tool", None)])
def test_declaration_of_any_sender_erases_no_lineage(sqlite_store, job, columns):
    story = Story()
    story.declare("build", at(1), ["raw_orders"], [entry("orders", columns={"total": ["raw_orders.amount"]})])
    story.declare(job, at(2), ["raw_orders"], [entry("orders", columns=columns)])
    assert reached(sqlite_store, story.lines(), column="amount") == {"orders": ["total"]}


def versions(latest, **setting):
    config = {"materialized": "table", "latest_version_pointer": {"enabled": None, "alias": None} | setting}
    common = {"sql": "select id from {raw_orders}", "latest_version": latest, "config": config}
    return {f"orders_v{n}": {**common, "version": n, "alias": f"orders_v{n}"} for n in (1, 2)}


def test_view_over_the_latest_version_follows_it(sqlite_store, tmp_path):
    def load(hour, latest):
        folder = write_target(tmp_path / "target", versions(latest), metadata={"generated_at": at(hour).isoformat()})
        content = json.loads((folder / "manifest.json").read_text())
        for node in content["nodes"].values():
            node["name"] = "orders"
        (folder / "manifest.json").write_text(json.dumps(content))
        return map(msgspec.json.encode, artifact_events(folder, WAREHOUSE, load_settings()))

    assert reached(sqlite_store, load(1, latest=1), start="orders_v1") == {}
    (tmp_path / "dbt_project.yml").write_text("flags: {latest_version_pointer_enabled_by_default: true}")
    assert reached(sqlite_store, load(2, latest=1), start="orders_v1", column="id") == {"orders": ["id"]}
    assert reached(sqlite_store, load(3, latest=2), start="orders_v1") == {}
    assert reached(sqlite_store, start="orders_v2").keys() == {"orders"}


def test_view_over_the_latest_version_takes_its_alias(sqlite_store, manifest):
    found = reached(sqlite_store, manifest(1, versions(2, enabled=True, alias="current")), start="orders_v2")
    assert found.keys() == {"current"}
