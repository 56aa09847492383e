import pytest

from runlink.answers import runs as answers
from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.errors import RunlinkError
from tests.support.cli import runlink, runlink_json
from tests.support.history import Story, at, reading


def shop(store):
    story = Story()
    dag = story.dag("shop", at(1), outcome="failed", sha="a" * 40)
    task = story.run("shop.build", at(1, minutes=1), parent=dag)
    story.run("model.shop.orders", at(1, minutes=2), writes=["orders"], rows=1200, parent=task, sha="b" * 40)
    story.check("orders", at(1, minutes=4), "failed", job="shop.check", parent=dag)
    story.run("shop.send", at(1, minutes=5), parent=dag, outcome="failed", reason="[red]no\x1b[2J")
    story.save(store)
    return dag.run.run_id


def test_show_draws_the_tree_with_commits_checks_and_errors_as_text(sqlite_store):
    shown = runlink("show", shop(sqlite_store)[:18]).stdout
    for part in ("✗ shop  failed", "@aaaaaaa", "✓ model.shop.orders", "@bbbbbbb", "→ orders (1,200 rows)", "[red]no"):
        assert part in shown
    assert "not_null(id)" in shown.partition("Checks on orders")[2]
    assert "\x1b" not in shown


def test_show_gives_one_folder_for_artifacts_and_a_short_name_for_an_expectation(sqlite_store):
    story = Story()
    files = {name: f"s3://kept/1/{name}" for name in ("manifest.json", "run_results.json")}
    top = story.run("build", at(1), run_facets=facets.custom("runlink_artifacts", files=files))
    rows = Check("expect_rows", "passed", "daily.expect_rows", tool="great_expectations", suite="daily")
    story.check("orders", at(2), rows, parent=top)
    story.save(sqlite_store)
    shown = runlink("show", top.run.run_id).stdout
    assert (shown.count("s3://"), "artifacts: s3://kept/1\n" in shown) == (1, True)
    assert shown.splitlines()[-1] == "  ✓ passed   gx  expect_rows"


def test_runs_lists_a_job_by_the_ending_of_its_name(sqlite_store):
    dag_run = shop(sqlite_store)
    [run] = runlink_json("runs", "orders")
    assert (run["job"], run["root_run_id"], run["git_sha"]) == ("model.shop.orders", dag_run, "b" * 40)
    header, newest, more = runlink("runs", "--limit", "1").stdout.splitlines()
    assert (header.split()[0], newest.split()[-1], "--limit" in more) == ("RUN", "shop.send", True)


def test_unknown_and_ambiguous_names_say_what_to_do(store):
    dag_run = shop(store)
    with reading(store) as history:
        with pytest.raises(RunlinkError, match="No job is named 'absent'"):
            answers.runs(history, "absent")
        with pytest.raises(RunlinkError, match="Several run IDs start with"):
            answers.show(history, dag_run[:2])


def test_runs_that_are_each_others_parent_still_show(sqlite_store):
    story = Story()
    first = story.run("one", at(1))
    second = story.run("two", at(2), parent=first)
    story.events[0]["run"]["facets"]["parent"] = second.run.to_json()
    with reading(story.save(sqlite_store)) as history:
        assert [run.job for run in answers.show(history, first.run.run_id).walk()] == ["one", "two"]
