from runlink.catalog.file import load_catalog
from runlink.catalog.model import Catalog
from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.times import now
from runlink.dbt.artifacts import Column, DependsOn, GenericTest, Manifest, Metadata, Node
from runlink.dbt.measuring.tables import Tables, seed_hash, spelled_out
from runlink.dbt.project import Project


def model(name, *parents, **fields):
    needs = DependsOn([f"model.shop.{parent}" for parent in parents])
    return Node(f"model.shop.{name}", name, schema="main", relation_name=name, depends_on=needs, **fields)


def project_of(*nodes):
    return Project(Manifest(Metadata("", now()), {node.unique_id: node for node in nodes}), "postgres://db:5432")


def planned(project, lineage=None, catalog=None):
    tables = Tables(project, {f"model.shop.{name}": it for name, it in (lineage or {}).items()}, catalog or Catalog())
    return {table.relation: table for table in tables.to_measure(project.nodes, tables.private_columns({}))}


def test_tier_0_and_its_ancestors_are_urgent():
    nodes = [model("raw"), model("inline", "raw", config={"materialized": "ephemeral"}), model("other", "raw")]
    tables = planned(project_of(*nodes, model("kpi", "inline", meta={"tier": 0})))

    assert {name: table.urgent for name, table in tables.items()} == {"raw": True, "other": False, "kpi": True}


def test_declared_time_columns_come_best_first():
    config = {"event_time": '"Sold"', "partition_by": {"field": "day"}}
    (table,) = planned(project_of(model("a", config=config, loaded_at_field="_at::timestamp"))).values()

    assert table.declared_times == [("sold", "event_time"), ("_at", "loaded_at_field"), ("day", "partition")]


def test_personal_data_passes_through_values_structs_and_unknown_lineage_but_not_filters(tmp_path):
    (tmp_path / "catalog.yml").write_text("datasets: [{match: people, pii: [home]}]")
    people = model("people", columns={"Pay": Column("Pay", meta={"contains_pii": True})})
    project = project_of(people, model("traced", "people"), model("python", "people"))

    def use(column, kind="DIRECT"):
        return [ColumnInput(project.dataset(people), column, kind)]

    fields = {"a": use("PAY"), "b": use("home.zip"), "c": [], "d": use("pay", "INDIRECT"), "e": use("team")}
    lineage = {"traced": ColumnLineage(fields, unknown=["c"]), "python": ColumnLineage({}, unknown=["*"])}
    tables = planned(project, lineage, load_catalog(tmp_path / "catalog.yml"))

    assert [name for name in "abcde" if tables["traced"].is_private(name)] == ["a", "b", "c"]
    assert tables["python"].is_private("anything")


def test_texts_in_sql_and_accepted_values_are_spelled_out():
    accepted = Node("test.shop.t", "t", test_metadata=GenericTest("accepted_values", {"values": ["open", 3]}))
    found = spelled_out(project_of(model("a", raw_code="-- it's\nwhere status in ('paid', 'sent')"), accepted))

    assert {"paid", "sent", "open", "3"} <= found
    assert "status" not in found


def test_a_seed_too_large_for_dbts_checksum_is_hashed_from_its_file(tmp_path):
    seed, hashes = Node("seed.shop.big", "big", original_file_path="big.csv", checksum="big.csv"), set()
    for text in ("a\n1", "a\n2", "a\n1"):
        (tmp_path / "big.csv").write_text(text)
        hashes.add(seed_hash(seed, tmp_path))

    assert len(hashes) == 2
