"""What the pages say and accept, where no browser is needed."""

import csv
import html
import re
from datetime import timedelta

import pytest

from dev.cluster import wait_until
from runlink.answers.pages.trends import Trends
from runlink.core import facets
from runlink.core.figures import ColumnFigures, Days, Figures, TimeColumn, figures_facet
from runlink.core.names import Dataset
from runlink.quality.status import statuses
from runlink.web.access import Access, Viewer
from runlink.web.pages.filters import MOST_HIGHLIGHTED, highlighted
from tests.support.history import Story, at, entry, reading, table
from tests.support.server import app_client


def links(text, page):
    return [html.unescape(it) for it in re.findall(rf'href="({page}\?[^"#]+)', text)]


def rows(text):
    return [
        " ".join(re.sub("<[^>]+>", "", row.replace("<td", " <td")).split())
        for row in re.findall(r"<tr>\s*<td.*?</tr>", text, re.DOTALL)
    ]


@pytest.fixture
def broken(sqlite_store):
    story = Story()
    story.run("build", at(1), ["raw"], ["orders"], parent=story.dag("shop", at(1)))
    story.run("other", at(1), ["raw"], ["stock"])
    story.check("orders", at(2), "failed")
    story.save(sqlite_store)
    with app_client() as client:
        return links(client.get("/").text, "incident")[0]


def test_incident_is_taken_and_then_accepted_and_stays_findable(broken):
    with app_client() as client:
        taken = client.post(broken, data={"action": "ack", "note": "<b>mine</b> é"}).text
        assert "&lt;b&gt;mine&lt;/b&gt; é" in taken
        assert "acknowledged" in client.get("/").text
        assert "It has ended." in client.post(broken, data={"action": "accept"}).text
        assert links(client.get("/").text, "incident") == []
        assert wait_until(lambda: links(client.get("/ended").text, "incident"), "the list") == [broken]


@pytest.mark.parametrize(
    ("may_edit", "headers", "form", "status"),
    [
        (False, {}, {"action": "accept"}, 403),
        (True, {"Origin": "https://other.example", "Sec-Fetch-Site": "cross-site"}, {"action": "accept"}, 403),
        (True, {"Origin": "null"}, {"action": "accept"}, 403),
        (True, {}, {}, 400),
        (True, {}, {"action": "ack", "note": "x" * 2001}, 400),
    ],
)
def test_refused_decision_leaves_the_incident_open(broken, may_edit, headers, form, status):
    with app_client(Access(lambda: Viewer("ann", None, lambda _: may_edit), lambda: None)) as client:
        assert (">Accept<" in client.get(broken).text) == may_edit
        assert client.post(broken, data=form, headers=headers).status_code == status
        assert [it["state"] for it in client.get("/api/v1/incidents").json()] == ["open"]


@pytest.mark.parametrize(
    ("password", "form", "origin", "status"),
    [
        ("r", {}, "http://localhost", 401),
        ("w", {}, "http://localhost", 401),
        ("r", {"token": "r"}, "http://localhost", 403),
        ("r", {"token": ""}, "http://localhost", 403),
        ("r", {"token": "w"}, "https://other.example", 403),
        ("r", {"token": "w"}, "http://localhost", 200),
    ],
)
def test_with_tokens_a_decision_takes_the_write_token_from_the_form(broken, password, form, origin, status):
    with app_client(token="w", read_token="r") as client:
        assert 'name="token"' in client.get(broken, auth=("ann", "r")).text
        sent = {"data": {"action": "ack", **form}, "auth": ("ann", password), "headers": {"Origin": origin}}
        assert client.post(broken, **sent).status_code == status
        (found,) = client.get("/api/v1/incidents", auth=("", "r")).json()
    assert (found["state"], found["owner"]) == (("acknowledged", "ann") if status == 200 else ("open", None))


def test_server_with_no_write_token_takes_no_decision(broken):
    with app_client(read_token="r") as client:
        assert ">Accept<" not in client.get(broken, auth=("", "r")).text
        assert client.post(broken, data={"action": "ack", "token": ""}, auth=("", "r")).status_code == 403


def test_lists_mark_the_runs_whose_data_failed_a_check(broken):
    with app_client() as client:
        flagged = {row.split()[0]: "check failed" in row for row in rows(client.get("/runs?all=1").text)}
        pipelines = rows(client.get("/runs").text)
    assert flagged == {"check.orders": True, "build": True, "shop": True, "other": False}
    assert [row.split()[0] for row in pipelines] == [job for job in flagged if job != "build"]


def test_old_failed_checks_and_long_coverage_lists_are_paged_through(sqlite_store):
    story = Story()
    story.run("load", at(0), [], [f"t{n:03}" for n in range(105)])
    for day in range(40):
        story.check("t000", at(1, days=day), "failed" if day < 31 else "passed")
    story.save(sqlite_store)
    with app_client() as client:
        older = client.get(links(client.get("/checks?dataset=t000").text, "checks")[-1]).text
        assert re.findall(r'<time datetime="([^"]+)', older) == [at(1).isoformat()]
        *_, more = wait_until(lambda: links(client.get("/coverage").text, "coverage"), "coverage")
        assert rows(client.get(more).text)[-5:] == [f"t{n}" for n in range(100, 105)]


def test_why_links_to_the_right_namesake_and_shows_a_removed_comment(sqlite_store):
    story = Story()
    for hour, sql in enumerate(["select 1 as id\n-- in cents", "select 2 as id"]):
        for host in ("dev", "prod"):
            orders, totals = (Dataset(f"postgres://{host}:5432", name) for name in ("orders", "totals"))
            story.run(f"{host}.orders", at(hour), [], [orders], job_facets=facets.sql(sql))
            story.run(f"{host}.totals", at(hour, minutes=5), [orders], [totals])
            story.check(totals, at(hour, minutes=9), "failed" if hour else "passed")
    story.save(sqlite_store)
    with app_client() as client:
        text = client.get("/why", params={"dataset": str(totals)}).text
        assert '<span class="removed">--- in cents<' in text
        assert 'class="trail"' in text
        assert {client.get(link).status_code for link in links(text, "dataset")} == {200}


def test_datasets_are_browsed_by_what_they_have_in_common(sqlite_store):
    story = Story()
    story.run("model.shop.orders", at(1), ["db.raw.orders"], [entry("db.mart.orders", owner="ann", tags={"tier": 0})])
    story.run("load", at(1), [], [f"other.mart.t{n:03}" for n in range(101)])
    story.check("db.mart.orders", at(2), "failed")
    story.save(sqlite_store)
    with app_client() as client:

        def found(query):
            text = wait_until(lambda: "<select" in (it := client.get(f"/datasets?{query}").text) and it, "the index")
            return [row.split()[0] for row in rows(text)]

        for query in ("project=shop", "owner=ann", "tier=0", "status=bad", "database=db&schema=mart"):
            assert found(query) == ["db.mart.orders"], query
        assert found("database=other&page=2") == ["other.mart.t100"]
        assert found("database=other&status=bad") == []
        assert "Results for “orders”" in client.get("/search?q=ordres").text


def test_names_stay_text_in_a_spreadsheet(sqlite_store):
    story = Story()
    story.run("@job", at(1), ["raw"], ["=1+1", "007", 'naïve, "quoted"'])
    story.save(sqlite_store)
    with app_client() as client:
        lines = client.get("/impact.csv?dataset=raw").content.decode("utf-8-sig").splitlines()
    found = [(row["dataset"], row["steps"], row["job"]) for row in csv.DictReader(lines)]
    assert found == [(name, "1", "'@job") for name in ("'007", "'=1+1", 'naïve, "quoted"')]


def test_sql_past_the_limit_is_plain_text():
    assert '<span class="k">select</span>' in highlighted("select '<'")
    assert highlighted("select '<'" + " " * MOST_HIGHLIGHTED).strip() == "select &#39;&lt;&#39;"


def test_below_a_cause_with_no_days_the_first_chart_is_of_the_figure_that_was_restated(sqlite_store):
    story, days = Story(), [at(days=n).date() for n in range(20)]
    for build, price in enumerate((100, 100, 80)):
        prices, sales = entry("prices", rows=50), entry("sales", rows=2000)
        prices["outputFacets"] |= figures_facet(Figures("table", 50, {"price": ColumnFigures("int", 0, 50 * price)}))
        columns = {"day": ColumnFigures("date", 0), "paid": ColumnFigures("int", 0, 2000 * price)}
        by_day = Days(days, [100] * 20, sums={"paid": [100.0 * price] * 20})
        sales["outputFacets"] |= figures_facet(Figures("table", 2000, columns, TimeColumn("day", "values"), by_day))
        code = facets.sql(f"select {price} as price from raw")
        raw = entry("raw") | {"inputFacets": figures_facet(Figures("source", 50))}
        story.run("price", at(3, days=20, minutes=10 * build), [raw], [prices], job_facets=code)
        story.run("sell", at(3, days=20, minutes=10 * build + 5), ["prices"], [sales])
    with reading(story.save(sqlite_store)) as history:
        cause = statuses(history, [table("sales")])[table("sales")].cause
        first = Trends(history, table("sales"), cause).by_day()[0]
    assert (cause.name, first.measure, len(first.unusual)) == (table("prices").name, "sum of paid by day", 20)


def test_chart_by_day_has_the_weekdays_range_the_unusual_day_and_the_commit(sqlite_store):
    story = Story()
    for build in range(3):
        days = [at(days=n).date() for n in range(30 + build)]
        counts = [(1000 if day.weekday() < 5 else 400) + day.day % 3 for day in days]
        counts[-1] //= 10 if build == 2 else 1
        columns, time = {"day": ColumnFigures("date", 0)}, TimeColumn("day", "values")
        rides = entry("rides", rows=sum(counts))
        rides["outputFacets"] |= figures_facet(Figures("table", sum(counts), columns, time, Days(days, counts)))
        story.run("build", at(3, days=30 + build), [], [rides], sha="aab"[build] * 40)
    with reading(story.save(sqlite_store)) as history:
        name = table("rides")
        trends = Trends(history, name, statuses(history, [name])[name].cause)
        (trend,), commits = trends.by_day(), trends.commits()
    assert [it.date() for it in trend.unusual] == [days[-1]]
    assert {(day.weekday() < 5, round(low, -1), round(high, -1)) for day, (low, high) in trend.usual.items()} == {
        (True, 1000, 1000),
        (False, 400, 400),
    }
    assert (len(trend.usual), commits) == (32, [(at(3, days=32) + timedelta(minutes=1), "b" * 40)])


def test_a_total_that_the_wrong_column_does_not_feed_is_not_marked_for_growing(sqlite_store):
    story, lineage = Story(), {"spent": ["prices.price"], "visits": ["visits.visits"]}
    for build, price in enumerate((100, 100, 80)):
        raw = entry("raw") | {"inputFacets": figures_facet(Figures("source", 50))}
        prices, people = entry("prices", columns={"price": ["raw.price"]}), entry("people", columns=lineage)
        prices["outputFacets"] = figures_facet(Figures("table", 50, {"price": ColumnFigures("int", 0, 50 * price)}))
        sums = {"spent": ColumnFigures("int", 0, 50 * price), "visits": ColumnFigures("int", 0, 1000 + 60 * build)}
        people["outputFacets"] = figures_facet(Figures("table", 50, sums))
        story.run(
            "price", at(3, minutes=10 * build), [raw], [prices], job_facets=facets.sql(f"select {price} as price")
        )
        story.run("count", at(3, minutes=10 * build + 5), ["prices", "visits"], [people])
    with reading(story.save(sqlite_store)) as history:
        name = table("people")
        trends = Trends(history, name, statuses(history, [name])[name].cause).by_version()
        assert [it.measure for it in trends if it.unusual] == ["sum of spent"]


def test_day_that_is_not_over_is_neither_plotted_nor_taken_as_usual(sqlite_store):
    story = Story()
    for build in range(3):
        days = [at(days=n).date() for n in range(21 + build)]
        counts, sums = [1000] * (20 + build) + [100], [5000.0] * (20 + build) + [500.0]
        columns = {"day": ColumnFigures("date", 0), "paid": ColumnFigures("int", 0, sum(sums))}
        figures = Figures(
            "table", sum(counts), columns, TimeColumn("day", "values"), Days(days, counts, sums={"paid": sums})
        )
        rides = entry("rides", rows=sum(counts))
        rides["outputFacets"] |= figures_facet(figures)
        story.run("build", at(3, days=20 + build), [], [rides])
    story.check("rides", at(4, days=22), "failed")
    with reading(story.save(sqlite_store)) as history:
        name = table("rides")
        counted, paid = Trends(history, name, statuses(history, [name])[name].cause).by_day()
    assert (set(counted.points.values()), set(counted.usual.values())) == ({1000}, {(1000, 1000)})
    assert (len(paid.points), paid.unusual) == (22, set())


@pytest.fixture
def repriced(sqlite_store):
    """A commit lowers the prices of a table with no days, and is built at a later, harmless commit."""
    story, commits = Story(), [{"sha": it * 40, "author": "Sam", "subject": "Tidy prices"} for it in "ba"]
    for build, price in enumerate((100, 100, 80)):
        start, figures = at(3, minutes=10 * build), Figures("table", 50, {"price": ColumnFigures("int", 0, 50 * price)})
        prices, offers = (entry(it) | {"outputFacets": figures_facet(figures)} for it in ("prices", "offers"))
        raw = entry("raw") | {"inputFacets": figures_facet(Figures("source", 50))}
        code = facets.sql(f"select {price} as price from raw")
        code |= facets.custom("runlink_code", digest=str(price), commits=commits[build < 2 :])
        place = {"parent": story.dag("shop", start), "sha": "aac"[build] * 40}
        story.run("prices", start, [raw], [prices], job_facets=code, **place)
        story.run("offers", start + timedelta(minutes=2), ["prices"], [offers], **place)
    story.run("other", at(4), ["raw"], ["stock"])
    story.save(sqlite_store)
    with app_client() as client:
        yield client


def test_incident_charts_the_total_that_moved_and_marks_the_commit_that_is_blamed(repriced):
    text = repriced.get(links(repriced.get("/").text, "incident")[0]).text
    assert text.count("sum of price: from 5,000 to 4,000, 1 unusual version") == 2
    assert re.findall(r'<text class="sha"[^>]*>(\w+)', text) == ["bbbbbbb"] * 2


def test_runs_that_wrote_unusual_data_are_not_green_and_a_decision_is_no_run(repriced):
    repriced.post(links(repriced.get("/").text, "incident")[0], data={"action": "ack"})
    for path, jobs in (("/", ["shop"]), ("/runs", ["shop"]), ("/runs?all=1", ["offers", "prices", "shop"])):
        listed = rows(repriced.get(path).text)
        assert sorted(row.split()[0] for row in listed if "unusual data" in row) == jobs, path
        assert not [row for row in listed if "decision" in row]


def test_dataset_leads_to_the_incident_that_it_is_part_of(repriced):
    found = {name: links(repriced.get(f"/dataset?dataset={name}").text, "incident") for name in ("offers", "stock")}
    assert found == {"offers": links(repriced.get("/").text, "incident"), "stock": []}
