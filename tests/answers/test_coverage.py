import msgspec

from runlink.answers.coverage import coverage
from runlink.core import facets
from runlink.core.figures import Figures, figures_facet
from runlink.core.names import Dataset
from runlink.lineage.lookalikes import lookalikes
from tests.support.history import WAREHOUSE, Story, at, entry, reading, sqlite_store, store  # noqa: F401

# ruff: noqa: F811


def findings(story, store, home, catalog=""):
    """The answer as plain data, with the usual namespace left out."""
    home.mkdir(exist_ok=True)
    (home / "catalog.yml").write_text(catalog)
    with reading(story.save(store)) as history:
        return msgspec.json.decode(msgspec.json.encode(coverage(history)).replace(f"{WAREHOUSE}#".encode(), b""))


def test_tier_0_fails_until_it_has_all_four(store, home):
    story = Story()
    story.declare("model", at(0), ["raw"], [entry("kpi", tags={"tier": 0})])
    answer = findings(story, store, home)
    assert answer["unproven"] == [{"dataset": "kpi", "missing": ["owner", "sla", "check", "observed lineage"]}]
    assert answer["failed"]

    story.run("model", at(1), ["raw"], ["kpi"])
    story.check("kpi", at(2), "passed")
    catalog = """
        datasets: [{match: kpi, owner: finance, sla: {max_age: 26h}}]
        assets: [{name: Board, kind: dashboard, tier: 0, owner: cfo, reads: kpi}]
    """
    answer = findings(story, store, home, catalog)
    assert (answer["failed"], answer["tier_0"], answer["unproven"]) == (False, 2, [])


def test_a_table_is_listed_while_its_last_build_left_it_unmeasured(store, home):
    story = Story()
    for hour, name, why in [(0, "slow", None), (1, "slow", "time"), (0, "mended", "unreadable"), (1, "mended", None)]:
        story.run(name, at(hour), writes=[entry(name, about=figures_facet(Figures("view", not_measured=why)))])

    listed = findings(story, store, home)["not_measured"]

    assert listed == [{"dataset": "slow", "reason": "the time for measuring ran out"}]


def test_gaps_in_the_graph_are_listed(store, home):
    story = Story()
    story.run("old", at(days=-60), ["a"], [entry("forgotten", columns={"x": ["a.x"]})])
    story.declare("model", at(0), ["a", "promised"], ["m"])
    story.run("model", at(1), ["a", "surprise"], ["m"])
    story.declare("exposure", at(0), ["m"], [entry("board", kind="DASHBOARD")])
    story.run("load", at(1), writes=["alone", "gone"])
    drop = facets.standard("LifecycleStateChangeDatasetFacet", lifecycleStateChange="DROP")
    story.run("tidy", at(2), writes=[entry("gone", about=drop)])
    answer = findings(story, store, home)
    assert answer["stale_edges"] == [{"source": "a", "target": "forgotten", "job": "old"}]
    assert answer["orphans"] == ["alone", "promised"]
    assert [(it["dataset"], it["columns"]) for it in answer["unknown_columns"]] == [("board", ["*"]), ("m", ["*"])]
    assert [(it["source"], it["target"]) for it in answer["never_observed"]] == [("promised", "m")]
    assert [(it["source"], it["target"]) for it in answer["never_declared"]] == [("surprise", "m")]
    assert not answer["failed"]


def test_the_suggested_alias_joins_the_names(sqlite_store, home):
    story = Story()
    story.run("dbt", at(1), ["raw"], ["shop.public.orders"])
    story.run("spark", at(2), [Dataset("postgres://replica:5432", "public.Orders")], ["lake"])
    [suggestion] = findings(story, sqlite_store, home)["lookalikes"]
    pasted = suggestion["alias"].replace('"shop', f'"{WAREHOUSE}#shop')
    answer = findings(story, sqlite_store, home, f"aliases:\n  {pasted}")
    assert (answer["lookalikes"], answer["datasets"]) == ([], 3)


def test_tables_of_other_schemas_and_databases_do_not_look_alike():
    names = ["shop.raw.orders", "shop.mart.orders", "dev.mart.orders", "mart.orders"]
    assert lookalikes(Dataset(WAREHOUSE, name) for name in names) == []


def test_catalog_entries_that_miss_are_named(sqlite_store, home):
    story = Story()
    story.run("job", at(1), ["raw.orders"], ["mart.orders"])
    catalog = """\
datasets:
  - {match: "finanse.*", tier: 0}
  - {match: raw.orders, retired: true}
assets:
  - {name: Sheet, reads: orders}
"""
    fed = "{edges: [{from: mart.orders, to: crm}],\n datasets: [{match: crm, owner: sales}]}"
    assert [it["where"][-6:] for it in findings(story, sqlite_store, home, fed)["catalog"]] == ["line 1"]
    problems = findings(story, sqlite_store, home, catalog)["catalog"]
    assert [(it["where"].rpartition(" ")[2], it["problem"]) for it in problems] == [
        ("2", "'finanse.*' matches no dataset."),
        ("3", "'raw.orders' is retired, but 'job' still reads it."),
        ("5", "'orders' matches 2 datasets; each gets the edge."),
    ]


def test_columns_that_the_catalog_misspells_are_named(sqlite_store, home):
    story = Story()
    story.run("load", at(1), ["app"], [entry("people", schema={"Email": "text", "net": "int"})])
    catalog = """\
datasets:
  - {match: people, pii: [emial, email]}
  - {match: "peo*", pii: [phone]}
  - {match: app, pii: [unknowable]}
assets:
  - {name: Sheet, reads: [{dataset: people, columns: [nett]}]}
"""
    assert [it["problem"] for it in findings(story, sqlite_store, home, catalog)["catalog"]] == [
        "people has no column 'emial'. Did you mean 'email'?",
        "people has no column 'nett'. Did you mean 'net'?",
    ]
