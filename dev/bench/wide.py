"""Times every command, API route and page on 10,000 and on 100,000 datasets, in the middle of an incident.

The stores are those of `dev.bench.incident`. The fan-out and the wide tables grow tenfold with the store; a domain and
the chain stay at 1,000. So a ratio near 10 is right where the answer grows, and near 1 elsewhere. No peer is run.

python -m dev.bench.wide [WORD...]    # only the lines that hold one of these words
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from dev.bench.harness import RUNLINK
from dev.bench.incident import BAD_DAY, CHAIN_END, WIDE_END, WIDE_MIDDLE, WIDE_TOP, dag_run, incident_home
from dev.bench.upkeep import querylog_arguments, run
from dev.bench.warehouse import CHAIN, HUB, NAMESPACE, root, table
from runlink.cli.main import COMMANDS
from runlink.core.context import RunContext, RunRef, derive_run_id
from runlink.core.events import Run, dataset_entry
from runlink.core.facets import Json
from runlink.core.names import Dataset
from runlink.delivery.outbox import Outbox
from runlink.web.pages.routes import router as pages
from tests.support.server import Server, serving

SIZES = (10_000, 100_000)
# By `check`, `dbt_ingest`, `explain` and `ingest`, or by another way in to the same code.
TIMED_ELSEWHERE = {"check", "dbt", "explain", "search", "reindex", "serve", "mcp", "ack", "accept"}
TIMED_ELSEWHERE |= {"GET /api/v1/answers/stored_figures", "POST /api/v1/prune"}

API = "/api/v1"
BEHIND = "until its background answer is ready"
SINCE, NOON = BAD_DAY.isoformat()[:10], (BAD_DAY + timedelta(hours=10)).isoformat()[:16]
BIG_RUN = dag_run("hub").run_id
TOPS = {"a domain": root(0), "all checks failed": root(1), "views": root(2), "chain": CHAIN, "fan-out": HUB}
ENDS = {
    "a domain": table(0, 985),
    "all checks failed": table(1, 985),
    "views": table(2, 985),
    "failed runs": table(3, 985),
    "chain": CHAIN_END,
    "fan-out": "prod.reports.report_00500",
    "wide": WIDE_END,
}


class Site:
    """A copy of one store, with its server."""

    def __init__(self, datasets: int, home: Path, server: Server) -> None:
        self.datasets = datasets
        self.home = home
        self.client = server.client
        self._numbers = count()

    def run(self, *arguments: object) -> None:
        run(self.home, *arguments)

    def get(self, url: str) -> None:
        with self.client.stream("GET", url) as response:
            for _ in response.raise_for_status().iter_raw():
                pass

    def new_events(self, number: int) -> list[Json]:
        def event(name: str) -> Json:
            context = RunContext(RunRef("bench", name, derive_run_id(BAD_DAY, name)))
            ends = [dataset_entry(Dataset(NAMESPACE, root(7)))], [dataset_entry(Dataset(NAMESPACE, name))]
            return Run(context, {}, {}, *ends).closed(BAD_DAY, "succeeded")

        return [event(f"prod.new.table_{next(self._numbers)}") for _ in range(number)]


Action = Callable[[], object]


class Case(NamedTuple):
    covers: str
    """A command, or a method and the path of a route."""
    shape: str
    prepare: Callable[[Site], Action]
    """Returns what to time."""
    repeats: int = 3


def command(name: str, shape: str, *arguments: str, repeats: int = 3) -> Case:
    return Case(name, shape, lambda site: partial(site.run, name, *arguments), repeats)


def get(route: str, shape: str = "", query: str = "", **parts: str) -> Case:
    path = route.format_map({key: quote(value, safe="") for key, value in parts.items()})
    return Case(f"GET {route}", shape, lambda site: partial(site.get, f"{path}?{query}"))


def page_cases() -> Iterator[Case]:
    yield from _in_background("/", "incidents now")
    yield get("/ended")
    for shape, name in (TOPS | {"a failed run": table(3, 5)}).items():
        yield Case("GET /incident", shape, partial(_incident, name))
    yield from _in_background("/datasets", "<select")
    yield get("/datasets", "far down the list", "page=90")
    yield get("/datasets", "filtered", "database=prod&tier=2&status=no+known+fault&page=2")
    yield from _in_background("/coverage", "Gaps in the graph")
    for words in ("domain_003.table_517", "amount", "feature_1", "team_domain_003"):
        yield get("/search", words, f"q={words}")
    for shape, name in TOPS.items():
        yield get("/dataset", f"top of {shape}", f"dataset={name}")
        yield get("/impact", shape, f"dataset={name}")
        yield get("/impact.csv", shape, f"dataset={name}")
    for shape, name in ENDS.items():
        yield get("/dataset", f"end of {shape}", f"dataset={name}")
        for route in ("/why", "/explain", "/checks"):
            yield get(route, shape, f"dataset={name}")
    for shape, name in {"a domain": root(0), "chain": CHAIN_END, "fan-out": HUB, "wide": WIDE_MIDDLE}.items():
        yield get("/graph", f"a column of {shape}", f"dataset={name}&column=id")
    yield get("/impact", "a column of wide", f"dataset={WIDE_TOP}&column=id")
    yield get("/impact", "upstream of chain", f"dataset={CHAIN_END}&direction=upstream")
    yield get("/runs")
    yield get("/runs", "every one", "all=1")
    yield get("/run", "fan-out", f"id={BIG_RUN}")
    yield Case("GET /run", "end of chain", lambda site: partial(site.get, f"/run?id={_last_run(site)}"))
    yield get("/compare", "fan-out", f"id={BIG_RUN}&other={BIG_RUN}")
    yield from _in_background("/sla", "Last 7 days")
    yield get("/static/pages.js")
    yield Case("POST /incident", "fan-out", _acknowledge)


def _in_background(path: str, sign: str) -> Iterator[Case]:
    """`sign` is on the page once its answer is ready."""
    yield get(path, "the first request")._replace(repeats=1)
    yield Case(f"GET {path}", BEHIND, partial(_until_ready, path, sign), 1)
    yield get(path)


def _incident(cause: str, site: Site) -> Action:
    return partial(site.get, f"/incident?id={_incident_of(cause, site)}")


def _acknowledge(site: Site) -> Action:
    address = f"/incident?id={_incident_of(HUB, site)}"
    return lambda: site.client.post(address, data={"action": "ack"}, follow_redirects=True).raise_for_status()


def _incident_of(cause: str, site: Site) -> str:
    """From Health, which keeps its answer."""
    _until_ready("/", "incidents now", site)()
    listed = site.client.get("/").text
    (key,) = re.findall(rf'%23{re.escape(cause)}"(?:(?!<article).)*?incident\?id=(\w+)"', listed, re.DOTALL)[:1]
    return key


def api_cases() -> Iterator[Case]:
    yield get(f"{API}/health")
    for route in (f"{API}/answers", API):
        yield get(f"{route}/impact", "a domain", f"dataset={root(0)}")
        yield get(f"{route}/incidents")
        yield get(f"{route}/upstream", "chain", f"dataset={CHAIN_END}")
    yield get(f"{API}/answers/backfill", "a domain", f"dataset={root(0)}&since={SINCE}")
    yield get(f"{API}/answers/coverage")
    yield get(f"{API}/answers/explain", "chain", f"dataset={CHAIN_END}&column=id")
    yield get(f"{API}/answers/search", "", "query=amount")
    yield Case(
        f"GET {API}/answers/incident",
        "chain",
        lambda site: partial(site.get, f"{API}/answers/incident?incident={_incident_of(CHAIN, site)}"),
    )
    yield get(f"{API}/answers/health")
    yield get(f"{API}/answers/health", "end of chain", f"dataset={CHAIN_END}")
    yield get(f"{API}/answers/runs", "100", "limit=100")
    yield get(f"{API}/answers/show", "fan-out", f"run_id={BIG_RUN}")
    yield get(f"{API}/answers/sla", "", f"at={NOON}")
    yield get(f"{API}/answers/stored_downstream", "a domain", f"project=shop&jobs=model.{root(0)}&tables=")
    yield get(f"{API}/answers/why", "a column of wide", f"dataset={WIDE_END}&column=id")
    yield get(f"{API}/export")


def marquez_cases() -> Iterator[Case]:
    space, job = f"{API}/namespaces/{{namespace}}", f"model.{CHAIN_END}"
    yield get(f"{API}/namespaces")
    yield get(space, namespace=NAMESPACE)
    yield get(f"{space}/datasets", "", "offset=9000", namespace=NAMESPACE)
    for route in ("/datasets/{name}", "/datasets/{name}/versions"):
        yield get(space + route, "wide", namespace=NAMESPACE, name=WIDE_END)
    yield Case(f"GET {space}/datasets/{{name}}/versions/{{version}}", "wide", _version)
    yield get(f"{API}/jobs", "", "offset=9000")
    yield get(f"{space}/jobs", "", "offset=9000", namespace="bench")
    for route in ("/jobs/{name}", "/jobs/{name}/runs"):
        yield get(space + route, namespace="bench", name=job)
    yield get(f"{API}/jobs/runs/{{run_id}}", run_id=BIG_RUN)
    yield get(f"{API}/jobs/runs/{{run_id}}/facets", "", "type=run", run_id=BIG_RUN)
    for shape in ("a domain", "chain", "fan-out"):
        yield get(f"{API}/lineage", shape, f"nodeId=dataset:{NAMESPACE}:{TOPS[shape]}")
    for shape, node in {
        "a domain": f"datasetField:{NAMESPACE}:{root(0)}:id",
        "wide": f"dataset:{NAMESPACE}:{WIDE_TOP}",
    }.items():
        yield get(f"{API}/column-lineage", shape, f"nodeId={node}&withDownstream=true")
    yield get(f"{API}/search", "", "q=table_5")
    yield get(f"{API}/events/lineage")


def reading_commands() -> Iterator[Case]:
    yield command("doctor", "")
    yield command("runs", "")
    yield command("incidents", "")
    yield command("show", "fan-out", BIG_RUN)
    for shape in ("chain", "fan-out"):
        yield command("impact", shape, TOPS[shape])
    yield command("impact", "a column of wide", WIDE_TOP, "--column", "id")
    yield command("upstream", "chain", CHAIN_END)
    for shape in ("all checks failed", "chain", "fan-out"):
        yield command("why", shape, ENDS[shape])
    for shape in ("views", "chain", "fan-out"):
        yield command("backfill", shape, TOPS[shape], "--since", SINCE)
    yield command("sla", "", "--at", NOON)
    yield command("coverage", "")
    yield command("alert", "--dry-run", "--dry-run", "--at", NOON)
    yield command("export", "")


def writing_cases() -> Iterator[Case]:
    """Last, since they change the store. A command is given an event or a query for each ten datasets."""
    yield Case(f"POST {API}/lineage", "", lambda site: _post(site, "/lineage", site.new_events(1)[0]))
    yield Case(f"POST {API}/lineage/batch", "1,000", lambda site: _post(site, "/lineage/batch", site.new_events(1000)))
    yield Case(
        f"POST {API}/incidents/{{incident}}/{{action}}",
        "",
        lambda site: _post(site, f"/incidents/{_incident_of(CHAIN, site)}/ack", {}),
    )
    yield Case("ingest", "", _ingest)
    yield Case("send", "", _send)
    yield Case("querylog", "", _querylog, 1)
    yield command("prune", "all that it may", "--keep-days", "0", repeats=1)


def _until_ready(path: str, sign: str, site: Site) -> Action:
    def wait() -> None:
        while sign not in site.client.get(path).raise_for_status().text:
            time.sleep(0.5)

    return wait


def _last_run(site: Site) -> str:
    return site.client.get(f"{API}/answers/runs?job=model.{CHAIN_END}").json()[0]["run_id"]


def _version(site: Site) -> Action:
    path = f"{API}/namespaces/{quote(NAMESPACE, safe='')}/datasets/{WIDE_END}"
    return partial(site.get, f"{path}/versions/{site.client.get(path).json()['currentVersion']}")


def _post(site: Site, path: str, body: object) -> Action:
    content, headers = msgspec.json.encode(body), {"Content-Type": "application/json"}
    return lambda: site.client.post(API + path, content=content, headers=headers).raise_for_status()


def _ingest(site: Site) -> Action:
    file = site.home / "events.jsonl"
    file.write_bytes(msgspec.json.Encoder().encode_lines(site.new_events(site.datasets // 10)))
    return partial(site.run, "ingest", file)


def _send(site: Site) -> Action:
    """From an outbox of its own, since the server delivers the one in its home."""
    home = site.home / "worker"
    for _ in range(site.datasets // 100):
        Outbox(home).append(site.new_events(10))
    env = os.environ | {"RUNLINK_HOME": str(home), "RUNLINK_STORE": f"sqlite:///{site.home / 'lineage.db'}"}
    return partial(subprocess.run, [RUNLINK, "send"], env=env, stdout=subprocess.DEVNULL, check=True)


def _querylog(site: Site) -> Action:
    return partial(site.run, *querylog_arguments(site.home, site.datasets // 10))


@contextmanager
def site_of(datasets: int) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        home = shutil.copytree(incident_home(datasets), Path(folder) / "home")
        with serving(home=home) as server:
            yield Site(datasets, home, server)


def forgotten(cases: list[Case], site: Site) -> set[str]:
    documented = site.client.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in documented.items() for method in methods}
    routes |= {f"GET {route.path}" for route in pages.routes}
    return (routes | set(COMMANDS)) - TIMED_ELSEWHERE - {case.covers for case in cases}


def milliseconds(case: Case, site: Site) -> float:
    """The median. What takes seconds is run once."""
    times: list[float] = []
    while len(times) < case.repeats and sum(times) < 1.5:
        action, start = case.prepare(site), time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main(words: list[str]) -> None:
    cases = [*page_cases(), *api_cases(), *marquez_cases(), *reading_commands(), *writing_cases()]
    with ExitStack() as stack:
        sites = [stack.enter_context(site_of(datasets)) for datasets in SIZES]
        if missing := forgotten(cases, sites[0]):
            sys.exit(f"Add a case for each of these: {', '.join(sorted(missing))}")
        print(f"{'Targets: a page 300 ms, `why` 1 s':<76}{SIZES[0]:>10,}{SIZES[1]:>10,}   ratio")
        for case in cases:
            label = ", ".join(filter(None, [case.covers, case.shape]))
            if not words or any(word in label for word in words):
                small, large = (milliseconds(case, site) for site in sites)
                print(f"{label:<76}{small:>7.0f} ms{large:>7.0f} ms{large / small:>7.1f}x", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
