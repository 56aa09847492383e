"""Marquez's own client, and its documented routes, against a real server."""

from itertools import pairwise

import pytest
from marquez_client import MarquezClient
from marquez_client.errors import APIError

from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.names import Dataset
from tests.support.history import WAREHOUSE, Story, at, entry, new_store_url
from tests.support.server import app_client, serving

ODD_NAMES = ["line\nbreak", "a?b=c", "me@host", "one+two", "100%25", "x/datasets/y/versions", "é #1"]


def shop():
    story = Story()
    raw = entry("raw", schema={"id": "int", "amount": "int"})
    orders = entry("orders", schema={"id": "int", "total": "int"}, columns={"total": ["raw.amount"]}, tags={"tier": 0})
    for day in range(2):
        dag = story.dag("shop", at(days=day))
        story.run("shop.load", at(1, days=day), writes=[raw], parent=dag)
        story.run("shop.build", at(2, days=day), ["raw"], [orders], parent=dag, job_facets=facets.sql("select 1"))
    story.run("report", at(3, days=1), ["orders"], [entry("revenue", columns={"sum": ["orders.total"]}, rows=5)])
    story.run("scan", at(4, days=1), [entry("revenue", checks=[Check("unique", "failed")])], outcome="failed")
    for name in ODD_NAMES:
        story.run(name, at(1), writes=[Dataset(name, name)])
    return story


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def server(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("marquez")
    with serving(home=home, store=new_store_url(request.param, request, home)) as running:
        assert running.client.post("/api/v1/lineage/batch", json=shop().events).json()["status"] == "success"
        yield running


@pytest.fixture
def marquez(server):
    return MarquezClient(server.url, timeout_ms=120_000)


def get(server, route, **params):
    return server.client.get(f"/api/v1/{route}", params=params).raise_for_status().json()


def arrows(graph):
    edges = [edge for node in graph["graph"] for edge in node["outEdges"]]
    return {tuple(edge[end].rpartition(":")[2] for end in ("origin", "destination")) for edge in edges}


def test_namespaces_are_listed_with_their_times(marquez):
    assert {found["name"] for found in marquez.list_namespaces()["namespaces"]} == {"default", WAREHOUSE, *ODD_NAMES}
    assert len(marquez.list_namespaces(limit=2, offset=8)["namespaces"]) == 1
    assert marquez.get_namespace("postgresql://db")["createdAt"] == "2026-03-02T01:00:00Z"


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_name_is_readable(marquez, name):
    assert marquez.get_namespace(name)["name"] == name
    assert [found["name"] for found in marquez.list_datasets(name)["datasets"]] == [name]
    assert marquez.get_dataset(name, name)["id"] == {"namespace": name, "name": name}
    assert marquez.get_job("default", name)["outputs"] == [{"namespace": name, "name": name}]


def test_dataset_has_fields_tags_and_facets_of_every_kind(marquez):
    listed = marquez.list_datasets(WAREHOUSE, limit=2)
    assert ([found["name"] for found in listed["datasets"]], listed["totalCount"]) == (["orders", "raw"], 3)
    orders = marquez.get_dataset(WAREHOUSE, "orders")
    assert [(field["name"], field["type"]) for field in orders["fields"]] == [("id", "int"), ("total", "int")]
    assert (orders["tags"], orders["lastModifiedAt"], orders["deleted"]) == (["tier:0"], "2026-03-03T02:01:00Z", False)
    revenue = marquez.get_dataset(WAREHOUSE, "revenue")["facets"]
    assert revenue["outputStatistics"]["rowCount"] == 5
    assert revenue["dataQualityAssertions"]["assertions"][0]["success"] is False


def test_versions_name_their_run_and_the_versions_that_it_read(marquez):
    newer, older = marquez.list_dataset_versions(WAREHOUSE, "orders")["versions"]
    assert marquez.get_dataset(WAREHOUSE, "orders")["currentVersion"] == newer["version"]
    assert marquez.get_dataset_version(WAREHOUSE, "orders", older["version"]) == older
    [read] = older["createdByRun"]["inputDatasetVersions"]
    raw = marquez.get_dataset_version(WAREHOUSE, "raw", read["datasetVersionId"]["version"])
    assert raw["createdAt"] == "2026-03-02T01:01:00Z"


def test_jobs_and_their_runs(marquez, server):
    assert marquez.list_jobs("default")["totalCount"] == get(server, "jobs")["totalCount"] == 5 + len(ODD_NAMES)
    job = marquez.get_job("default", "shop.build")
    assert (job["simpleName"], job["parentJobName"], job["facets"]["sql"]["query"]) == ("build", "shop", "select 1")
    assert job["inputs"] == [{"namespace": WAREHOUSE, "name": "raw"}]
    newer, older = marquez.list_job_runs("default", "shop.build")["runs"]
    assert (newer, older["state"], older["durationMs"]) == (job["latestRun"], "COMPLETED", 60_000)
    assert marquez.list_job_runs("default", "shop.build", limit=1, offset=1) == {"runs": [older], "totalCount": 2}
    assert marquez.get_job_run(older["id"]) == older
    assert list(get(server, f"jobs/runs/{older['id']}/facets", type="job")["facets"]) == ["sql"]
    assert marquez.get_job("default", "scan")["latestRun"]["state"] == "FAILED"


def test_unknown_names_are_errors(marquez):
    for ask in (marquez.get_dataset, marquez.get_job, marquez.list_job_runs):
        with pytest.raises(APIError):
            ask("default", "absent")
    with pytest.raises(APIError):
        marquez.list_datasets("absent")


def test_lineage_goes_both_ways_and_says_when_the_depth_cut_it(server):
    whole = get(server, "lineage", nodeId=f"dataset:{WAREHOUSE}:orders")
    chain = ["shop.load", "raw", "shop.build", "orders", "report", "revenue"]
    assert (arrows(whole), whole["truncated"]) == (set(pairwise(chain)), False)
    assert {node["type"] for node in whole["graph"]} == {"DATASET", "JOB"}
    near = get(server, "lineage", nodeId="job:default:shop.load", depth=1)
    assert (arrows(near), near["truncated"]) == (set(pairwise(chain[:4])), True)


def test_column_lineage_of_a_field_a_dataset_a_version_and_a_job(marquez):
    upstream = marquez.get_column_lineage_by_dataset_field(WAREHOUSE, "orders", "total")
    assert arrows(upstream) == {("amount", "total")}
    total = upstream["graph"][0]["data"]
    assert (total["field"], total["fieldType"], total["inputFields"][0]["dataset"]) == ("total", "int", "raw")
    both = {("amount", "total"), ("total", "sum")}
    assert arrows(marquez.get_column_lineage_by_dataset(WAREHOUSE, "raw", with_downstream=True)) == both
    assert arrows(marquez.get_column_lineage_by_job("default", "report")) == both
    first = marquez.list_dataset_versions(WAREHOUSE, "orders")["versions"][-1]["version"]
    then = marquez.get_column_lineage_by_dataset(WAREHOUSE, "orders", with_downstream=True, version=first)
    assert arrows(then) == {("amount", "total")}


def test_search_finds_datasets_and_jobs_in_any_letter_case(server):
    found = get(server, "search", q="RE")
    assert [result["name"] for result in found["results"]] == ["line\nbreak", "line\nbreak", "report", "revenue"]
    [newest] = get(server, "search", q="r_", filter="DATASET", sort="UPDATE_AT", limit=1)["results"]
    assert newest["nodeId"] == f"dataset:{WAREHOUSE}:revenue"


def test_raw_events_are_listed_newest_first(server):
    found = get(server, "events/lineage", after="2026-03-03T04:00:00Z")
    assert ([event["eventType"] for event in found["events"]], found["totalCount"]) == (["FAIL", "START"], 2)


def test_filters_of_jobs_and_of_search_are_honoured(sqlite_store):
    story = Story()
    story.run("mended", at(1), outcome="failed")
    story.run("mended", at(2), writes=["old_table"])
    story.run("broken", at(days=3), writes=["new_table"], outcome="failed")
    story.run("busy", at(days=3), outcome=None)
    story.save(sqlite_store)
    with app_client() as client:

        def found(route, key):
            answer = client.get(f"/api/v1/{route}").raise_for_status().json()
            return [each["name"] for each in answer[key]], answer["totalCount"]

        assert found("jobs?lastRunStates=FAILED", "jobs") == (["broken"], 1)
        both = "lastRunStates=RUNNING&lastRunStates=COMPLETED"
        assert found(f"namespaces/default/jobs?{both}&offset=1", "jobs") == (["mended"], 2)
        assert found("search?q=table&before=2026-03-04", "results") == (["old_table"], 1)
        assert found("search?q=table&after=2026-03-04", "results") == (["new_table"], 1)
        for route in ("jobs?lastRunStates=LATE", "search?q=a&after=soon"):
            assert client.get(f"/api/v1/{route}").status_code == 400
