"""A history with something for every page: faults, deadlines, trends, a wide fan-out and hostile names."""

from datetime import timedelta
from types import SimpleNamespace

from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.git import Source
from runlink.core.names import Dataset
from runlink.core.times import now
from runlink.store.database import Store
from tests.support.history import Story, entry

MARKUP = '"><img src=x onerror=alert(1)></text><script>alert(2)</script>&amp;{{7*7}}%_\\'
HOSTILE = Dataset("odd://host?a=b&c", f"t{MARKUP}")
SCRIPT_URL = "javascript:alert(3)"
DAYS = 14
CATALOG = """\
owners:
  finance: {email: finance@example.com, slack: "#finance"}
datasets:
  - {match: shop.mart.revenue, owner: finance, tier: 0}
  - {match: shop.mart.stock, owner: logistics, sla: {max_age: 1d}}
  - {match: shop.mart.orders, sla: {max_age: 2d}}
  - {match: shop.reports.report_1500, tier: 0}
"""


def build(home, consumers=2000):
    story, start = Story(), now() - timedelta(days=DAYS - 1, hours=2)
    for day in range(DAYS):
        nightly, failed = _night(story, start + timedelta(days=day), day)
    story.declare("board", start, ["shop.mart.revenue"], [entry("Revenue board", kind="DASHBOARD", owner="finance")])
    story.declare("export", start, ["shop.mart.orders"])
    story.run("stock", start, ["shop.raw.stock"], ["shop.mart.stock"])
    story.declare("reports", start, ["shop.mart.calendar"], [f"shop.reports.report_{it:04}" for it in range(consumers)])
    hostile = _hostile(story, now() - timedelta(hours=1))
    with Store(f"sqlite:///{home / 'lineage.db'}") as store:
        story.save(store)
    (home / "catalog.yml").write_text(CATALOG)
    return SimpleNamespace(nightly=nightly.run.run_id, failed=failed.run.run_id, hostile=hostile.run.run_id)


def _night(story, start, day):
    last, minute = day == DAYS - 1, timedelta(minutes=1)
    code = facets.source_code(Source(("a" if day < 5 else "c" if last else "b") * 40, "https://github.com/o/shop.git"))
    dag = story.dag("nightly", start, took=10 * minute, outcome="failed" if last else "succeeded")
    story.run("nightly.load", start, writes=["shop.raw.orders", "shop.raw.rates"], parent=dag, rows=9000 + 70 * day)
    schema = {"id": "bigint", "amount": "numeric", "rate": "numeric"} | ({"coupon": "text"} if day < 5 else {})
    columns = {"id": ["shop.raw.orders.id"], "amount": ["shop.raw.orders.amount"], "rate": ["shop.raw.rates.rate"]}
    orders = entry("shop.mart.orders", schema=schema, columns=columns, rows=9000 + 70 * day + 400 * (day % 3))
    sql = facets.sql(f"select id, amount{' * 100 as amount' * last}, rate\nfrom raw.orders join raw.rates using (day)")
    reads = ["shop.raw.orders", "shop.raw.rates"]
    story.run("orders", start + 2 * minute, reads, [orders], parent=dag, job_facets=code | sql)
    nulls = facets.standard(
        "DataQualityMetricsInputDatasetFacet", rowCount=1000, columnMetrics={"rate": {"nullCount": 20 + 5 * (day % 3)}}
    )
    revenue = entry("shop.mart.revenue", schema={"total": "numeric"}, columns={"total": ["shop.mart.orders.amount"]})
    story.run("profile", start + 3.5 * minute, [entry("shop.mart.orders") | {"inputFacets": nulls}], parent=dag)
    story.run("revenue", start + 4 * minute, ["shop.mart.orders"], [revenue], parent=dag, job_facets=code)
    docs = "https://docs.example.com/revenue.html"
    check = Check("sum_between", "failed" if last else "passed", columns=("total",), tool="gx", url=docs)
    story.check("shop.mart.revenue", start + 6 * minute, check, parent=dag)
    ending = {"outcome": "failed", "reason": 'relation "raw.visits" does not exist'} if last else {}
    visits = ["shop.raw.visits"], ["shop.mart.visits"]
    return dag, story.run("nightly.visits", start + 7 * minute, *visits, parent=dag, **ending)


def _hostile(story, start):
    about = facets.standard("DocumentationDatasetFacet", description=MARKUP)
    details = {"schema": {MARKUP: MARKUP}, "owner": MARKUP, "tags": {"url": SCRIPT_URL, "tier": 0}, "about": about}
    links = facets.custom("runlink_airflow", dagId="odd", dagRunId="1", logUrl=SCRIPT_URL)
    links |= facets.custom("runlink_artifacts", files={MARKUP: SCRIPT_URL})
    for number, outcome in enumerate(("succeeded", "succeeded", "failed")):
        code = facets.sql(f"select {number} as n, '{MARKUP}'")
        code |= facets.source_code(Source(f"{number}{MARKUP}", SCRIPT_URL, MARKUP))
        when, made = start + timedelta(minutes=5 * number), [entry(HOSTILE, **details)]
        run = story.run(MARKUP, when, ["odd"], made, outcome=outcome, reason=MARKUP, run_facets=links, job_facets=code)
    failure = Check(MARKUP, "failed", MARKUP, (MARKUP,), expected=MARKUP, message=MARKUP, tool=MARKUP, url=SCRIPT_URL)
    story.check(HOSTILE, start + timedelta(minutes=8), failure, parent=run)
    return run
