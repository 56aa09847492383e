"""`explain` on a real dbt project with a semantic layer, built twice with an edit between."""

import asyncio
import json
import os
import subprocess

import duckdb
import pytest
from mcp import Client, StdioServerParameters

from runlink.answers.ask import ask
from runlink.answers.explain import explain
from runlink.answers.impact import impact
from runlink.answers.why import why
from runlink.core.errors import RunlinkError
from runlink.render.explain import markdown
from tests.docs.manual import example
from tests.support.cli import RUNLINK, runlink, runlink_json
from tests.support.dbt import commit_all, write_files
from tests.support.formulas import as_sql
from tests.support.server import app_client

LAYER = """
sources: [{name: raw, schema: main, tables: [{name: raw_rides}, {name: raw_zones}, {name: raw_tips}]}]
models:
  - name: days
    time_spine: {standard_granularity_column: day}
    columns: [{name: day, granularity: day}]
  - name: takings
    description: One row for each day and zone.
    config: {meta: {owner: finance}}
    columns:
      - {name: net, description: Fees after the <b>platform's</b> share., data_tests: [not_null]}
semantic_models:
  - name: rides
    model: ref('rides')
    defaults: {agg_time_dimension: began_on}
    entities: [{name: ride, type: primary, expr: ride_id}, {name: zone, type: foreign, expr: zone_id}]
    dimensions: [{name: began_on, expr: day, type: time, type_params: {time_granularity: day}}]
    measures: [{name: fee_sum, agg: sum, expr: fee}, {name: tip_sum, agg: sum, expr: tip}]
  - name: zones
    model: ref('stg_zones')
    entities: [{name: zone, type: primary, expr: zone_id}]
    dimensions: [{name: borough, type: categorical}]
metrics:
  - {name: fees, label: Fees, type: simple, type_params: {measure: fee_sum}}
  - {name: tips, label: Tips, type: simple, type_params: {measure: tip_sum}}
  - name: bronx_tips
    label: Bronx tips
    type: simple
    type_params: {measure: tip_sum}
    filter: "{{ Dimension('zone__borough') }} = 'Bronx'"
  - {name: tip_rate, label: Rate, type: ratio, type_params: {numerator: tips, denominator: fees}}
  - name: fees_in_cents
    label: Cents
    type: derived
    type_params: {expr: taken * 100, metrics: [{name: fees, alias: taken}]}
saved_queries:
  - {name: tipping, query_params: {metrics: [tips, bronx_tips]}}
exposures:
  - {name: fee_board, type: dashboard, owner: {name: cfo}, depends_on: [metric('fees_in_cents')]}
  - {name: tip_board, type: dashboard, owner: {name: coo}, depends_on: [metric('tips')]}
"""
MODELS = {
    "days": "select date '2027-01-01' as day",
    "stg_zones": "select id as zone_id, borough from {{ source('raw', 'raw_zones') }}",
    "stg_rides": """with source as (select * from {{ source('raw', 'raw_rides') }}),
        renamed as (select id as ride_id, zone as zone_id, began::date as day, cents / 100 as fee, status from source)
        select * from renamed where status <> 'test'""",
    "paid_rides": "select ride_id, zone_id, day, fee from {{ ref('stg_rides') }}",
    "rides": """with tips as (select ride, sum(amount) as tip from {{ source('raw', 'raw_tips') }} group by 1),
        final as (
            select r.*, coalesce(tips.tip, 0) as tip, rank() over (partition by day order by fee) as place
            from {{ ref('paid_rides') }} r left join tips on tips.ride = r.ride_id
        ) select * from final""",
    "takings": """with shares as (select day, zone_id, fee * 0.8 as kept, tip from {{ ref('rides') }} where fee > 1)
        select day, borough, sum(kept) as net, max(tip) as best_tip, count(*) as rides
        from shares join {{ ref('stg_zones') }} using (zone_id) group by 1, 2""",
}
LOAD = """
create table raw_zones as from (values (0, 'Bronx'), (1, 'Queens')) t(id, borough);
create table raw_tips as select n // 2 as ride, n % 4 as amount from range(90) t(n);
create table raw_rides as select n as id, n % 2 as zone, timestamp '2026-12-01' + to_days((n % 3)::int) as began,
    50 * (n % 17) as cents, if(n % 10 = 0, 'test', 'paid') as status from range(120) t(n);
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = write_files(
        tmp_path_factory.mktemp("explain"),
        {
            "dbt_project.yml": "name: taxi\nprofile: taxi",
            "profiles.yml": "taxi: {target: a, outputs: {a: {type: duckdb, path: taxi.duckdb}}}",
            ".gitignore": "target\nlogs\nhome\n*.duckdb\n.user.yml",
            "models/layer.yml": LAYER,
            **{f"models/{name}.sql": sql for name, sql in MODELS.items()},
        },
    )
    with duckdb.connect(folder / "taxi.duckdb") as database:
        database.execute(LOAD)
    env = os.environ | {
        "RUNLINK_HOME": str(folder / "home"),
        "RUNLINK_MEASURE": "true",
        "RUNLINK_MEASURE_SECONDS": "200",
    }
    commit_all(folder)
    runlink("dbt", "run", "--", "build", cwd=folder, env=env)
    write_files(folder, {"models/stg_rides.sql": MODELS["stg_rides"].replace("/ 100", "/ 10")})
    commit_all(folder)
    runlink("dbt", "run", "--", "build", cwd=folder, env=env)
    return folder


@pytest.fixture
def taxi(built, monkeypatch):
    monkeypatch.setenv("RUNLINK_HOME", str(built / "home"))
    return built


def columns(sources):
    return {f"{source.name.rpartition('.')[2]}.{column}" for source in sources for column in source.columns}


def test_a_column_is_followed_to_its_sources_with_ctes_resolved_and_copies_folded(taxi):
    answer = ask(explain, "takings", "NET")
    top, rides, staging = answer.steps
    assert [formula.expression for formula in top.selects[0].formulas] == ["sum(rides.fee * 0.8)"]
    assert [clause.keyword for clause in top.selects[0].clauses] == ["from", "join", "where", "group by"]
    assert columns(top.value_inputs) == {"rides.fee"}
    assert columns(top.row_inputs) == {"rides.day", "rides.zone_id", "stg_zones.borough", "stg_zones.zone_id"}
    assert (rides.name, columns(staging.passed_to)) == ("taxi.main.rides", {"paid_rides.fee"})
    assert staging.selects[0].formulas[0].expression == "cents / 10"
    assert columns(answer.value_sources) == {"raw_rides.cents"}
    assert "raw_rides.status" in columns(answer.row_sources)


def test_the_printed_formulas_give_each_columns_values(taxi):
    with duckdb.connect(taxi / "taxi.duckdb", read_only=True) as database:
        for model in MODELS:
            for column in (row[0] for row in database.execute(f"describe {model}").fetchall()):
                for step in ask(explain, f"main.{model}", column).steps:
                    wanted = ", ".join(step.columns)
                    printed = database.execute(f"select {wanted} from ({as_sql(step.selects)})").fetchall()
                    assert sorted(printed) == sorted(database.execute(f"select {wanted} from {step.name}").fetchall())


def test_the_text_gives_the_description_owner_checks_figures_and_commit(taxi):
    head = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=taxi, text=True).strip()
    text = runlink("explain", "takings", "-c", "net").stdout
    with duckdb.connect(taxi / "taxi.duckdb", read_only=True) as database:
        (total,) = database.execute("select sum(net) from takings").fetchone()
    for part in ("platform's", "Owner: finance", "not_null_takings_net passed", f"6 rows, 0 nulls, sum {total:,.0f}"):
        assert part in text
    (changed,) = (line for line in text.splitlines() if line.startswith("Last changed"))
    assert all(part in changed for part in ("in stg_rides", f'{head} "Start" (test)', "cents / 100 became cents / 10"))
    assert "net = sum(rides.fee * 0.8)" in text
    assert " 1 rows" not in text


def test_an_edit_to_another_column_is_not_this_ones_last_change(taxi):
    assert ask(explain, "stg_rides", "day").last_change is None


def test_a_past_time_gives_the_formula_of_that_time(taxi):
    changed = ask(explain, "stg_rides", "fee").last_change.at
    first = min(run["ended_at"] for run in runlink_json("runs", "model.taxi.stg_rides"))
    (step,) = runlink_json("explain", "stg_rides", "-c", "fee", "--at", first)["steps"]
    assert (step["selects"][0]["formulas"][0]["expression"], first < changed.isoformat()) == ("cents / 100", True)


def test_with_no_column_it_describes_the_table_over_http_and_as_markdown(taxi):
    with app_client() as client:
        answer = client.get("/api/v1/answers/explain", params={"dataset": "takings"}).raise_for_status().json()
    assert answer["description"] == "One row for each day and zone."
    assert [column["name"] for column in answer["columns"]] == ["day", "borough", "net", "best_tip", "rides"]
    assert "&lt;b&gt;platform's" in markdown(ask(explain, "takings"))


def test_a_mistyped_column_gets_the_nearest(taxi):
    with pytest.raises(RunlinkError, match=r"(?s)no known column 'nett'.*net"):
        ask(explain, "takings", "nett")


@pytest.mark.parametrize(
    ("start", "column", "reached"),
    [
        ("main.rides", "fee", {"fees", "tip_rate", "fees_in_cents", "fee_board"}),
        ("main.rides", "tip", {"tips", "bronx_tips", "tip_rate", "tipping", "tip_board"}),
        ("stg_zones", "borough", {"bronx_tips", "tipping"}),
        ("main.rides", "place", set()),
    ],
)
def test_a_column_reaches_only_the_metrics_that_use_it(taxi, start, column, reached):
    kinds = ("metric", "saved_query", "dashboard")
    assert {it.name.partition(".")[2] for it in ask(impact, start, column).datasets if it.kind in kinds} == reached


def test_an_agent_gets_from_a_dashboards_name_to_the_commit_behind_its_incident(taxi):
    async def investigate():
        async with Client(StdioServerParameters(command=RUNLINK, args=["mcp"], env=dict(os.environ))) as agent:

            async def call(tool, **arguments):
                (block,) = (await agent.call_tool(tool, arguments)).content
                assert len(block.text) <= 6000
                answer = json.loads(block.text)
                return answer["answer"] if "cut" in answer else answer

            tools = {tool.name: tool.annotations.read_only_hint for tool in (await agent.list_tools()).tools}
            (board,) = (await call("search", query="Fee Borad"))["datasets"]
            mistake = await agent.call_tool("explain", {"dataset": "nowhere"})
            return tools, await call("incidents"), await call("why", dataset=board["dataset"]), mistake

    tools, incidents, cause, mistake = asyncio.run(investigate())
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=taxi, text=True).strip()
    assert all(tools.values()) and {"search", "explain", "impact", "why", "incidents"} <= tools.keys()
    assert [it["dataset"].rpartition(".")[2] for it in incidents] == ["stg_rides"]
    assert [commit["sha"] for commit in cause["suspects"][0]["code"]["commits"]] == [head]
    assert mistake.is_error and "No dataset is named 'nowhere'" in mistake.content[0].text


def test_why_takes_a_metric(taxi):
    assert ask(why, "metric.fees").cause.name == "taxi.main.stg_rides"


def test_the_manuals_examples_are_true(taxi):
    example("explain", "Explain").run()
    assert json.loads(example("explain", "Coding agents").text)["mcpServers"]["runlink"]["args"] == ["mcp"]


def test_a_metric_and_a_dashboard_are_explained(taxi):
    answer = ask(explain, "fees_in_cents")
    formulas = [step.selects[0].formulas[0].expression.replace('"', "") for step in answer.steps]
    assert (formulas[:2], columns(answer.value_sources)) == (["fees * 100", "sum(fee_sum)"], {"raw_rides.cents"})
    (step,) = json.loads(runlink("explain", "fee_board", "--json").stdout)["steps"]
    assert [source["name"] for source in step["value_inputs"]] == ["metric.fees_in_cents"]
