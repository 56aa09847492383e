"""The examples of the catalog, incidents and alerts, on small recorded histories."""

import os

import pytest

from runlink.core import facets
from runlink.core.names import Dataset
from tests.docs.manual import example
from tests.quality.figures.test_judge import HALF
from tests.support.cli import runlink, runlink_json
from tests.support.history import MINUTE, Story, at, entry
from tests.support.incident import BAD, BROKEN_STG, Shop
from tests.support.measured import MeasuredShop
from tests.support.receiver import running_receiver


@pytest.fixture
def catalog(sqlite_store, home):
    return home / "catalog.yml"


@pytest.fixture
def incident(sqlite_store):
    shop = Shop()
    shop.night("failed", sha=BAD, sql={"stg": BROKEN_STG})
    shop.save(sqlite_store)


def test_why_names_the_commit(incident):
    example("incidents", "Find the cause").run()


def test_incidents_lists_the_failed_check(incident):
    example("incidents", "Handle an incident").run()


def test_why_shows_unusual_figures(sqlite_store):
    MeasuredShop().build(HALF).save(sqlite_store)
    example("unusual", "Unusual figures").run()


def test_backfill_lists_the_reruns(sqlite_store):
    story, date = Story(), at(days=3)
    load, build = (
        facets.custom("runlink_airflow", dagId="shop", dagRunId="r", taskId=task, logicalDate=date.isoformat())
        for task in ("load", "build")
    )
    story.run("load", at(1, days=3), [], ["raw"], run_facets=load, took=10 * MINUTE)
    parent = story.run("build", at(2, days=3), run_facets=build)
    node = facets.custom("runlink_dbt", project="shop", selector="shop.mart")
    story.run("model.mart", at(3, days=3), ["raw"], ["mart"], parent=parent, run_facets=node)
    story.save(sqlite_store)
    example("incidents", "Rebuild").run()


def test_a_night_with_no_run_misses_its_deadline(sqlite_store, catalog):
    catalog.write_text(example("alerts", "Deadlines", "yaml").text)
    Shop().save(sqlite_store)
    example("alerts", "Deadlines", "console").run(code=1)


def test_an_alert_goes_where_the_catalog_says(incident, catalog, monkeypatch):
    destinations = example("alerts", "Destinations")
    catalog.write_text(destinations.using({"- conn:": "# conn:"}).text)
    with running_receiver() as receiver:
        monkeypatch.setenv("FINANCE_URL", receiver.url("finance"))
        example("alerts", "Alerts").run()
        assert receiver.take() == []
        catalog.write_text(destinations.text)
        sent, refused = runlink_json("alert", code=1)
        assert [(channel, message["title"]) for channel, message in receiver.take()] == [("finance", "revenue is bad")]
    assert (sent["to"], refused["to"]) == ("env:FINANCE_URL", "conn:finance_pager")
    assert "Only the scheduler and LineageAlertOperator" in refused["error"]


def test_the_catalog_adds_owners_assets_edges_and_aliases(sqlite_store, catalog):
    catalog.write_text(example("catalog", "The catalog file", "yaml").text)
    story = Story()
    story.run("model", at(1), ["analytics.raw.events"], ["analytics.finance.daily_revenue"])
    story.save(sqlite_store)
    answer = runlink_json("impact", "s3://lake#events")
    assert [(node["name"], node["tier"], node["owners"], node["evidence"]) for node in answer["datasets"]] == [
        ("analytics.finance.daily_revenue", 0, ["finance"], "observed"),
        ("Budget sheet", None, ["finance"], "curated"),
        ("crm.targets", None, [], "curated"),
    ]
    assert answer["contacts"] == [{"name": "finance", "email": "finance@example.com", "slack": "#finance-data"}]


def test_a_fault_in_the_catalog_is_named(catalog):
    catalog.write_text("datasets:\n  - match: orders\n    ownr: finance\n")
    error = runlink("coverage", code=2, env=os.environ | {"RUNLINK_CATALOG": catalog.name}, cwd=catalog.parent).stderr
    example("catalog", "The catalog file", "text").assert_shows(error)


def test_a_tracking_plan_leads_from_a_tag_to_its_column(sqlite_store, catalog):
    catalog.write_text(example("catalog", "`tracking_plans`", "yaml").text)
    catalog.with_name("plan.csv").write_text(example("catalog", "`tracking_plans`", "csv").text)
    story = Story()
    story.run("load", at(1), [], [entry("raw.events", schema={"amount": "int", "user_email": "text"})])
    story.save(sqlite_store)
    for parameter, column in [("value", "amount"), ("email", "user_email")]:
        nodes = runlink_json("impact", "GA4 purchase", "--column", parameter, "--pii")["datasets"]
        (table,) = (node for node in nodes if node["name"] == "raw.events")
        assert (table["columns"], table["pii"]["columns"]) == ([column], ["user_email"])


def test_the_catalog_says_what_is_a_part(sqlite_store, catalog):
    catalog.write_text(example("catalog", "`parts`", "yaml").text)
    story = Story()
    story.run("stage", at(1), ["shop.raw.clicks_2027"], ["shop.work.sorted"])
    story.run("train", at(2), ["shop.work.sorted"], [Dataset("s3://lake", "models/version=1")])
    story.save(sqlite_store)
    runlink("reindex")
    assert [node["name"] for node in runlink_json("impact", "raw.clicks")["datasets"]] == ["models/version=1"]
