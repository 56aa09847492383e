"""The manual's links, commands, imports and first example are true of the code."""

import ast
import json
import pkgutil
import re
import shutil
import subprocess
import sys

import pytest
import typer

from dev.cluster import Cluster
from dev.story import CHECKOUT
from runlink.airflow.provider import OPTIONS
from runlink.cli.main import COMMANDS, build_app
from tests.support.cli import runlink, runlink_json

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

SAVE_CHECKPOINT = """
import sqlite3, sys
import great_expectations as gx

with sqlite3.connect(f"{sys.argv[1]}/kpi.db") as database:
    database.execute("create table revenue as select 1 as amount")
context = gx.get_context(mode="file", project_root_dir=sys.argv[1])
source = context.data_sources.add_sqlite("kpi", connection_string=f"sqlite:///{sys.argv[1]}/kpi.db")
batch = source.add_table_asset("revenue", table_name="revenue").add_batch_definition_whole_table("all")
suite = context.suites.add(gx.ExpectationSuite("rows", [gx.expectations.ExpectTableRowCountToEqual(value=1)]))
validation = context.validation_definitions.add(gx.ValidationDefinition(name="rows", data=batch, suite=suite))
context.checkpoints.add(gx.Checkpoint(name="revenue", validation_definitions=[validation]))
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_commands_and_their_options_exist(page):
    top = typer.main.get_command(build_app(list(COMMANDS)))
    for name, rest in re.findall(r"(?:^|\$ |`|\| )runlink ([a-z]+)([^`|\n]*)", page.read_text(), re.MULTILINE):
        command = top.commands[name]
        for word in rest.split()[:1]:
            command = getattr(command, "commands", {}).get(word, command)
        known = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"(?<!\S)--[a-z-]+", rest.partition(" -- ")[0])) <= known | {"--help"}, name + rest


@each_page
def test_python_examples_import_what_exists(page):
    imports = [
        line for block in blocks(page, "python") for line in block.splitlines() if line.startswith("from runlink")
    ]
    for statement in ast.parse("\n".join(imports)).body:
        for name in statement.names:
            assert pkgutil.resolve_name(f"{statement.module}:{name.name}") is not None


def test_reference_lists_every_setting_command_and_facet():
    listed = set(re.findall(r"`(\w+)[ `]", (CHECKOUT / "docs" / "reference.md").read_text()))
    facets = {path.stem for path in (CHECKOUT / "src/runlink/core/schemas").iterdir()}
    assert {*OPTIONS, *COMMANDS, *facets} <= listed


def test_readme_dag_runs_and_its_questions_are_answered(tmp_path):
    import duckdb

    project, quality, dags = (tmp_path / name for name in ("shop", "quality", "dags"))
    shutil.copytree(CHECKOUT / "dev" / "shop", project)
    quality.mkdir()
    dags.mkdir()
    with duckdb.connect(tmp_path / "shop.duckdb") as database:
        database.execute((project / "load.sql").read_text())
    subprocess.run([sys.executable, "-c", SAVE_CHECKPOINT, quality], check=True)
    (dags / "revenue.py").write_text(blocks(PAGES[0], "python")[0].replace("/opt", str(tmp_path)))
    airflow = Cluster(tmp_path / "airflow", dags, {"SHOP_DB": str(tmp_path / "shop.duckdb")})
    airflow.migrate()

    airflow.cli("dags", "test", "revenue")

    (validate,) = runlink_json("runs", "revenue.validate", env=airflow.env)
    (table,) = runlink_json("show", validate["run_id"], env=airflow.env)["checked"]
    assert [check["outcome"] for check in table["checks"]] == ["passed"]
    questions = re.findall(r"`runlink ((?:impact|why|backfill) [^`]*)`", PAGES[0].read_text())
    impact, why, _ = (json.loads(runlink(*line.split(), "--json", env=airflow.env).stdout) for line in questions)
    assert "shop.analytics.daily_revenue" in [dataset["name"] for dataset in impact["datasets"]]
    assert why["suspects"] == []
