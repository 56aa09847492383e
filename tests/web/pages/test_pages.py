"""The pages in Chromium, from `runlink serve`."""

import re
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from runlink.core.times import now
from runlink.web.pages.routes import router
from tests.support.cli import runlink
from tests.support.history import Story
from tests.support.server import serving
from tests.web.pages.estate import DAYS, HOSTILE, MARKUP, build


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("estate")
    runs = build(home)
    with serving(home=home) as server:
        server.runs = runs
        server.incidents = {it["name"]: it["id"] for it in server.client.get("/api/v1/incidents").json()}
        yield server


@pytest.fixture
def visit(site, page):
    def go(path, **query):
        return page.goto(f"{site.url}/{path}?{urlencode(query)}")

    yield go
    assert [complaint for complaint in page.complaints if not re.search(r"status of 40[04]", complaint)] == []


def node(page, name):
    return page.locator(f'.node[aria-label^="{name},"]')


def view_of(page):
    return [float(number) for number in page.locator(".canvas").get_attribute("viewBox").split()]


def test_home_groups_what_is_wrong_by_cause_with_tier_0_first(page, visit):
    visit("")
    first, _, *others = page.locator(".problem").all_inner_texts()
    assert re.search(r"revenue went bad\s+Reaches tier 0.*tainted\s+Revenue board", first, re.DOTALL)
    assert "stock is overdue" in "".join(others)
    assert 'relation "raw.visits" does not exist' in "".join(others)


@pytest.mark.parametrize(
    ("dataset", "verdict"),
    [
        ("mart.revenue", "Do not trust it. sum_between(total) failed."),
        ("Revenue board", "Do not trust it. It was built from bad data in shop.mart.revenue."),
        ("mart.visits", "It may be out of date. Its last run failed"),
        ("mart.stock", "It is stale."),
        ("mart.orders", "It is the likely cause of a fault. SQL of amount changed"),
        ("raw.orders", "No fault is known. No check has looked at it"),
        ("calendar", "Its health is unknown."),
    ],
)
def test_dataset_says_in_one_line_whether_to_trust_it(page, visit, dataset, verdict):
    visit("dataset", dataset=dataset)
    expect(page.locator(".verdict")).to_contain_text(verdict)


def test_dataset_plots_its_history_with_commits_and_lists_schema_changes(page, visit):
    visit("dataset", dataset="mart.orders")
    nulls = page.locator(".plot", has_text="Null rate of rate")
    expect(nulls.locator("strong")).to_have_text("2.5%")
    expect(nulls.locator("circle")).to_have_count(DAYS)
    expect(nulls.locator("text.sha")).to_have_text(["ccccccc", "bbbbbbb"])
    expect(page.locator("#schema")).to_contain_text("Lost coupon")


def test_graph_shows_health_by_shape_and_evidence_by_line_style(page, visit):
    visit("dataset", dataset="mart.orders")
    names = ("shop.mart.orders", "shop.mart.revenue", "Revenue board")
    assert [node(page, name).locator("use").get_attribute("href") for name in names] == ["#none", "#bad", "#warn"]
    expect(page.locator(".canvas .observed").first).to_have_css("stroke-dasharray", "none")
    expect(page.locator(".canvas .declared").first).to_have_css("stroke-dasharray", "6px, 4px")


def test_column_lights_its_own_path_at_a_url_of_its_own(page, visit):
    visit("dataset", dataset="mart.orders")
    page.locator("a[data-column=rate]").click()
    for _ in ("swapped in", "loaded afresh"):
        expect(page.locator(".node.lit .note", has_text="rate")).to_have_count(2)
        expect(node(page, "shop.mart.revenue")).to_contain_class("dim")
        expect(node(page, "shop.raw.orders")).to_contain_class("dim")
        expect(page.locator(".columns [aria-current]")).to_contain_text("rate")
        page.reload()


def test_2000_consumers_are_folded_behind_the_critical_ones_and_open_by_keyboard(page, visit):
    visit("dataset", dataset="calendar")
    expect(page.locator(".node")).to_have_count(7)
    expect(node(page, "shop.reports.report_1500")).to_contain_text("tier 0")
    page.locator(".fold").focus()
    for left in ("+1,994", "+1,982"):
        expect(page.locator(".fold:focus text")).to_have_text(left)
        page.keyboard.press("Enter")
    expect(page.locator(".node")).to_have_count(31)


def test_graph_pans_and_zooms_by_mouse_and_keyboard(page, visit):
    visit("dataset", dataset="mart.orders")
    start, address = view_of(page), page.url
    box = node(page, "shop.mart.revenue").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 120, box["y"] + 20, steps=3)
    page.mouse.up()
    assert (view_of(page)[0], page.url) == (pytest.approx(start[0] - 100), address)
    page.locator(".canvas").press("+")
    assert view_of(page)[2] == pytest.approx(start[2] / 1.25)
    page.get_by_role("button", name="Fit it all").click()
    assert view_of(page) == pytest.approx(start)
    node(page, "shop.mart.revenue").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("shop.mart.revenue")


def test_run_shows_its_tree_error_checks_and_sql(page, visit, site):
    visit("run", id=site.runs.nightly)
    expect(page.locator(".failure")).to_have_text(re.compile(r'nightly.visits failed\s+relation "raw.visits" does'))
    assert page.locator(".bar rect").evaluate_all("bars => bars.map(bar => bar.getAttribute('x'))")[-1] == "70.0%"
    expect(page.get_by_role("link", name="Data Docs")).to_have_attribute(
        "href", "https://docs.example.com/revenue.html"
    )
    page.locator("#tree").get_by_role("link", name="orders", exact=True).click()
    expect(page.locator("#sql")).to_contain_text("amount * 100")
    expect(page.get_by_role("link", name="ccccccc")).to_have_attribute(
        "href", f"https://github.com/o/shop/commit/{'c' * 40}"
    )


def test_run_that_succeeded_says_when_what_it_wrote_is_bad(page, visit):
    visit("")
    page.get_by_role("link", name="The run").first.click()
    expect(page.get_by_text("What it wrote is bad.")).to_be_visible()


def test_search_is_reached_by_keyboard_and_a_column_leads_to_its_path(page, visit):
    visit("")
    page.keyboard.press("/")
    page.keyboard.type("TOTAL\n")
    page.locator("#columns").get_by_role("link", name="total").click()
    expect(page.locator(".legend")).to_contain_text("Path of total")


def test_why_keeps_its_answer_at_a_permanent_link_and_narrows_by_its_form(page, visit):
    visit("why", dataset="Revenue board")
    page.get_by_role("link", name="Permanent link").click()
    expect(page.locator(".head")).to_contain_text("As of")
    expect(page.locator(".suspect").first).to_contain_text("SQL of amount changed in commit ccccccc")
    visit("why", dataset="mart.revenue")
    page.get_by_label("Column", exact=True).fill("total")
    page.get_by_role("button", name="Ask again").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("shop.mart.revenue total")
    expect(page.locator(".added")).to_contain_text("amount * 100")


def test_impact_lists_tier_0_first_and_pages_through_the_rest(page, visit):
    visit("impact", dataset="calendar")
    expect(page.locator(".lead")).to_contain_text("reaches 2,000 datasets (1 tier 0)")
    expect(page.locator("tbody tr").first).to_contain_text("report_1500")
    expect(page.locator(".fold text")).to_have_text("+1,994")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr").first).to_contain_text("report_0099")


def test_column_opens_its_explanation_and_tabs_keep_the_column_and_time(page, visit):
    visit("dataset", dataset="mart.orders", at="2099-01-01T00:00:00.000123Z")
    expect(page.locator("#sql .k").first).to_have_text("select")
    page.locator("a[data-column=amount]").click()
    expect(page.locator("#explanation")).to_contain_text("amount became amount * 100")
    for tab in ("Impact", "Explanation", "Overview", "What changed"):
        page.locator(".tabs").get_by_role("link", name=tab).click()
    for _ in ("followed", "asked again"):
        expect(page.get_by_label("Column", exact=True)).to_have_value("amount")
        expect(page.get_by_label("Wrong at")).to_have_value("2099-01-01T00:00:00.000123Z")
        with page.expect_navigation():
            page.get_by_role("button", name="Ask again").click()


def test_back_and_reload_keep_the_place_in_the_graph(page, visit):
    visit("dataset", dataset="mart.orders")
    for key in ("+", "ArrowRight"):
        page.locator(".canvas").press(key)
    place = view_of(page)
    page.reload()
    assert view_of(page) == pytest.approx(place)
    page.get_by_role("link", name="SLAs").click()
    page.go_back()
    assert view_of(page) == pytest.approx(place)


def test_run_in_progress_updates_until_it_ends(page, visit, site):
    story = Story()
    run = story.run("slow", now())
    site.client.post("/api/v1/lineage", content=story.lines()[0]).raise_for_status()
    visit("run", id=run.run.run_id)
    expect(page.locator(".facts .mark").first).to_have_text("running")
    site.client.post("/api/v1/lineage", content=story.lines()[1]).raise_for_status()
    expect(page.locator(".facts .mark").first).to_have_text("succeeded")
    expect(page.locator("[data-live]")).to_have_count(0)


def test_two_runs_are_compared_by_code_checks_figures_and_steps(page, visit, site):
    visit("run", id=site.runs.nightly)
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("#code .added")).to_contain_text("amount * 100")
    expect(page.locator("#checks tbody td")).to_have_text(["revenue", "sum_between(total)", "passed", "failed"])
    expect(page.locator("#figures tr", has_text="nulls in rate").locator("td")).to_contain_text(["20", "25 (+25%)"])
    expect(page.locator("#steps tr", has_text="nightly.visits").locator(".mark")).to_have_text(["succeeded", "failed"])


def test_dead_link_is_a_page_with_a_way_back(page, visit, site):
    assert visit("no/such/page").status == 404
    page.get_by_role("link", name="Go to Health").click()
    expect(page.locator(".problem").first).to_be_visible()
    assert site.client.get("/api/v1/none", headers={"Accept": "text/html"}).json() == {"detail": "Not Found"}


def test_sla_and_coverage_tables_put_the_trouble_first(page, visit):
    visit("sla")
    expect(page.locator("tbody tr")).to_contain_text([re.compile(r"missed\s*shop.mart.stock"), "shop.mart.orders"])
    visit("coverage")
    row = page.locator("#unproven tr", has_text="shop.mart.revenue")
    expect(row.locator(".mark")).to_have_text(["yes", "missing", "yes", "yes"])


def test_ambiguous_or_unknown_name_offers_links(page, visit):
    assert visit("impact", dataset="orders", column="amount").status == 400
    page.get_by_role("link", name="shop.raw.orders").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("shop.raw.orders amount")
    assert visit("dataset", dataset="revenu").status == 404
    page.get_by_role("link", name="shop.mart.revenue").click()
    expect(page.locator(".verdict")).to_contain_text("Do not trust it")


def hostile_pages(site):
    named = {"dataset": str(HOSTILE)}
    return [
        *((path, {}) for path in ("", "runs", "coverage")),
        ("datasets", {"page": 21}),
        ("incident", {"id": site.incidents[HOSTILE.name]}),
        *((path, named) for path in ("dataset", "why", "impact", "explain", "checks")),
        ("dataset", named | {"column": MARKUP}),
        ("impact", {"dataset": "odd"}),
        ("search", {"q": MARKUP}),
        ("run", {"id": site.runs.hostile}),
        ("compare", {"id": site.runs.hostile}),
        ("run", {"id": MARKUP}),
    ]


def test_every_page_keeps_hostile_names_as_text_fits_a_phone_and_has_a_strict_policy(page, visit, site):
    page.set_viewport_size({"width": 360, "height": 700})
    hostile = hostile_pages(site)
    for path, query in [*hostile, ("sla", {}), ("run", {"id": site.runs.nightly})]:
        policy = visit(path, **query).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self'; style-src 'self';")
        expect(page.locator("h1")).not_to_contain_text("Looking at every dataset")
        expect(page.locator("[aria-busy]")).to_have_count(0)
        if (path, query) in hostile:
            expect(page.locator("main")).to_contain_text(MARKUP[:-1])
        assert page.locator("main img, main script, [onerror], [href^=javascript]").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.evaluate(_CUT_OFF) == [], path


def test_theme_follows_the_system_until_it_is_switched(page, visit):
    page.emulate_media(color_scheme="dark")
    visit("")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")


def test_pages_work_without_scripts(browser, site):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{site.url}/dataset?dataset=calendar")
        page.locator(".fold").click()
        expect(page.locator(".node")).to_have_count(19)


_VALUES = st.text(max_size=12) | st.sampled_from(["mart.orders", "amount", "2", "0001-01-01", "9999-12-31T23:59", "#"])
_KEYS = st.sampled_from(["dataset", "column", "at", "good_at", "open", "page", "direction", "q", "id", "job", "before"])


@settings(max_examples=150)
@given(
    path=st.sampled_from(sorted({route.path[1:] for route in router.routes})),
    query=st.dictionaries(_KEYS, _VALUES, max_size=3),
)
def test_no_query_breaks_a_page(site, path, query):
    assert site.client.get(f"/{path}", params={"dataset": "mart.orders"} | query).status_code in (200, 400, 404)


def test_empty_store_explains_the_next_step_and_shows_what_is_then_loaded(page, home, corpus):
    with serving(home=home) as server:
        page.goto(server.url)
        expect(page.locator("main")).to_contain_text("runlink dbt ingest")
        for path in ("datasets", "runs", "sla", "coverage", "search"):
            assert server.client.get(f"/{path}").status_code == 200
        runlink("dbt", "ingest", str(corpus / "dbt/quickbooks_postgres_v12"), "--namespace", "postgres://db:5432")
        page.reload()
        page.get_by_role("link", name="Browse the datasets").click()
        page.get_by_role("link", name=re.compile(r"\.\s?quickbooks__general_ledger$")).click()
        expect(page.locator(".node", has_text="quickbooks__balance_sheet")).to_be_visible()
        assert page.evaluate(_OVERFLOWING_LABELS) == []
    assert page.complaints == []


_CUT_OFF = """() => [...document.querySelectorAll("main :is(.card, .scroll, pre, .tabs)")]
    .filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.className)"""
_OVERFLOWING_LABELS = """() => [...document.querySelectorAll(".node text")]
    .filter((text) => text.getBBox().x + text.getBBox().width > text.parentNode.querySelector("rect").getBBox().width)
    .map((text) => text.textContent)"""
