"""The manual's links and names are true of the code, and none of its examples goes without a test."""

import ast
import pkgutil
import re
import shlex
from pathlib import Path

import pytest
import yaml

from dev.story import CHECKOUT
from runlink.airflow.provider import OPTIONS
from runlink.cli.main import COMMANDS, build_app
from tests.docs.manual import PAGES, blocks, example, shell

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)

NOT_RUN = {
    ("README", "Runlink", "dev/test"): "It makes virtualenvs and runs this suite. test_on_airflow.py runs the demo.",
    ("README", "Runlink", "pip install"): "It needs a package index. tests/test_installed.py installs the wheel.",
    ("tutorial", "1. Install"): "The same.",
    ("limits", "Versions", "dev.versions"): "It installs three versions of Airflow.",
    ("producers", "Spark", "properties"): "It needs Spark.",
    ("producers", "Spark", "yaml"): "It needs Flink.",
    ("producers", "Dagster", "yaml"): "It needs Dagster. `python -m dev.record_dagster` runs it.",
    ("architecture", "Architecture", "text"): "It is a drawing.",
}
PARSERS = {
    "sh": lambda text: shell(f"bash -n -c {shlex.quote(text)} && echo parsed"),
    "properties": lambda text: dict(line.split("=") for line in text.splitlines()),
    "yaml": yaml.safe_load,
    "text": str,
}


def examples_in_tests(page):
    sources = (path.read_text() for path in (CHECKOUT / "tests").rglob("test_*.py") if path != Path(__file__))
    trees = (ast.parse(source) for source in sources if f'example("{page}"' in source and "docs.manual" in source)
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    places = [tuple(map(ast.literal_eval, call.args)) for call in calls if ast.unparse(call.func) == "example"]
    return {example(*place) for place in [*places, *NOT_RUN] if place[0] == page}


@pytest.mark.parametrize("page", PAGES)
def test_every_block_has_a_test(page):
    tested = examples_in_tests(page)
    assert [block for block in blocks(page) if block not in tested] == [], "Run these from a test."


@pytest.mark.parametrize("place", NOT_RUN, ids=" ".join)
def test_a_block_that_cannot_run_here_parses(place):
    block = example(*place)
    assert PARSERS[block.language](block.text)


def test_no_two_pages_share_a_name():
    assert len(PAGES) == len([CHECKOUT / "README.md", *(CHECKOUT / "docs").rglob("*.md")])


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
    top = build_app(list(COMMANDS))
    for name, rest in re.findall(r"(?:^|\$ |`|\| )runlink ([a-z]+)([^`|\n]*)", page.read_text(), re.MULTILINE):
        command = top.commands[name]
        for word in rest.split()[:1]:
            command = getattr(command, "commands", {}).get(word, command)
        known = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"(?<!\S)--[a-z-]+", rest.partition(" -- ")[0])) <= known | {"--help"}, name + rest


def test_reference_lists_every_setting_command_and_facet():
    listed = set(re.findall(r"`(\w+)[ `]", PAGES["reference"].read_text()))
    facets = {path.stem for path in (CHECKOUT / "src/runlink/core/schemas").iterdir()}
    assert {*OPTIONS, *COMMANDS, *facets} <= listed


def test_reference_lists_python_names_that_exist():
    names = re.findall(r"`(runlink\.[\w.]+)`", PAGES["reference"].read_text())
    assert {callable(pkgutil.resolve_name(name)) for name in names} == {True}
