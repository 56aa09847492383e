import subprocess

import jinja2
import msgspec
import pytest
import yaml

from runlink.answers.why.code_changes import relevant, sql_change
from runlink.answers.why.commits import commits_between
from runlink.core.git import find_source
from runlink.dbt.artifacts import Manifest
from runlink.dbt.commits import git_log
from runlink.dbt.commits.facet import CodeHistory
from runlink.dbt.project import Project
from tests.support.dbt import write_files

MODEL = """select
  id,
  {{ cents('price') }} * {{ var('rate') }} as price,
  coalesce(tax, 0) as tax,
  qty * 2e0 as units
from raw where kind <> 'test'
"""
CENTS = "{% macro cents(c) %}{{ c }} / 100{% endmacro %}\n"
FILES = {
    "dbt_project.yml": "name: shop\nvars: {rate: 1, other: 1}\nmodels: {shop: {+materialized: table, x: {}, y: {}}}\n",
    "models/orders.sql": MODEL,
    "macros/money.sql": CENTS + "{% macro unused() %}1{% endmacro %}\n",
    "seeds/rates.csv": "rate\n1\n",
}


def git(folder, *arguments):
    identity = ["-c", "user.name=Analyst Å", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def commit(project, subject, path, old, new):
    (project / path).write_text((project / path).read_text().replace(old, new))
    git(project, "commit", "-qam", subject)


def facet(project, key="model.shop.orders", macro="macro.shop.cents"):
    def node(key, path, **more):
        return {key: {"unique_id": key, "name": "x", "package_name": "shop", "original_file_path": path, **more}}

    uses = {"raw_code": (project / "models/orders.sql").read_text(), "depends_on": {"macros": [macro]}}
    uses["fqn"] = ["shop", "x"]
    manifest = {
        "metadata": {"dbt_schema_version": "", "generated_at": "2026-01-01T00:00:00Z", "project_name": "shop"},
        "nodes": node("model.shop.orders", "models/orders.sql", **uses) | node("seed.shop.rates", "seeds/rates.csv"),
        "macros": {macro: {"macro_sql": (project / "macros/money.sql").read_text().splitlines()[0]}},
    }
    read = Project(msgspec.json.decode(msgspec.json.encode(manifest), type=Manifest), "duckdb://x")
    return CodeHistory(read, project, find_source(project)).facet(read.nodes[key])["runlink_code"]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "repo" / "the dbt part"
    write_files(folder, FILES)
    git(folder.parent, "init", "-q")
    git(folder.parent, "add", ".")
    git(folder.parent, "commit", "-qm", "Start")
    return folder


@pytest.mark.parametrize(
    ("edit", "key", "changed"),
    [
        (("models/orders.sql", "* 2", "* 3"), "model.shop.orders", "models/orders.sql"),
        (("macros/money.sql", "/ 100", "/ 10"), "model.shop.orders", "macro cents"),
        (("dbt_project.yml", "rate: 1", "rate: 2"), "model.shop.orders", "variable rate"),
        (("dbt_project.yml", "x: {}", "x: {+unique_key: id}"), "model.shop.orders", "setting models.shop.x.unique_key"),
        (("dbt_project.yml", "+materialized: table, ", ""), "model.shop.orders", "setting models.shop.materialized"),
        (("seeds/rates.csv", "1", "2"), "seed.shop.rates", "seeds/rates.csv"),
    ],
)
def test_only_the_commit_that_changed_the_node_is_named(project, edit, key, changed):
    good = facet(project, key)
    commit(project, "Comment", "models/orders.sql", "from raw", "\nFROM raw -- as loaded\n")
    assert facet(project, key) == good
    commit(project, "Break it", *edit)
    sha = git(project, "rev-parse", "HEAD")
    commit(project, "Another macro", "macros/money.sql", "%}1{%", "%}2{%")
    commit(project, "Another variable", "dbt_project.yml", "other: 1", "other: 2")
    commit(project, "Another model", "dbt_project.yml", "y: {}", "y: {+materialized: view}")
    (found,) = commits_between(good, facet(project, key), ())
    assert (found.sha, found.author, found.subject, found.changed) == (sha, "Analyst Å", "Break it", [changed])


def test_a_macro_counts_though_the_name_of_its_project_starts_with_dbt(project):
    good = facet(project, macro="macro.dbt_shop.cents")
    commit(project, "Break it", "macros/money.sql", "/ 100", "/ 10")
    (found,) = commits_between(good, facet(project, macro="macro.dbt_shop.cents"), ())
    assert found.changed == ["macro cents"]


def named(project, good, queries, moved=()):
    change, plain = sql_change(queries, "", True, "duckdb")
    found = commits_between(good, facet(project), relevant(change.differences, moved), queries, plain)
    return [it.subject for it in found]


def compiled(project):
    rate = yaml.safe_load((project / "dbt_project.yml").read_text())["vars"]["rate"]
    template = "".join((project / it).read_text() for it in ("macros/money.sql", "models/orders.sql"))
    return jinja2.Template(template).render(var=lambda _: rate, config=lambda **_: "")


@pytest.mark.parametrize(
    "fault",
    [
        ("models/orders.sql", " as units", " * (1 + {{ var('rate') }}) as units"),
        ("models/orders.sql", "where", "join lines using (id) where"),
        ("models/orders.sql", "select", "{{ config(unique_key='day') }}select"),
        ("macros/money.sql", "{{ c }} / 100", "100 / {{ c }}"),
        ("dbt_project.yml", "rate: 1", "rate: 12"),
    ],
)
@pytest.mark.parametrize(
    "harmless",
    [
        ("from raw", "from raw as source"),
        ("qty * 2e0", "(qty * 2.0)"),
        ("kind <> 'test'", "kind not in ('test')"),
        ("coalesce(tax, 0)", "case when tax is null then 0 else tax end"),
        ("  id,", "  id,\n  raw.qty - 1 as spare,"),
    ],
)
def test_of_two_commits_to_one_model_the_one_that_changed_its_meaning_is_named(project, fault, harmless):
    good, old = facet(project), compiled(project)
    commit(project, "Harmless", "models/orders.sql", *harmless)
    commit(project, "Break it", *fault)
    assert named(project, good, (old, compiled(project))) == ["Break it"]


@pytest.mark.parametrize(
    ("moved", "subjects"), [({"units"}, ["Units"]), ({""}, ["Rows"]), ({"units", ""}, ["Rows", "Units"])]
)
def test_of_two_edits_that_both_may_matter_the_figures_choose(project, moved, subjects):
    good, old = facet(project), compiled(project)
    commit(project, "Units", "models/orders.sql", "qty * 2e0", "abs(qty) * 2e0")
    commit(project, "Rows", "models/orders.sql", "kind <> 'test'", "kind <> 'test' and id > 0")
    assert named(project, good, (old, compiled(project)), moved) == subjects


def test_a_commit_that_was_reverted_is_left_out(project):
    good, old = facet(project), compiled(project)
    commit(project, "Try it", "dbt_project.yml", "x: {}", "x: {+unique_key: day}")
    git(project, "revert", "--no-edit", "HEAD")
    commit(project, "Break it", "dbt_project.yml", "x: {}", "x: {+unique_key: id}")
    assert named(project, good, (old, old)) == ["Break it"]


def test_an_edit_inside_a_variable_s_text_is_told_from_a_rewrite_of_the_model(project):
    commit(project, "List", "dbt_project.yml", "rate: 1", """rate: "'a', 'b'" """)
    good = facet(project)
    commit(project, "Break it", "dbt_project.yml", "'a'", "'c'")
    commit(project, "Use an alias", "models/orders.sql", "from raw", "from raw as source")
    queries = "select n from raw where k in ('a', 'b')", "select n from raw as source where k in ('c', 'b')"
    assert named(project, good, queries) == ["Break it"]


def test_a_shallow_checkout_blames_no_commit_but_shows_the_change(project, tmp_path):
    good = facet(project)
    commit(project, "Break it", "models/orders.sql", "* 2", "* 3")
    commit(project, "Another variable", "dbt_project.yml", "other: 1", "other: 2")
    git(tmp_path, "clone", "-q", "--depth", "1", project.parent.as_uri(), "shallow")
    bad = facet(tmp_path / "shallow" / project.name)
    assert (bad["commits"], bad["digest"] != good["digest"]) == ([], True)


def test_a_version_of_a_git_bundle_is_read_through_its_mirror(project, tmp_path):
    commit(project, "Break it", "models/orders.sql", "* 2", "* 3")
    version = tmp_path / "bundle" / "versions" / git(project, "rev-parse", "HEAD")
    git(tmp_path, "clone", "-q", "--bare", project.parent, "bundle/bare")
    write_files(version / project.name, {path: (project / path).read_text() for path in FILES})
    assert [it["subject"] for it in facet(version / project.name)["commits"]] == ["Break it"]


def test_a_host_without_git_records_the_digest_alone(project, monkeypatch):
    commit(project, "Break it", "models/orders.sql", "* 2", "* 3")
    digest = facet(project)["digest"]
    monkeypatch.setenv("PATH", "")
    assert (facet(project)["digest"], facet(project)["commits"]) == (digest, [])


@pytest.mark.parametrize("said", [b"\xff blob 1\n", b"abc blob -12\n", b"abc blob x\n"])
def test_garbled_output_of_git_leaves_the_digest(project, monkeypatch, said):
    commit(project, "Edit", "models/orders.sql", "* 2", "* 3")
    sound, run = facet(project), git_log._run
    monkeypatch.setattr(git_log, "_run", lambda command, given=b"": said if given else run(command))
    assert facet(project)["digest"] == sound["digest"]
