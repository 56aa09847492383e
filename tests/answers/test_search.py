import pytest

from runlink.answers.search import SHOWN, search
from runlink.core import facets
from runlink.core.errors import RunlinkError
from tests.support.history import Story, at, entry, reading


@pytest.fixture
def shop(store, home):
    story = Story()
    story.run("load", at(1), writes=[entry("shop.raw.Orders", schema={"Amount": "int", "coupon": "text"})])
    story.run("load", at(2), writes=[entry("shop.raw.Orders", schema={"Amount": "int"})])
    made = entry("shop.orders_by_day", schema={"net_amount": "int"}, owner="Finance", tags={"domain": "sales"})
    story.run("Build_Orders", at(3), writes=[made], parent=story.dag("secret", at(3)))
    story.run("ship", at(4), writes=["shop.parcels"], job_facets=facets.job_owners(["finance"]))
    home.mkdir(exist_ok=True)
    (home / "catalog.yml").write_text("datasets:\n  - {match: shop.parcels, owner: logistics}\n")
    return story.save(store)


def names(found):
    return [it.name for it in found]


def test_search_finds_datasets_columns_jobs_owners_and_tags_in_any_case(shop):
    with reading(shop) as history:
        assert names(search(history, " ORDERS ").datasets) == ["shop.raw.Orders", "shop.orders_by_day"]
        assert names(search(history, "day orders").datasets) == ["shop.orders_by_day"]
        assert names(search(history, "postgres://db:5432#shop.parcels").datasets) == ["shop.parcels"]
        assert names(search(history, "orders").jobs) == ["Build_Orders"]
        assert [hit.column for hit in search(history, "amount").columns] == ["Amount", "net_amount"]
        assert [hit.column for hit in search(history, "raw.orders.amount").columns] == ["Amount"]
        finance = search(history, "finance")
        assert (names(finance.owned), names(finance.jobs)) == (["shop.orders_by_day"], ["ship"])
        assert names(search(history, "logistics").owned) == ["shop.parcels"]
        assert names(search(history, "domain=sales").owned) == ["shop.orders_by_day"]


def test_search_leaves_out_dropped_columns_wildcards_and_hidden_jobs(shop):
    with reading(shop, lambda dag_id: False) as history:
        assert search(history, "coupon").columns == []
        assert search(history, "%").datasets == search(history, "p_r_e_s").datasets == []
        assert search(history, "orders").jobs == []


@pytest.mark.parametrize("typed", ["parcles", "parcls", "Parrcels", "marcels", '"shop"."PARCELS"', "`parcels`"])
def test_search_forgives_a_typo_and_quotes(shop, typed):
    with reading(shop) as history:
        assert names(search(history, typed).datasets) == ["shop.parcels"]


def test_search_corrects_columns_and_owners_and_says_so(shop):
    with reading(shop) as history:
        found = search(history, "net amuont")
        assert (found.corrected, [hit.column for hit in found.columns]) == ("net amount", ["net_amount"])
        assert names(search(history, "logistcs").owned) == ["shop.parcels"]
        assert (search(history, "zzzzzz").corrected, search(history, "orders").corrected) == (None, None)


def test_search_ranks_the_exact_name_and_then_important_tables_first(store):
    story = Story()
    vital = entry("shop.finance_orders_by_month", tags={"tier": 0})
    story.run("load", at(1), writes=["shop.orders_a", vital, "shop.analytics.orders"])
    with reading(story.save(store)) as history:
        found = names(search(history, "orders").datasets)
    assert found == ["shop.analytics.orders", "shop.finance_orders_by_month", "shop.orders_a"]


def test_search_reads_the_descriptions_of_tables_columns_and_the_catalog(store, home):
    story = Story()
    about = facets.standard("DocumentationDatasetFacet", description="Money that customers got back.")
    listed = facets.schema({"amt": "int"}, {"amt": "Gross, before VAT."})
    story.run("load", at(1), writes=[entry("shop.refunds", about=about | listed), "shop.parcels"])
    home.mkdir(exist_ok=True)
    (home / "catalog.yml").write_text("datasets: [{match: shop.parcels, definition: Boxes sent back}]")
    with reading(story.save(store)) as history:
        assert names(search(history, "BACK").described) == ["shop.parcels", "shop.refunds"]
        assert list(search(history, "money back").descriptions.values()) == ["Money that customers got back."]
        assert [hit.column for hit in search(history, "before vat").columns] == ["amt"]


def test_search_says_when_there_is_more_and_refuses_an_essay(sqlite_store):
    story = Story()
    story.run("load", at(1), writes=[f"t{number}" for number in range(SHOWN + 1)])
    with reading(story.save(sqlite_store)) as history:
        found = search(history, "t")
        assert (len(found.datasets), found.truncated) == (SHOWN, True)
        with pytest.raises(RunlinkError, match="at most 10 words"):
            search(history, "a " * 11)
