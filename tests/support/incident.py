"""A small nightly pipeline for tests of incidents: raw → stg → orders → revenue → dashboard, and stg → customers."""

from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.git import Source
from tests.support.history import Story, at, entry

GOOD, BAD = "a" * 40, "b" * 40
STG = "select\n  id,\n  gross - discount as net,\n  note\nfrom raw"
BROKEN_STG = STG.replace("gross - discount", "gross")
_MODELS = {
    "stg": ("raw", STG, {"id": ["raw.id"], "net": ["raw.gross", "raw.discount"], "note": ["raw.note"]}),
    "orders": ("stg", "select id, net from stg", {"id": ["stg.id"], "net": ["stg.net"]}),
    "customers": ("stg", "select id, note from stg", {"id": ["stg.id"], "note": ["stg.note"]}),
    "revenue": (
        "orders",
        "select sum(net) as total, count(id) as n from orders",
        {"total": ["orders.net"], "n": ["orders.id"]},
    ),
}
_RAW_COLUMNS = {"id": "int", "gross": "numeric", "discount": "numeric", "note": "text"}
_ABOUT = {"revenue": {"owner": "finance", "tags": {"tier": 0}}, "stg": {"owner": "platform"}}


class Shop(Story):
    def __init__(self, good_nights=3):
        super().__init__()
        self.day = 0
        self.runs = {}
        self.declare("dashboard", at(0), ["revenue"], [entry("dashboard", kind="DASHBOARD", owner="analytics")])
        for _ in range(good_nights):
            self.night()

    def night(self, check="passed", *, sha=GOOD, sql=None, ends=None, rows=1000, columns=None, kinds=None, parent=None):
        """`sql`, `ends` and `kinds` are by job; an end is an outcome, or None for no run. `columns` are raw's."""
        ends = dict.fromkeys(["raw", *_MODELS], "succeeded") | (ends or {})
        self._job("raw", 1, [], entry("raw", schema=columns or _RAW_COLUMNS, rows=rows), ends["raw"], {}, parent)
        for step, (name, (source, query, lineage)) in enumerate(_MODELS.items()):
            code = facets.sql((sql or {}).get(name, query))
            code |= facets.source_code(Source(sha, "ssh://github.com/acme/shop.git", f"models/{name}.sql"))
            about = {"schema": dict.fromkeys(lineage), "kind": (kinds or {}).get(name), **_ABOUT.get(name, {})}
            self._job(name, 2 + step / 4, [source], entry(name, columns=lineage, **about), ends[name], code, parent)
        if check:
            self.check_revenue(check, parent)
        self.day += 1

    def check_revenue(self, outcome, parent=None, day=None):
        total = Check("sum_between", outcome, "total", ("total",), expected="90 to 110", actual="125")
        self.check("revenue", at(4, days=self.day if day is None else day), total, parent=parent)

    def _job(self, name, hour, reads, output, outcome, code, parent):
        if outcome:
            reason = "disk full" if outcome == "failed" else None
            start = at(hour, days=self.day)
            run = self.run(name, start, reads, [output], outcome=outcome, reason=reason, job_facets=code, parent=parent)
            self.runs[name, self.day] = run.run.run_id
