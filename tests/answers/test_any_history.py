"""Whatever the history, every question, route and page answers. The lists come from the code, so they grow with it."""

import random
from datetime import timedelta

import pytest

from runlink.alerts import alerts
from runlink.alerts.channels import Channels
from runlink.answers.ask import QUESTIONS
from runlink.answers.backfill import backfill
from runlink.answers.health import health
from runlink.answers.retention import disposable_runs
from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.settings import load_settings
from tests.support.history import NAMESPACE, WAREHOUSE, Story, at, entry, reading
from tests.support.server import app_client

pytestmark = pytest.mark.usefixtures("home")

NAMES = [f"t{n}" for n in range(7)]
CATALOG = """
datasets:
  - {match: t5, tier: 0, sla: {ready_by: "0 6 * * *"}}
  - {match: t6, owner: finance, sla: {max_age: 3h}}
  - {match: never_seen, sla: {max_age: 3h}}
"""
ENDINGS = [{}] * 6 + [
    *({"outcome": outcome} for outcome in ("failed", "skipped", "aborted", None)),
    {"outcome": "failed", "partial": True},
    {"wrote": False},
]


def any_history(rng):
    """Runs with any number of inputs and outputs, loops too, that end in every way; and a few events are lost."""
    story, parents = Story(), [None]

    def dataset(name):
        columns = rng.sample(["id", "amount", "day"], rng.randint(0, 3))
        extras = [
            {},
            facets.custom("runlink_write", keepsRows=True),
            facets.standard("LifecycleStateChangeDatasetFacet", lifecycleStateChange=rng.choice(["DROP", "CREATE"])),
            facets.standard("DataQualityMetricsInputDatasetFacet", rowCount=rng.choice([0, 9, 900]), columnMetrics={}),
        ]
        return entry(
            name,
            schema={column: rng.choice(["int", "text", None]) for column in columns},
            columns=rng.choice([None, {column: [f"{rng.choice(NAMES)}.{column}"] for column in columns}]),
            kind=rng.choice([None, None, "TABLE", "VIEW", "DASHBOARD"]),
            rows=rng.choice([None, 0, 10, 1000]),
            checks=[check()] if rng.random() < 0.1 else (),
            about=rng.choices(extras, [5, 2, 1, 2])[0],
        )

    def check():
        outcome = rng.choice(["passed", "passed", "failed", "failed", "warned", "errored", "skipped"])
        return Check(rng.choice(["unique", "not_null"]), outcome, columns=rng.choice([(), ("id",)]))

    for step in range(rng.choice([3, 20, 60])):
        when, job, dice = at(minutes=step * rng.choice([0, 90, 90, 90])), f"j{rng.randrange(5)}", rng.random()
        reads, writes = (rng.sample(NAMES, rng.randint(0, 2)) for _ in range(2))
        if dice < 0.2:
            story.check(rng.choice(NAMES), when, check(), parent=rng.choice(parents))
        elif dice < 0.27:
            story.declare(job, when, reads, map(dataset, writes))
        elif dice < 0.32:
            parents.append(story.dag("shop", when, **rng.choice(ENDINGS)))
        else:
            about = {"parent": rng.choice(parents), "sha": rng.choice([None, "a" * 40, "b" * 40])}
            about["job_facets"] = facets.sql(rng.choice([None, "select 1 as id", "select 2 as id", "not sql ("]))
            story.run(job, when, reads, map(dataset, writes), **about, **rng.choice(ENDINGS))
    story.events = [event for event in story.events if rng.random() < 0.95]
    return story


def requests(rng, app, runs, incidents):
    """Each GET route, with what it requires and some of what it allows."""
    times = [(at() + timedelta(hours=hours)).isoformat() for hours in (-5, 10, 40, 100)]
    values = {
        **dict.fromkeys(["dataset", "datasets", "q", "text", "query", "name"], NAMES),
        **dict.fromkeys(["id", "run", "run_id"], runs or ["none"]),
        **dict.fromkeys(["at", "since", "until", "good_at"], times),
        "incident": incidents or ["none"],
        "column": ["id", "amount"],
        "job": ["j0", "j1"],
        "namespace": [NAMESPACE, WAREHOUSE.replace("/", "%2F")],
        "nodeId": [f"dataset:{WAREHOUSE}:t1", f"job:{NAMESPACE}:j1", f"datasetField:{WAREHOUSE}:t1:id"],
    }
    for route in routes(app):
        dependant = route.dependant
        for _ in range(3 if dependant.query_params or dependant.path_params else 1):
            path = route.path_format.format_map(
                {it.alias: rng.choice(values.get(it.alias, NAMES)) for it in dependant.path_params}
            )
            query = {
                it.alias: rng.choice(values.get(it.alias, NAMES))
                for it in dependant.query_params
                if it.field_info.is_required() or (it.alias in values and rng.random() < 0.4)
            }
            yield path, query


def routes(app):
    return [it for it in app.routes if hasattr(it, "dependant") and "GET" in it.methods]


@pytest.mark.parametrize("seed", range(8))
def test_every_question_route_and_page_answers(sqlite_store, home, seed):
    rng = random.Random(seed)
    (home / "catalog.yml").write_text(CATALOG)
    story = any_history(rng)
    story.save(sqlite_store)
    runs = [event["run"]["runId"] for event in story.events if "run" in event]
    answered = set()
    with app_client() as client:
        incidents = [it["id"] for it in client.get("/api/v1/incidents?ended=true").json()]
        for key in incidents:
            assert client.get("/api/v1/answers/incident", params={"incident": key}).is_success
            assert client.get("/incident", params={"id": key}).is_success
        for key, action in zip(incidents, ["accept", "ack"], strict=False):
            assert client.post(f"/api/v1/incidents/{key}/{action}").status_code < 500
        for path, query in requests(rng, client.app, runs, incidents):
            response = client.get(path, params=query)
            assert response.status_code < 500, (path, query, response.text)
            answered |= {path} if response.is_success else set()
    with reading(sqlite_store) as history:
        disposable_runs(history, at(days=2))
    settings = load_settings()
    alerts(settings, Channels(home), at(days=2), dry_run=True)
    assert {"/", "/api/v1/answers/health", "/api/v1/answers/sla"} <= answered


def test_the_routes_tried_take_in_every_question():
    with app_client() as client:
        endpoints = {route.path.rpartition("/")[2] for route in routes(client.app)}
    assert set(QUESTIONS) <= endpoints


@pytest.mark.parametrize("outcome", ["failed", "succeeded"])
def test_a_run_with_inputs_and_no_outputs_silences_nothing(store, home, outcome):
    story = Story()
    story.run("load", at(1), [], [entry("revenue", tags={"tier": 0})])
    story.check("revenue", at(2), "failed")
    story.run("export", at(3), ["revenue"], [], outcome=outcome)
    with reading(story.save(store)) as history:
        assert [it.name for it in health(history, at=at(4)).problems] == ["revenue"]
        assert len(backfill(history, "revenue", at(0)).versions) == 1
    assert [it.title for it in alerts(load_settings(), Channels(home), at(4), dry_run=True)] == ["revenue is bad"]
