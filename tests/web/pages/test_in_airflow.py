"""The pages in Chromium, inside a real Airflow under a URL prefix, on the demo's incident."""

import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import httpx
import pytest
from playwright.sync_api import expect

from dev.cluster import Cluster, run_path, wait_until
from dev.story import Shop, run_dag
from runlink.store.database import Store
from tests.web.pages import past_limits

# Airflow's simple manager has no rights for single DAGs.
ONE_DAG = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class Manager(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        return user.username == "admin" or bool(details and details.id == "other")
"""
PAGES = [
    "",
    "datasets",
    "search?q=shop",
    "dataset?dataset=stg_orders",
    "dataset?dataset=daily_revenue",
    "graph?dataset=daily_revenue",
    "why?dataset=revenue_dashboard",
    "impact?dataset=raw.orders",
    "explain?dataset=stg_orders",
    "checks?dataset=daily_revenue",
    "ended",
    "runs",
    "sla",
    "coverage",
]


class PrefixedCluster(Cluster):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.url += "/team"
        self._client.base_url = self.url
        self.env["AIRFLOW__API__BASE_URL"] = self.url
        self.env["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"] = f"{self.url}/execution/"


@pytest.fixture(scope="module")
def incident(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    shop = Shop(folder)
    shop.bound_revenue()
    (shop.dags / "other.py").write_text("from airflow.sdk import DAG\ndag = DAG('other')\n")
    (folder / "one_dag.py").write_text(ONE_DAG)
    settings = shop.env | {"PYTHONPATH": str(folder), "AIRFLOW__CORE__AUTH_MANAGER": "one_dag.Manager"}
    with closing(PrefixedCluster(folder / "airflow", shop.dags, settings)) as airflow:
        airflow.migrate()
        airflow.start("api-server", "-H", "127.0.0.1", "-p", str(airflow.port))
        airflow.start("dag-processor")
        airflow.start_scheduler()
        airflow.until(airflow.is_up, "the API server")
        run_dag(airflow)
        bad_sha = shop.break_revenue()
        root = run_dag(airflow)
        airflow.wait_for_dag("other")
        for component in ("scheduler", "dag-processor"):
            airflow.stop(component)
        dag_run = airflow.api("GET", "dags/shop/dagRuns?order_by=-id")["dag_runs"][0]["dag_run_id"]
        yield SimpleNamespace(airflow=airflow, shop=shop, bad_sha=bad_sha, root=root, dag_run=dag_run)


@pytest.fixture
def admin(page, incident):
    page.context.add_cookies([{"name": "_token", "value": incident.airflow.token(), "url": f"{incident.airflow.url}/"}])
    return page


def incident_id(incident):
    (found,) = incident.airflow.request("GET", "/runlink/api/v1/incidents").json()
    return found["id"]


def test_home_leads_to_the_guilty_commit_in_two_clicks(admin, incident):
    admin.goto(f"{incident.airflow.url}/runlink/")
    expect(admin.locator(".problem")).to_contain_text("shop.analytics.stg_orders has unusual figures")
    expect(admin.locator(".problem .reached")).to_contain_text(re.compile(r"bad\s+shop.analytics.daily_revenue"))
    admin.get_by_role("link", name="Find the cause").click()
    commit = admin.get_by_role("link", name=f"Commit {incident.bad_sha[:7]}")
    expect(commit).to_have_attribute("href", f"https://github.com/example/shop/commit/{incident.bad_sha}")
    expect(admin.locator(".removed")).to_contain_text("gross_amount - discount_amount")
    expect(admin.locator(".plot text.sha").first).to_have_text(incident.bad_sha[:7])
    assert admin.complaints == []


def test_every_page_works_under_the_prefix(admin, incident):
    for path in [*(path for path in PAGES if not path.startswith("graph")), f"run?id={incident.root}"]:
        assert admin.goto(f"{incident.airflow.url}/runlink/{path}", wait_until="networkidle").status == 200, path
    assert admin.complaints == []


def test_navigation_and_dag_run_tab_show_the_pages_inside_airflow(admin, incident):
    admin.goto(f"{incident.airflow.url}/dags/shop/runs/{quote(incident.dag_run)}")
    frame = admin.frame_locator("iframe")
    admin.locator('a[href$="/plugin/runlink-run"]').click()
    expect(frame.locator("#tree")).to_contain_text(re.compile(r"model.shop.stg_orders\s+unusual data"))
    with admin.context.expect_page() as opened:
        frame.get_by_role("link", name="Airflow log").click()
    opened.value.wait_for_url(f"{incident.airflow.url}/dags/shop/runs/*", wait_until="commit")
    opened.value.close()
    admin.locator('a[href$="/plugin/runlink"]').click()
    expect(frame.get_by_role("heading", name="1 incident now")).to_be_visible()


def test_task_links_to_its_run_with_no_xcom(admin, incident):
    links = incident.airflow.api("GET", f"{run_path('shop', incident.dag_run)}/taskInstances/build/links")
    admin.goto(str(httpx.URL(incident.airflow.url).join(links["extra_links"]["Lineage"])))
    expect(admin.get_by_role("heading", level=1)).to_have_text("shop.build")
    expect(admin.locator("#artifacts")).to_contain_text("manifest.json")
    with closing(sqlite3.connect(incident.airflow.folder / "airflow.db")) as database:
        assert not [key for (key,) in database.execute("select key from xcom") if key.startswith("_link")]


def test_dag_run_is_found_when_its_id_was_not_encoded(incident):
    response = incident.airflow.request("GET", f"/runlink/dag-run?dag_id=shop&run_id={incident.dag_run}")
    assert response.headers["location"] == f"run?id={incident.root}"


def test_anonymous_request_gets_no_data(incident):
    for path in [*PAGES, f"run?id={incident.root}", "dag-run?dag_id=shop&run_id=x"]:
        response = incident.airflow.request("GET", f"/runlink/{path}", user=None)
        assert response.status_code == 401, path
        assert "shop" not in response.text


def test_pasted_link_survives_logging_in(page, incident):
    page.goto(f"{incident.airflow.url}/runlink/why?dataset=daily_revenue")
    page.locator("input[name=username]").fill("admin")
    page.locator("input[name=password]").fill("admin")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("shop.analytics.daily_revenue")
    expect(page).to_have_url(re.compile(r"/team/runlink/why\?dataset=daily_revenue$"))


def test_user_sees_no_runs_sql_or_values_of_a_dag_they_may_not_read(incident):
    def everything(user):
        responses = [incident.airflow.request("GET", f"/runlink/{path}", user=user) for path in PAGES]
        responses.append(incident.airflow.request("GET", f"/runlink/incident?id={incident_id(incident)}", user=user))
        return "".join(response.raise_for_status().text for response in responses)

    secrets = ["run?id=", incident.bad_sha[:7], "gross_amount - discount_amount", "max_value="]
    seen, limited = everything("admin"), everything("viewer")
    assert [secret for secret in secrets if secret in seen] == secrets
    assert [secret for secret in secrets if secret in limited] == []
    assert "still affected" in limited
    for path, query in [("run", {"id": incident.root}), ("dag-run", {"dag_id": "shop", "run_id": incident.dag_run})]:
        assert incident.airflow.request("GET", f"/runlink/{path}", user="viewer", params=query).status_code == 404


def test_warehouse_is_explored_in_airflows_frame(admin, incident):
    admin.goto(f"{incident.airflow.url}/plugin/runlink")
    frame = admin.frame_locator("iframe")
    wait_until(lambda: "<select" in incident.airflow.request("GET", "/runlink/datasets").text, "the filters")
    frame.get_by_role("link", name="Datasets", exact=True).click()
    frame.get_by_label("Project").select_option("shop")
    frame.get_by_label("Status").select_option("bad")
    frame.get_by_role("button", name="Filter").click()
    expect(frame.locator("tbody tr")).to_have_count(1)
    frame.get_by_role("link", name="daily_revenue").click()
    expect(frame.locator(".node", has_text="raw.orders").locator("use")).to_have_attribute("href", "#good")
    frame.locator(".node", has_text="stg_orders").click()
    expect(frame.get_by_role("heading", level=1)).to_contain_text("stg_orders")
    expect(frame.locator("#sql .sql")).to_contain_text(["source(", "orders"])
    frame.locator("a[data-column=net_amount]").click()
    expect(frame.locator("#explanation")).to_contain_text("orders (gross_amount)")
    frame.get_by_role("link", name="Impact", exact=True).click()
    expect(frame.get_by_label("Search", exact=True)).to_have_value("")
    with admin.expect_download() as download:
        frame.get_by_role("link", name="Download CSV").click()
    assert '"shop.analytics.daily_revenue"' in download.value.path().read_text()


def test_incident_is_acknowledged_and_accepted_only_by_one_who_may(admin, incident):
    """It ends the demo's incident, so it comes after the tests that need that."""
    path, request = f"/runlink/incident?id={incident_id(incident)}", incident.airflow.request
    assert "Acknowledge" not in request("GET", path, user="viewer").raise_for_status().text
    assert request("POST", path, user="viewer", data={"action": "accept"}).status_code == 403
    admin.goto(f"{incident.airflow.url}/plugin/runlink")
    frame = admin.frame_locator("iframe")
    frame.get_by_role("link", name="Find the cause").click()
    expect(frame.locator("#plan pre").first).to_contain_text("shop")
    expect(frame.locator("#rows")).to_contain_text("revenue_dashboard")
    frame.get_by_label("Note").fill("Asking finance / sales")
    frame.get_by_role("button", name="Acknowledge").click()
    expect(frame.locator("#notes")).to_contain_text("Asking finance / sales")
    frame.get_by_role("link", name="Health").click()
    expect(frame.locator(".problem .sub")).to_contain_text(re.compile(r"acknowledged\s*Taken by admin"))
    frame.get_by_role("link", name="Find the cause").click()
    expect(frame.get_by_role("button", name="Yes, it is right")).to_have_count(0)
    frame.get_by_text("Accept", exact=True).press("Enter")
    expect(frame.locator("#decide")).to_contain_text("cannot be undone")
    frame.get_by_role("button", name="Yes, it is right").click()
    expect(frame.locator(".verdict")).to_contain_text("It has ended.")


@pytest.fixture(scope="module")
def large(incident):
    """It adds incidents and datasets, so the tests that use it come last."""
    with Store(f"sqlite:///{incident.airflow.home / 'lineage.db'}") as store:
        return past_limits.build(store)


@pytest.fixture
def visit(admin, incident, large):
    def go(path, **query):
        return admin.goto(f"{incident.airflow.url}/runlink/{path}?{urlencode(query, doseq=True)}")

    return go


def test_user_of_one_dag_explores_every_dataset_but_only_that_dags_runs(page, incident, large):
    url = incident.airflow.url
    page.context.add_cookies([{"name": "_token", "value": incident.airflow.token("viewer"), "url": f"{url}/"}])
    page.goto(f"{url}/runlink/runs")
    expect(page.get_by_role("link", name="other", exact=True).first).to_be_visible()
    expect(page.get_by_role("link", name="shop", exact=True)).to_have_count(0)
    page.goto(f"{url}/runlink/dataset?dataset=stg_orders")
    expect(page.locator(".node", has_text="daily_revenue")).to_be_visible()
    expect(page.locator("#versions")).to_contain_text("In a DAG that you may not read")
    expect(page.locator("#sql, #days")).to_have_count(0)
    for query in (f"id={incident.root}&other={large.later}", f"id={large.later}&other={incident.root}"):
        assert page.goto(f"{url}/runlink/compare?{query}").status == 404


def test_search_takes_10_words_and_500_characters_and_shows_50_of_a_kind(admin, visit):
    visit("search", q="report")
    expect(admin.locator("#datasets tbody tr")).to_have_count(50)
    expect(admin.locator(".head")).to_contain_text("Type more of the name")
    asked = ["a " * 10, "a " * 10 + "b", "x" * 500, "x" * 501]
    assert [visit("search", q=text).status for text in asked] == [200, 400, 200, 400]
    expect(admin.locator("main")).to_contain_text("500 characters")


def test_filter_offers_1000_choices_and_the_rest_once_another_is_chosen(admin, incident, visit):
    wait_until(lambda: "s0000" in incident.airflow.request("GET", "/runlink/datasets").text, "the filters")
    visit("datasets")
    schemas = admin.locator("select[name=schema] option:not([value=''])")
    expect(schemas).to_have_count(1000)
    expect(schemas.filter(has_text="s1000")).to_have_count(0)
    admin.get_by_label("Tier").select_option("7")
    admin.get_by_role("button", name="Filter").click()
    expect(schemas).to_have_text(["s1000 (1)"])


def test_graph_stops_at_150_boxes_and_its_fold_then_leads_to_the_list(admin, visit):
    visit("dataset", dataset="big.hub", open=["downstream:postgres://db:5432#big.hub"] * 13)
    expect(admin.locator(".node")).to_have_count(150)
    admin.locator(".fold").press("Enter")
    expect(admin.locator("#rows tbody tr")).to_have_count(100)


def test_column_path_past_2500_datasets_dims_nothing(admin, visit):
    visit("graph", dataset="big.hub", column="id", direction="upstream")
    expect(admin.locator(".node.dim")).to_contain_text(["notes"])
    visit("dataset", dataset="big.hub", column="id")
    expect(admin.locator(".node.lit", has_text="ids")).to_have_count(1)
    expect(admin.locator(".dim")).to_have_count(0)


def test_explanation_has_the_formulas_of_3_steps_and_then_of_100(admin, visit):
    visit("explain", dataset="big.step_101", column="n")
    expect(admin.locator(".explained .sql")).to_have_count(3)
    admin.locator("#step-4 > summary").press("Enter")
    admin.get_by_role("link", name="Show every formula").click()
    expect(admin.locator("#step-4 .sql")).to_contain_text("n = n + 98")
    expect(admin.locator(".explained .sql")).to_have_count(100)
    expect(admin.locator("#explanation")).to_contain_text("And 1 more")


def test_what_changed_counts_1000_affected_datasets_and_leads_to_the_rest(admin, visit):
    visit("why", dataset="big.hub")
    expect(admin.locator("#affected .count")).to_have_text("1,000")
    expect(admin.locator("aside")).to_contain_text("Only the nearest 1,000")
    expect(admin.get_by_role("link", name="The whole impact")).to_have_attribute("href", re.compile("^impact.*big.hub"))


def test_impact_stops_at_2500_until_it_is_walked_or_downloaded_whole(admin, visit):
    visit("impact", dataset="big.hub")
    expect(admin.locator(".notice")).to_contain_text("stopped at 2,500 datasets")
    with admin.expect_download() as download:
        admin.get_by_role("link", name="Download CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 1 + 2501
    admin.get_by_role("link", name="Walk it all").click()
    expect(admin.locator("#rows .count")).to_have_text("2,501")


def test_run_and_comparison_stop_at_400_and_keep_the_failure(admin, visit, large):
    visit("run", id=large.later)
    expect(admin.locator("#tree tbody tr")).to_have_count(400)
    expect(admin.locator(".failure")).to_contain_text("other.task_399 failed")
    admin.get_by_role("link", name="Show all").click()
    expect(admin.locator("#tree tbody tr")).to_have_count(401)
    admin.get_by_role("link", name="Compare").click()
    expect(admin.locator("#steps .count")).to_have_text("399")
    expect(admin.locator("#steps tbody tr").first).to_contain_text(re.compile("task_399.*succeeded.*failed", re.DOTALL))
    admin.get_by_role("link", name="Compare all").click()
    expect(admin.locator("#steps .count")).to_have_text("400")


def test_dataset_shows_so_many_versions_figures_days_jobs_and_columns(admin, visit):
    visit("dataset", dataset="big.tall")
    expect(admin.locator("#versions tbody tr")).to_have_count(10)
    expect(admin.locator("#trends .plot", has_text="Rows written").locator("circle")).to_have_count(90)
    expect(admin.locator("#days .plot")).to_have_count(6)
    expect(admin.locator("#days .plot").first.locator("circle")).to_have_count(60)
    expect(admin.locator("#sql details")).to_have_count(5)
    visit("dataset", dataset="big.wide")
    expect(admin.locator(".columns li")).to_have_count(2000)
    expect(admin.locator("#columns")).to_contain_text("And 1 more")
    admin.get_by_label("Find a column").fill("C1999")
    expect(admin.locator(".columns li:visible")).to_contain_text(["c1999"])


def test_sql_past_20000_characters_is_shown_without_colours(admin, visit):
    for name, keywords in (("big.coloured", 2), ("big.plain", 0)):
        visit("dataset", dataset=name)
        expect(admin.locator("#sql .sql")).to_contain_text("select 1 as id")
        expect(admin.locator("#sql .k")).to_have_count(keywords)


def test_list_of_runs_knows_of_checks_for_8_days(admin, visit):
    for job, word in (("checked_soon", "check failed"), ("checked_late", "succeeded")):
        visit("runs", job=job)
        expect(admin.locator("tbody .mark")).to_have_text([word])


def test_ended_incidents_and_the_runs_that_they_tainted_are_known_for_35_days(admin, incident, visit):
    wait_until(lambda: "ended_34" in incident.airflow.request("GET", "/runlink/ended").text, "a newer look")
    visit("ended")
    expect(admin.locator(".problem h2", has_text="big.ended_")).to_contain_text(["big.ended_34"])
    expect(admin.locator(".problem h2", has_text="big.ended_36")).to_have_count(0)
    for days, word in ((34, "tainted data"), (36, "succeeded")):
        visit("runs", job=f"read_{days}")
        expect(admin.locator("tbody .mark")).to_have_text(["succeeded", word])


def test_incident_past_200_datasets_has_its_plan_on_request_and_a_note_holds_2000_characters(admin, incident, visit):
    found = incident.airflow.request("GET", "/runlink/api/v1/incidents?limit=1").json()
    visit("incident", id=next(it["id"] for it in found if it["name"] == "big.hub"), page=26)
    expect(admin.locator("#rows li")).to_have_count(2)
    admin.get_by_role("link", name="Work out the plan").click()
    expect(admin.locator("#plan")).to_contain_text("in order: hub, check.big.hub")
    admin.get_by_label("Note").fill("é" * 2001)
    admin.get_by_role("button", name="Acknowledge").click()
    expect(admin.locator("#notes .lines")).to_have_text("é" * 2000)


def test_walk_and_spreadsheet_stop_at_100000_and_the_file_is_refused_rather_than_cut(admin, incident, visit):
    """It makes every look at the whole store slow, so it comes last."""
    with Store(f"sqlite:///{incident.airflow.home / 'lineage.db'}") as store:
        past_limits.build_huge(store)
    admin.route("**/graph?*", lambda route: route.abort())  # It would judge every source, which takes seconds.
    visit("impact", dataset="huge.all", direction="upstream", all=1)
    expect(admin.locator(".notice")).to_contain_text("stopped at 100,000 datasets")
    admin.get_by_role("link", name="Download CSV").click()
    expect(admin.locator("main")).to_contain_text("A file holds at most 100,000 datasets")
