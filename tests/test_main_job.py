"""The demo's story on a real scheduler, API server and DAG processor."""

import json
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from dev.cluster import running_airflow
from dev.story import Shop, run_dag
from tests.support.cli import exported, runlink, runlink_json


@pytest.fixture(scope="module")
def incident(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    shop = Shop(folder)
    shop.bound_revenue()  # The same two runs then also show what a failed expectation does.
    env = shop.env | {"RUNLINK_ENVIRONMENT": "staging", "RUNLINK_MEASURE_SECONDS": "200"}
    with running_airflow(folder / "airflow", shop.dags, env) as airflow:
        run_dag(airflow)
        bad_sha = shop.break_revenue()
        root = run_dag(airflow)
        pages = {user: open_run_page(airflow, root, user) for user in ("viewer", None)}
    env = airflow.env
    runs = {run["job"]: run for run in runlink_json("runs", env=env) if run["root_run_id"] == root}
    events = exported(env=env)
    return SimpleNamespace(shop=shop, bad_sha=bad_sha, root=root, env=env, runs=runs, events=events, pages=pages)


def open_run_page(airflow, run_id, user):
    """As a browser does, which has only the login cookie."""
    headers = {"Accept": "text/html"} | ({"Cookie": f"_token={airflow.token(user)}"} if user else {})
    return httpx.get(f"{airflow.url}/runlink/run", params={"id": run_id}, headers=headers, timeout=120, trust_env=False)


def events_of(incident, job):
    return [event for event in incident.events if event.get("run", {}).get("runId") == incident.runs[job]["run_id"]]


def test_dag_task_and_model_share_one_root(incident):
    dag, task, model = (incident.runs[job] for job in ("shop", "shop.build", "model.shop.daily_revenue"))
    assert (dag["run_id"], dag["parent_run_id"]) == (incident.root, None)
    assert task["parent_run_id"] == dag["run_id"]
    assert model["parent_run_id"] == task["run_id"]
    assert {run["outcome"] for run in incident.runs.values()} == {"succeeded"}


def test_dag_and_dbt_project_each_keep_their_own_commit(incident):
    assert incident.runs["shop"]["git_sha"] == incident.runs["shop.build"]["git_sha"] == incident.shop.dag_sha
    shas = [run["git_sha"] for run in runlink_json("runs", "stg_orders", env=incident.env)]
    assert shas == [incident.bad_sha, incident.shop.good_sha]


@pytest.mark.parametrize("job", ["shop", "shop.validate"])
def test_airflow_events_say_who_when_and_where(incident, job):
    start, *_, end = events_of(incident, job)
    assert (start["eventType"], end["eventType"]) == ("START", "COMPLETE")
    for event in (start, end):
        assert event["run"]["facets"]["processing_engine"]["name"] == "Airflow"
        assert "nominalTime" in event["run"]["facets"]
        assert ("environment", "staging") in [(t["key"], t["value"]) for t in event["run"]["facets"]["tags"]["tags"]]
        assert event["job"]["facets"]["ownership"]["owners"] == [{"name": "data-platform"}]
        assert event["job"]["facets"]["sourceCodeLocation"]["version"] == incident.shop.dag_sha


def test_failing_expectation_is_on_its_tasks_run_and_on_dbts_table(incident):
    start, *later = events_of(incident, "shop.validate")
    (checked,) = [table for event in later for table in event["inputs"]]
    (built,) = events_of(incident, "model.shop.daily_revenue")[-1]["outputs"]
    assert start["eventType"] == "START"
    assert (checked["namespace"], checked["name"]) == (built["namespace"], built["name"])
    assertions = checked["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert [each["assertion"] for each in assertions if not each["success"]] == ["expect_column_sum_to_be_between"]
    assert checked["inputFacets"]["dataQualityMetrics"]["rowCount"] == 30


def test_artifacts_are_linked_from_the_build(incident):
    links = runlink_json("show", incident.runs["shop.build"]["run_id"], env=incident.env)["links"]
    results = json.loads(Path(links["run_results.json"].removeprefix("file://")).read_text())["results"]
    assert "model.shop.orders" in [result["unique_id"] for result in results]


def test_show_lists_dbt_tests_and_expectations_under_one_table(incident):
    shown = runlink("show", incident.root, env=incident.env).stdout
    section = shown.partition("Checks on shop.analytics.daily_revenue\n")[2].partition("\n\n")[0]
    assert "not_null(revenue)" in section
    assert "expect_column_sum_to_be_between(revenue)" in section


@pytest.mark.parametrize("dataset", ["revenue_dashboard", "daily_revenue"])
def test_why_names_the_commit_and_the_model(incident, dataset):
    first = runlink_json("why", dataset, env=incident.env)["suspects"][0]
    assert (first["kind"], first["run_id"]) == ("code", incident.runs["model.shop.stg_orders"]["run_id"])
    assert incident.bad_sha[:7] in first["detail"]


def test_the_fault_is_noticed_and_its_commit_named_before_any_bound_is_checked(incident):
    built = incident.runs["shop.validate"]["started_at"]
    answer = runlink_json("why", "revenue_dashboard", "--at", built, env=incident.env)
    assert (answer["status"]["status"], answer["status"]["cause"]["name"]) == ("unusual", "shop.analytics.stg_orders")
    (made,) = answer["suspects"][0]["code"]["commits"]
    assert (made["sha"], made["author"], made["subject"]) == (incident.bad_sha, "Runlink demo", "Simplify net_amount")


def test_pages_answer_a_logged_in_user_and_send_others_to_log_in(incident):
    shown, refused = incident.pages["viewer"], incident.pages[None]
    assert shown.status_code == 200
    assert "daily_revenue" in shown.text
    assert (refused.status_code, refused.text) == (303, "")
    assert refused.headers["location"].startswith("/api/v2/auth/login?")
