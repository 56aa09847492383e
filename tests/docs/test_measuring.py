import yaml

from runlink.catalog.model import Catalog
from runlink.core.times import now
from runlink.dbt.artifacts import Manifest, Metadata, Node
from runlink.dbt.measuring.tables import Tables
from runlink.dbt.project import Project
from tests.docs.manual import example


def test_meta_names_the_time_column_or_leaves_a_table_out():
    models = yaml.safe_load(example("measuring", "The time column").text)["models"]
    nodes = {(key := f"model.shop.{it['name']}"): Node(key, relation_name=it["name"], **it) for it in models}
    tables = Tables(Project(Manifest(Metadata("", now()), nodes), "duckdb://shop"), {}, Catalog())

    orders, payroll = tables.to_measure(nodes, tables.private_columns({}))

    assert (orders.declared_times, orders.omitted) == ([("shipped_at", "time_column")], None)
    assert payroll.omitted == "off"
