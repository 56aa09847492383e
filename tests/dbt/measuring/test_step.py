"""Real dbt builds, on DuckDB and PostgreSQL."""

import json
import signal
import subprocess
import time

import duckdb
import psycopg
import pytest

from runlink.core.figures import FACET, category_key, load_figures, read_figures
from tests.support.cli import RUNLINK, runlink
from tests.support.dbt import held_env, take_events, write_files
from tests.support.measuring import day, postgres_target

LOAD = f"""
create schema raw;
create table raw.orders as
select i as id, i % 20 + 1 as "Amount", i % 5 * 1000 as salary,
    case when i % 4 = 0 then 'returned' else 'paid' end as status,
    timestamp '{day(1)} 08:00' - (i - i % 20) / 20 * interval '1 day' as ordered_at
from generate_series(0, 199) as numbers(i);
"""
SOURCES = """
sources:
  - name: raw
    tables:
      - {name: orders, columns: [{name: salary, tags: [pii]}]}
      - {name: missing}
"""
FILES = {
    "dbt_project.yml": """
name: shop
profile: shop
on-run-start: ["create table if not exists starts (n int)", "insert into starts values (1)"]
models: {shop: {+schema: "{{ var('area') }}"}}
""",
    "macros/schemas.sql": "{% macro generate_schema_name(name, node) %}{{ name or 'seeds' }}{% endmacro %}",
    "seeds/rates.csv": "currency,rate\nEUR,1.1\n",
    "models/sources.yml": SOURCES,
    "models/stg.sql": """select id, "Amount" as amount, salary / 12 as pay, status, ordered_at
        from {{ source('raw', 'orders') }}""",
    "models/paid.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('stg') }} where status = 'paid'",
    "models/kept.sql": "{{ config(materialized='incremental', unique_key='id') }} select * from {{ ref('paid') }}",
    "models/revenue.sql": """{{ config(materialized='table') }}
        select cast(ordered_at as date) as day, sum(amount) as revenue from {{ ref('kept') }} group by 1""",
    "models/secret.sql": "{{ config(meta={'runlink': {'measure': false}}) }} select * from {{ ref('rates') }}",
    "models/unreadable.sql": "select cast(status as int) as n from {{ ref('stg') }}",
    "models/failing.sql": "select * from {{ source('raw', 'missing') }}",
}


def default_env(folder, **more):
    env = held_env(folder / "home", RUNLINK_MEASURE_SECONDS="200") | more
    del env["RUNLINK_MEASURE"]
    return env


def build(folder, *arguments, code=0, **more):
    words = ["dbt", "run", "--", *arguments, "--vars", "{area: marts}", "--target", "live"]
    done = runlink(*words, cwd=folder, env=default_env(folder, **more), code=code)
    figures = {key.rpartition(".")[2]: found for key, found in load_figures(folder / "target").items()}
    return figures, done


def write_project(folder, target, files=FILES):
    outputs = {"live": target, "other": {"type": "duckdb"}}
    return write_files(folder, files | {"profiles.yml": json.dumps({"shop": {"target": "other", "outputs": outputs}})})


@pytest.fixture(scope="module")
def on_duckdb(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("shop"), {"type": "duckdb", "path": "shop.duckdb", "threads": 2})
    with duckdb.connect(folder / "shop.duckdb") as database:
        database.execute(LOAD)
    figures, _ = build(folder, "build", code=1)
    return folder, figures, take_events(folder / "home")


@pytest.fixture(scope="module")
def on_postgres(tmp_path_factory, postgres):
    name = postgres.new_database()
    with psycopg.connect(postgres.url(name)) as database:
        database.execute(LOAD)
    folder = write_project(tmp_path_factory.mktemp("shop"), postgres_target(postgres, name))
    figures, _ = build(folder, "build", code=1)
    return folder, figures, take_events(folder / "home")


@pytest.fixture(params=["on_duckdb", "on_postgres"])
def figures(request):
    return request.getfixturevalue(request.param)[1]


def test_by_default_what_a_failed_build_made_and_read_is_measured(figures):
    assert {name: (it.kind, it.rows, it.not_measured) for name, it in figures.items()} == {
        "orders": ("source", 200, None),
        "missing": ("source", None, "unreadable"),
        "rates": ("seed", 1, None),
        "stg": ("view", 200, None),
        "kept": ("incremental", 150, None),
        "revenue": ("table", 10, None),
        "secret": ("view", None, "off"),
        "unreadable": ("view", None, "unreadable"),
    }
    assert figures["rates"].seed_hash
    assert figures["rates"].columns["rate"].sum is None


def test_the_time_column_is_traced_from_the_source_to_the_daily_totals(figures):
    times = [figures[name].time_column for name in ("orders", "kept", "revenue")]

    assert [(it.name, it.chosen_by, it.grouped) for it in times] == [
        ("ordered_at", "values", False),
        ("ordered_at", "lineage", False),
        ("day", "lineage", True),
    ]
    assert figures["orders"].days.sums["Amount"] == [210] * 10
    assert figures["kept"].days.sums["amount"] == figures["revenue"].days.sums["revenue"] == [165] * 10
    assert figures["revenue"].newest_day == day(1)


def test_personal_data_is_followed_and_only_the_projects_own_words_are_shown(figures):
    assert [set(figures[name].days.sums) for name in ("orders", "stg", "kept")] == [{"Amount"}, {"amount"}, {"amount"}]
    assert figures["stg"].columns["status"].categories == {category_key("paid"): 150, category_key("returned"): 50}
    assert figures["stg"].labels == {category_key("paid"): "paid"}


def test_figures_travel_on_the_run_that_wrote_or_read_the_table(on_duckdb):
    _, figures, events = on_duckdb
    start, end = events.of("model.shop.stg")[0], events.closing("model.shop.stg")
    read, wrote = (event for event in events.of("model.shop.stg") if event["eventType"] == "OTHER")

    assert read["run"]["runId"] == wrote["run"]["runId"] == end["run"]["runId"]
    assert start["eventTime"] <= read["eventTime"] < wrote["eventTime"] == end["eventTime"]
    assert read_figures(read["inputs"][0]["inputFacets"][FACET]) == figures["orders"]
    assert read_figures(wrote["outputs"][0]["outputFacets"][FACET]) == figures["stg"]
    assert wrote["outputs"][0]["facets"]["dataQualityMetrics"]["columnMetrics"]["amount"]["sum"] == 2100


def test_no_hook_runs_again_and_dbts_own_files_show_no_trace(on_duckdb):
    folder = on_duckdb[0]
    with duckdb.connect(folder / "shop.duckdb", read_only=True) as database:
        assert database.execute("select count(*) from starts").fetchone() == (1,)
    assert (folder / "logs/dbt.log").read_text().count("Running with dbt") <= 1
    assert "runlink: measuring" not in (folder / "logs/dbt.log").read_text()
    assert json.loads((folder / "target/run_results.json").read_text())["args"]["which"] == "build"


@pytest.mark.parametrize("remembers", [True, False])
def test_a_model_built_alone_still_keeps_personal_data_out(on_postgres, tmp_path, remembers):
    elsewhere = {} if remembers else {"RUNLINK_ARTIFACTS": str(tmp_path)}
    figures, _ = build(on_postgres[0], "run", "--select", "kept", "--full-refresh", **elsewhere)

    assert list(figures) == ["kept"]
    assert figures["kept"].full_refresh
    assert figures["kept"].columns["pay"].sum is None
    assert figures["kept"].days == (on_postgres[1]["kept"].days if remembers else None)


def test_an_empty_build_is_not_taken_for_lost_rows(on_postgres):
    figures, _ = build(on_postgres[0], "run", "--select", "revenue", "--empty")

    assert {name: it.not_measured for name, it in figures.items()} == {"revenue": "empty"}


def test_a_signal_while_measuring_cancels_the_query_and_leaves_the_result(tmp_path, postgres):
    name = postgres.new_database()
    files = {"dbt_project.yml": "name: shop\nprofile: shop", "models/quick.sql": "select 1 as n"}
    files["models/slow.sql"] = "select n from {{ ref('quick') }}, pg_sleep(500)"
    write_project(tmp_path, postgres_target(postgres, name) | {"threads": 1}, files)
    sleeping = f"select count(*) from pg_stat_activity where datname = '{name}' and wait_event = 'PgSleep'"
    command = [RUNLINK, "dbt", "run", "--", "run", "--target", "live"]

    with (
        subprocess.Popen(command, cwd=tmp_path, env=default_env(tmp_path)) as process,
        psycopg.connect(postgres.url(), autocommit=True) as watcher,
    ):
        while process.poll() is None and watcher.execute(sleeping).fetchone() == (0,):
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
        while watcher.execute(sleeping).fetchone() != (0,):
            time.sleep(0.1)

    figures = load_figures(tmp_path / "target")
    assert (figures["model.shop.quick"].rows, figures["model.shop.slow"].not_measured) == (1, "time")
