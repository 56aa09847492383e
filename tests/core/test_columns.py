import pytest

from runlink.core.columns import ColumnInput, ColumnLineage, lineage_facets, read_lineage
from runlink.core.names import dataset

ORDERS = dataset("postgres://db:5432", "shop.raw.orders")


def test_lineage_survives_the_trip_through_facets():
    amount = [ColumnInput(ORDERS, "net", "DIRECT", "AGGREGATION"), ColumnInput(ORDERS, "net", "INDIRECT", "WINDOW")]
    lineage = ColumnLineage({"amount": amount, "one": []}, [ColumnInput(ORDERS, "status", "INDIRECT", "FILTER")], ["*"])
    facets = lineage_facets(lineage)
    assert len(facets["columnLineage"]["fields"]["amount"]["inputFields"]) == 1
    assert read_lineage(facets["columnLineage"], facets["runlink_untraced"]) == lineage


def test_an_input_with_no_transformation_is_direct_and_named_by_the_naming_spec():
    facet = {"fields": {"a": {"inputFields": [{"namespace": "postgresql://db", "name": ORDERS.name, "field": "b"}]}}}
    assert read_lineage(facet) == ColumnLineage({"a": [ColumnInput(ORDERS, "b")]})


@pytest.mark.parametrize(
    "facet", [[], "text", {"fields": {"a": {}}}, {"fields": {"a": {"inputFields": [{"name": 1}]}}}]
)
def test_a_malformed_facet_is_no_lineage(facet):
    assert read_lineage(facet) is None
