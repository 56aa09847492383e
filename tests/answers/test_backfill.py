import json
import shlex
from datetime import timedelta

import pytest

from runlink.answers.backfill import backfill
from runlink.answers.backfill.commands import FULL_REFRESH, Build, batch_flags, dbt_commands
from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.events import dataset_entry
from tests.quality.figures.test_judge import DISCOUNT, HALF
from tests.support.cli import runlink, runlink_json
from tests.support.history import Story, at, entry, reading, table
from tests.support.incident import Shop
from tests.support.measured import MeasuredShop

pytestmark = pytest.mark.usefixtures("home")


def ask(store, story, dataset, since, may_read=None, **options):
    with reading(story.save(store), may_read) as history:
        return backfill(history, dataset, since, **options)


def task(dag, name, date):
    return facets.custom("runlink_airflow", dagId=dag, dagRunId="r", taskId=name, logicalDate=date and date.isoformat())


def nightly(days, *, dag="shop", load="load", selector="shop.mart"):
    story = Story()
    for day in range(days):
        date = at(days=day)
        story.run("load", at(1, days=day), [], ["raw"], run_facets=task(dag, load, date), took=timedelta(minutes=10))
        build = story.run("build", at(2, days=day), run_facets=task(dag, "build", date))
        for hour, (name, source, kind) in enumerate([("stg", "raw", "VIEW"), ("mart", "stg", "TABLE")], 2):
            node = facets.custom("runlink_dbt", project="shop", selector=selector if name == "mart" else "shop.stg")
            story.run(
                f"model.{name}", at(hour, days=day), [source], [entry(name, kind=kind)], parent=build, run_facets=node
            )
    return story


def test_the_plan_has_dates_an_estimate_and_commands_and_leaves_views_alone(store):
    plan = ask(store, nightly(4), "raw", at(days=2))
    assert [(job.job, job.logical_dates, job.estimated_seconds) for job in plan.jobs] == [
        ("load", [at(days=2), at(days=3)], 1200),
        ("model.mart", [at(days=3)], 60),
    ]
    assert [it.is_current for it in plan.versions] == [False, False, True, True]
    assert plan.commands == [
        f"airflow tasks clear shop --task-regex {task} --start-date 2026-03-0{first}T00:00:00+00:00"
        " --end-date 2026-03-05T00:00:00+00:00 --yes"
        for task, first in (("load", 4), ("build", 5))
    ]
    assert plan.dbt == {"shop": "dbt build --select shop.mart"}


def test_it_ends_where_the_dataset_passed_its_checks_again(sqlite_store):
    shop = Shop()
    for outcome in ("failed", "passed"):
        shop.night()
        shop.check("stg", at(5, days=shop.day - 1), outcome)
    plan = ask(sqlite_store, shop, "stg", at(days=3))
    assert plan.until == at(2, days=4, minutes=1)
    assert [it.run_id for it in plan.versions] == [
        shop.runs[name, 3] for name in ("stg", "orders", "customers", "revenue")
    ]
    assert [it.name for it in plan.consumers] == ["dashboard"]
    assert len(ask(sqlite_store, shop, "stg", at(days=1), until=at(days=3)).versions) == 8


def test_it_ends_there_however_many_versions_have_come_since(sqlite_store):
    story = Story()
    for hour in range(80):
        story.run("load", at(hour), [], ["raw"])
        story.check("raw", at(hour, minutes=5), "failed" if hour == 1 else "passed")
    plan = ask(sqlite_store, story, "raw", at(1))
    assert (plan.until, len(plan.versions)) == (at(2, minutes=1), 1)


def test_a_task_that_ran_at_a_commit_is_rerun_at_the_latest_one(sqlite_store):
    story = Story()
    build = story.run("build", at(1), run_facets=task("shop", "build", at(0)), sha="a" * 40)
    story.run("model.raw", at(1), [], ["raw"], parent=build)
    (command,) = ask(sqlite_store, story, "raw", at(0)).airflow
    body = json.loads(shlex.split(command)[-1])
    assert (body["dag_run_id"], body["task_ids"], body["run_on_latest_version"]) == ("r", ["build"], True)


def test_a_task_of_a_bundle_with_no_versions_needs_no_api_call(sqlite_store):
    story, about = Story(), task("shop", "build", at(0))
    about["runlink_airflow"]["bundleIsVersioned"] = False
    story.run("model.raw", at(1), [], ["raw"], parent=story.run("build", at(1), run_facets=about, sha="a" * 40))
    (command,) = ask(sqlite_store, story, "raw", at(0)).commands
    assert command.startswith("airflow tasks clear shop --task-regex build ")


def test_a_job_comes_after_all_that_it_reads_even_if_it_ran_first(sqlite_store):
    story = Story()
    story.run("load", at(1), [], ["raw"])
    story.run("report", at(2), ["raw", "slow"], ["report"])
    story.run("slow", at(3), ["raw"], ["slow"])
    story.run("unrelated", at(3), ["other"], ["unrelated"])
    story.run("ping", at(4), ["report", "pong"], ["ping"])
    story.run("pong", at(5), ["ping"], ["pong"])
    story.run("score", at(6), ["ping"], ["score"])
    assert [job.job for job in ask(sqlite_store, story, "raw", at(0)).jobs] == [
        "load",
        "slow",
        "report",
        "ping",
        "pong",
        "score",
    ]


def test_names_are_quoted_for_a_shell(sqlite_store):
    nightly(1, dag="-d", load="it's; $(x)", selector="a b`c`").save(sqlite_store)
    lines = runlink("backfill", "raw", "--since", "2026-03-01").stdout.splitlines()
    commands = [shlex.split(line) for line in lines if line.startswith(("  airflow", "  dbt"))]
    assert (commands[0][3:5], commands[0][-2:]) == (["--task-regex", "it's; $(x)"], ["--", "-d"])
    assert commands[-1] == ["dbt", "build", "--select", "a b`c`"]
    assert "Rerun in this order, in about 11 min:" in lines


def test_a_task_whose_id_is_part_of_another_is_cleared_by_its_exact_name(store):
    story = nightly(1)
    story.run("shop.build.part", at(3), run_facets=task("shop", "build", at(0)))
    story.run("shop.reload", at(5), run_facets=task("shop", "reload", at(0)))
    load, build = map(shlex.split, ask(store, story, "raw", at(0)).airflow)
    assert load[2] == "$AIRFLOW_URL/api/v2/dags/shop/clearTaskInstances"
    assert json.loads(load[-1]) == {"dag_run_id": "r", "task_ids": ["load"], "only_failed": False, "dry_run": False}
    assert build[:6] == ["airflow", "tasks", "clear", "shop", "--task-regex", "build"]


def test_a_run_with_no_logical_date_is_cleared_by_its_id_and_a_hidden_one_is_left_out(sqlite_store):
    story = Story()
    story.run("load", at(1), [], ["raw"], run_facets=task("open", "load", None) | facets.nominal_time(at(1)))
    story.run("secret.copy", at(2), ["raw"], ["copy"], run_facets=task("secret", "copy", at(0)))
    plan = ask(sqlite_store, story, "raw", at(0), lambda dag: dag == "open")
    (command,) = plan.airflow
    assert (json.loads(shlex.split(command)[-1])["dag_run_id"], len(plan.versions)) == ("r", 2)
    assert "secret" not in repr(plan)


def test_the_tasks_that_checked_the_data_run_again_after_it_is_built_and_before_it_is_read(store):
    story, date = Story(), at(0)
    build = story.run("build", at(1), run_facets=task("shop", "build", date))
    story.run("model.mart", at(1), [], ["mart"], parent=build)
    story.check("mart", at(2), "passed", job="model.mart.tests", parent=build)
    validate = story.run("validate", at(3), run_facets=task("shop", "validate", date))
    story.check("mart", at(3), "failed", job="checkpoint", parent=validate)
    story.run("export", at(4), ["mart"], ["file"], run_facets=task("shop", "export", date))
    for hour in (5, 6, 7):
        story.check("file", at(hour), "passed", job="monitor")
    plan = ask(store, story, "mart", at(0))
    assert [(job.job, job.runs, job.only_checks) for job in plan.jobs] == [
        ("model.mart", 1, False),
        ("checkpoint", 1, True),
        ("export", 1, False),
        ("monitor", 1, True),
    ]
    assert [shlex.split(command)[5] for command in plan.airflow] == ["build", "validate", "export"]


def test_with_no_checks_of_its_own_it_says_that_the_end_is_unknown_and_offers_one(sqlite_store):
    def report(*more):
        shop.save(sqlite_store)
        return runlink("backfill", "stg", "--since", "2026-03-05", *more).stdout

    shop = Shop()
    shop.night("failed")
    assert "  customers: 1 version\n  revenue: 1 version, still wrong now\n" in report()
    shop.night()
    mended = report()
    assert "still wrong" not in mended
    assert "add --until 2026-03-06T02:01:00Z\n" in mended
    assert "4 versions to replace" in report("--until", "2026-03-06T02:01:00Z")


def test_it_does_not_end_at_a_version_that_passed_only_other_checks(sqlite_store):
    shop = Shop()
    shop.night("failed")
    shop.night(None)
    shop.check("revenue", at(3, days=4), "passed")
    assert ask(sqlite_store, shop, "revenue", at(days=3)).until is None
    shop.check_revenue("passed", day=4)
    assert ask(sqlite_store, shop, "revenue", at(days=3)).until == at(2, days=4, minutes=46)


def test_a_plan_with_only_views_says_where_the_fix_belongs(sqlite_store):
    story = Story()
    story.run("stg", at(1), ["raw"], [entry("stg", kind="VIEW")])
    story.run("mart", at(2), ["stg"], [entry("mart", kind="VIEW")])
    story.check("raw", at(3), "failed")
    story.save(sqlite_store)
    assert runlink("backfill", "raw").stdout.splitlines()[:3] == [
        "Taking raw as wrong from 2026-03-02 03:00 UTC on.",
        "No recorded run writes raw. Correct it where it is loaded.",
        "These views hold no data, and need no rebuild: mart, stg.",
    ]
    assert ask(sqlite_store, story, "stg", at(0)).advice[0].startswith("stg is a view, so building it again helps only")


def test_the_view_that_measures_an_unusual_source_is_built_again(sqlite_store):
    shop = MeasuredShop().build(HALF)
    shop.describe("stg", at(0), kind="VIEW")
    plan = ask(sqlite_store, shop, "orders", None)
    assert plan.jobs[0].job == "stg"
    assert plan.advice == ["No recorded run writes orders. Correct it where it is loaded."]


def test_wrong_days_that_go_back_to_the_first_one_measured_say_so(sqlite_store):
    MeasuredShop(healthy=2).build(days=70).build(edits=[DISCOUNT]).save(sqlite_store)
    (key,) = (it["id"] for it in runlink_json("incidents") if it["name"] == "stg")
    assert ", and earlier days that are not measured" in runlink("backfill", key).stdout


def test_a_source_that_failed_a_dbt_test_is_tested_again_before_its_models_are_built(sqlite_store):
    story = Story()
    source, model = (facets.custom("runlink_dbt", project="shop", selector=it) for it in ("source:shop.raw", "mart"))
    story.run("raw.tests", at(1), [entry("raw", checks=[Check("unique", "failed")])], run_facets=source)
    story.run("mart", at(2), ["raw"], ["mart"], run_facets=model)
    assert ask(sqlite_store, story, "raw", None).commands == ["runlink dbt run -- build --select source:shop.raw mart"]


def test_a_run_that_was_cleared_and_came_out_right_is_not_planned_again(sqlite_store):
    story, left = Story(), []
    for hour, day, outcome in [(0, 0, "failed"), (24, 1, "failed"), (50, 1, "passed"), (55, 0, "passed")]:
        story.run("load", at(hour), [], ["raw"], run_facets=task("shop", "load", at(days=day)))
        story.check("raw", at(hour + 1), outcome)
        left.append([job.logical_dates for job in ask(sqlite_store, story, "raw", None).jobs if not job.only_checks])
    assert left[1:] == [[[at(days=0), at(days=1)]], [[at(days=0)]], []]
    assert "2 versions replaced.\n  raw: 2 versions\nNothing is left" in runlink("backfill", "raw").stdout


def test_the_estimate_counts_each_cleared_task_once_and_in_full(sqlite_store):
    story = Story()
    build = story.run("build", at(1), run_facets=task("shop", "build", at(0)), took=timedelta(minutes=30))
    story.run("model.raw", at(1), [], ["raw"], parent=build)
    story.run("model.mart", at(1, minutes=5), ["raw"], ["mart"], parent=build)
    assert ask(sqlite_store, story, "raw", at(0)).estimated_seconds == 1800


def dbt_night(story, day, models, *, failing=None):
    """`models` are in a chain, each with how dbt can rebuild it."""
    date = at(days=day)
    about = facets.custom("runlink_airflow", dagId="shop", dagRunId=f"r{day}", logicalDate=date.isoformat())
    dag = story.run("shop", date, run_facets=about, outcome="failed" if failing else "succeeded")
    of_task = {"runlink_airflow": about["runlink_airflow"] | {"taskId": "build"}}
    build = story.run("shop.build", at(1, days=day), run_facets=of_task, parent=dag)
    for n, (name, rebuild) in enumerate(models.items()):
        node = facets.custom("runlink_dbt", project="shop", selector=name, rebuild=rebuild)
        wrote = dataset_entry(table(name), wrote=rebuild and facets.custom("runlink_write", keepsRows=True))
        story.run(name, at(2 + n, days=day), list(models)[n - 1 : n], [wrote], parent=build, run_facets=node)
    story.check("stg", at(9, days=day), "failed" if failing else "passed", parent=build)


def test_weeks_of_wrong_tables_take_one_build_and_one_clearing_of_what_failed(sqlite_store):
    story = Story()
    for day in range(23):
        dbt_night(story, day, {"stg": None, "mart": None}, failing=day)
    dates = "--start-date 2026-03-{}T00:00:00+00:00 --end-date 2026-03-24T00:00:00+00:00"
    assert ask(sqlite_store, story, "stg", None).commands == [
        f"airflow tasks clear shop --task-regex build {dates.format(24)} --yes",
        f"airflow tasks clear shop {dates.format('03')} --only-failed --yes",
    ]


def test_only_the_models_that_keep_wrong_rows_are_rebuilt_after_the_fix(sqlite_store):
    story = Story()
    for day in range(3):
        dbt_night(story, day, {"stg": None, "facts": "full_refresh", "mart": None, "log": "never"}, failing=day == 1)
    plan = ask(sqlite_store, story, "stg", None)
    assert plan.commands[:2] == [
        "runlink dbt run -- build --select facts mart --full-refresh",
        "runlink dbt run -- build --select log",
    ]
    assert plan.cannot_rebuild == [str(table("log"))]


def test_batches_are_rebuilt_by_their_days_and_never_with_a_full_refresh():
    days = batch_flags([at(days=2).date(), at(days=4).date()])
    builds = [Build("p", "a", None), Build("p", "b", days), Build("p", "c", None), Build("p", "d", FULL_REFRESH)]
    assert dbt_commands(builds) == [
        "dbt build --select a b c --event-time-start 2026-03-04 --event-time-end 2026-03-07",
        "dbt build --select d --full-refresh",
    ]


def test_nothing_is_left_once_the_tables_are_rebuilt_and_the_failed_run_has_succeeded(sqlite_store):
    story, models = Story(), {"stg": None, "mart": None}
    for day in range(3):
        dbt_night(story, day, models, failing=day == 1)
    plan = ask(sqlite_store, story, "stg", None)
    assert (plan.jobs, ["--only-failed" in it for it in plan.commands]) == ([], [True])
    story.run("shop", at(days=4), run_facets=facets.custom("runlink_airflow", dagId="shop", dagRunId="r1"))
    assert ask(sqlite_store, story, "stg", None).commands == []
