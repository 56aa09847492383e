import random

import pytest

from runlink.answers.health import health
from runlink.core import facets
from runlink.core.checks import Check
from runlink.quality.status import statuses, version_statuses
from tests.support.history import Story, at, entry, reading, table
from tests.support.incident import Shop
from tests.support.server import serving

pytestmark = pytest.mark.usefixtures("home")


def labels(history, *names, when=None):
    return [status.label for status in statuses(history, map(table, names), when).values()]


def problems(history, when):
    return [
        (problem.kind, problem.name, {it.name: it.symptoms for it in problem.datasets})
        for problem in health(history, at=when).problems
    ]


def chain(story, day, *, check=None):
    story.run("load", at(1, days=day), writes=["raw"])
    if check:
        story.check("raw", at(1, days=day, minutes=30), check)
    story.run("clean", at(2, days=day), reads=["raw"], writes=["clean"])
    story.run("mart", at(3, days=day), reads=["clean"], writes=["mart"])


def test_each_version_keeps_the_status_of_what_it_read(store):
    story = Story()
    for day, check in enumerate(["passed", "failed", "errored", "warned", None]):
        chain(story, day, check=check)
    with reading(story.save(store)) as history:
        raw, mart = (history.versions.history(table(name))[::-1] for name in ("raw", "mart"))
        assert [it.label for it in version_statuses(history, raw).values()] == [
            "good",
            "bad",
            "good, checks errored",
            "good, with warnings",
            "good, unchecked",
        ]
        found = list(version_statuses(history, mart).values())
        assert [it.status for it in found] == ["good", "tainted", "good", "good", "good"]
        assert (found[1].cause.name, found[1].cause.version.run_id) == ("raw", raw[1].run_id)


def test_a_check_after_the_readers_ran_still_taints_them(store):
    story = Story()
    chain(story, 0)
    story.check("raw", at(9), "failed")
    with reading(story.save(store)) as history:
        assert labels(history, "raw", "mart") == ["bad", "tainted by raw"]
        assert labels(history, "mart", when=at(8)) == ["good, unchecked"]


def test_taint_outlives_its_cause_until_the_table_is_rebuilt(store):
    story = Story()
    chain(story, 0, check="failed")
    story.run("load", at(5), writes=["raw"])
    story.run("clean", at(6), reads=["raw"], writes=["clean"])
    with reading(story.save(store)) as history:
        assert labels(history, "clean", "mart") == ["good, unchecked", "tainted by raw"]
        assert problems(history, at(7)) == [("bad", "raw", {"mart": ["tainted"], "raw": ["unproven"]})]


def test_a_failed_attempt_is_shown_and_a_partial_one_spoils_the_table(store):
    story = Story()
    chain(story, 0)
    story.run("clean", at(4), reads=["raw"], writes=["clean"], outcome="failed")
    story.run("clean", at(5), reads=["raw"], writes=["clean"], outcome="failed", partial=True)
    story.run("mart", at(6), reads=["clean"], writes=["mart"])
    with reading(story.save(store)) as history:
        status = health(history, "clean", at(4, minutes=30)).dataset
        assert (status.status, status.attempt.state) == ("good", "failed")
        assert problems(history, at(4, minutes=30)) == [("failed", "clean", {"clean": ["failed"]})]
        assert labels(history, "clean", "mart") == ["bad", "tainted by clean"]


def test_a_run_that_fails_its_own_checks_leaves_the_table_bad(store):
    story = Story()
    story.run("load", at(1), writes=["raw"])
    story.run("load", at(2), writes=[entry("raw", checks=[Check("unique", "failed")])], outcome="failed")
    with reading(story.save(store)) as history:
        assert labels(history, "raw") == ["bad"]
        assert labels(history, "raw", when=at(1, minutes=30)) == ["good, unchecked"]


def test_a_source_that_nothing_writes_is_bad_until_the_same_check_passes(store):
    story = Story()
    story.check("source", at(1), "failed")
    story.run("early", at(2), reads=["source"], writes=["early"])
    story.check("source", at(3), Check("unique", "passed"))
    story.check("source", at(4), "passed")
    story.run("later", at(5), reads=["source", "other"], writes=["later"])
    with reading(story.save(store)) as history:
        assert labels(history, "source", when=at(3, minutes=30)) == ["bad"]
        assert labels(history, "source", "early", "other") == ["good", "tainted by source", "unknown"]
        assert labels(history, "later") == ["good, unchecked"]


def test_a_removed_check_does_not_leave_a_source_bad_for_ever(sqlite_store):
    story = Story()
    story.check("source", at(1), "failed")
    for day in range(1, 10):
        story.check("source", at(1, days=day), Check("unique", "passed"))
    with reading(story.save(sqlite_store)) as history:
        assert labels(history, "source", when=at(days=5)) == ["bad"]
        assert labels(history, "source") == ["good"]
        assert problems(history, at(days=10)) == []


def test_views_and_dashboards_show_their_inputs_as_they_are_now(store):
    story = Story()
    story.run("load", at(1), writes=["raw"])
    story.run("view", at(2), reads=["raw"], writes=[entry("view", kind="VIEW")])
    story.declare("dash", at(2), reads=["view"], writes=[entry("dash", kind="DASHBOARD")])
    story.run("load", at(3), writes=["raw"])
    story.check("raw", at(4), "failed")
    story.run("mart", at(5), reads=["view"], writes=["mart"])
    story.run("load", at(6), writes=["raw"])
    with reading(story.save(store)) as history:
        assert labels(history, "view", "dash", when=at(4, minutes=30)) == ["tainted by raw"] * 2
        assert labels(history, "view", "dash", "mart") == ["good, unchecked", "good", "tainted by raw"]
        assert health(history, "dash").dataset.written_at == at(6, minutes=1)


def test_a_loop_is_not_tainted_for_ever(sqlite_store):
    story = Story()
    for day in range(4):
        story.run("a", at(1, days=day), reads=["b"], writes=["a"])
        story.run("b", at(2, days=day), reads=["a"], writes=["b"])
    story.check("a", at(1, minutes=30), "failed")
    with reading(story.save(sqlite_store)) as history:
        assert labels(history, "b", when=at(3)) == ["tainted by a"]
        assert labels(history, "a", "b") == ["good, unchecked"] * 2
        assert problems(history, at(days=5)) == [("bad", "a", {"a": ["unproven"]})]


def test_problems_are_grouped_by_cause_with_tier_0_first(store, home):
    home.mkdir(exist_ok=True)
    (home / "catalog.yml").write_text(
        "datasets: [{match: kpi, tier: 0, sla: {ready_by: '0 6 * * *'}}, {match: kpi2, sla: {max_age: 26h}}]"
    )
    story = Story()
    for day in (0, 1):
        chain(story, day, check="failed")
        story.check("mart", at(4, days=day), "failed")
    story.run("events", at(1), writes=["events"])
    story.run("kpi", at(2), reads=["events"], writes=["kpi", "kpi2"])
    with reading(story.save(store)) as history:
        assert problems(history, at(7, days=1)) == [
            ("late", "events", {"kpi": ["late"], "kpi2": ["stale"]}),
            ("bad", "raw", {"clean": ["tainted"], "mart": ["bad"], "raw": ["bad"]}),
        ]


def test_a_dropped_table_is_no_problem_but_what_was_built_from_it_is(sqlite_store):
    story = Story()
    chain(story, 0, check="failed")
    story.run("scratch", at(1), writes=["scratch"], outcome="failed")
    for name in ("raw", "scratch"):
        story.describe(
            name, at(5), about=facets.standard("LifecycleStateChangeDatasetFacet", lifecycleStateChange="DROP")
        )
    with reading(story.save(sqlite_store)) as history:
        assert [name for _, name, _ in problems(history, at(4))] == ["raw", "scratch"]
        assert problems(history, at(6)) == [("bad", "raw", {"clean": ["tainted"], "mart": ["tainted"]})]


def test_a_failure_ends_with_a_run_that_succeeds_and_has_nothing_to_write(sqlite_store):
    story = Story()
    story.run("load", at(1), writes=["raw"], outcome="failed")
    story.run("load", at(2), writes=["raw"], outcome="skipped")
    story.run("load", at(4), writes=["raw"], wrote=False)
    with reading(story.save(sqlite_store)) as history:
        assert problems(history, at(3)) == [("failed", "raw", {"raw": ["failed"]})]
        assert problems(history, at(5)) == []


def test_a_stale_dataset_is_reported_with_its_last_write(sqlite_store, home):
    (home / "catalog.yml").write_text("datasets: [{match: kpi, sla: {max_age: 26h}}]")
    story = Story()
    story.run("kpi", at(2), writes=["kpi"])
    with reading(story.save(sqlite_store)) as history:
        assert health(history, at=at(days=9)).problems[0].detail == "no new version since 2026-03-02 02:01 UTC"


def test_what_a_hidden_run_said_is_not_shown(sqlite_store):
    story = Story()
    dag = story.dag("secret", at(0))
    story.run("secret.load", at(1), writes=["raw"], parent=dag, sha="abc")
    story.check("raw", at(2), Check("sql", "failed", message="canary", actual="canary"), parent=dag)
    with reading(story.save(sqlite_store), lambda dag_id: False) as history:
        shown = repr(health(history, "raw")) + repr(health(history, at=at(3)))
    assert "sql failed" in shown
    assert not any(word in shown for word in ("canary", "secret", "abc"))


@pytest.mark.parametrize("seed", range(8))
def test_walking_down_from_faults_agrees_with_walking_up_from_datasets(sqlite_store, seed):
    rng, story = random.Random(seed), Story()
    names = [f"t{n}" for n in range(12)]
    reads = {name: rng.sample(names[:n], min(n, 2)) for n, name in enumerate(names)}
    kinds = {name: rng.choice(["TABLE", "TABLE", "VIEW"]) for name in names}
    story.declare("dash", at(0), reads=names[-2:], writes=["dash"])
    for step, name in enumerate(names[1:] + rng.choices(names, k=120)):
        if step > 11 and (name == "t0" or rng.random() < 0.25):
            story.check(name, at(minutes=step * 10), rng.choice(["passed", "passed", "failed"]))
        else:
            ending = {"outcome": "failed", "partial": True} if step > 11 and rng.random() < 0.03 else {}
            story.run(name, at(minutes=step * 10), reads[name], [entry(name, kind=kinds[name])], **ending)
    with reading(story.save(sqlite_store)) as history:
        for when in (at(minutes=minutes) for minutes in (405, 805, 1405)):
            up = {it.name: it.status for it in statuses(history, map(table, [*names, "dash"]), when).values()}
            down = {
                (name, it) for *_, wrong in problems(history, when) for name, found in wrong.items() for it in found
            }
            assert {(name, it) for name, it in down if it in ("bad", "tainted")} == {
                (name, status) for name, status in up.items() if status in ("bad", "tainted")
            }


def test_a_version_is_unproven_until_the_check_that_failed_before_has_run_again_or_lapsed(store):
    story = Story()
    for day in (0, 1, 2, 20):
        story.run("load", at(1, days=day), writes=["raw", "rechecked"])
        story.check("raw", at(2, days=day), "passed")
    for name in ("raw", "rechecked"):
        story.check(name, at(3), Check("sum_between", "failed", "total", ("total",)))
    story.check("rechecked", at(3, days=1), Check("sum_between", "passed", "total", ("total",)))
    with reading(story.save(store)) as history:
        for day in (1, 2):
            assert labels(history, "raw", when=at(4, days=day)) == ["good, not rechecked"]
            assert health(history, "raw", at(4, days=day)).dataset.not_rechecked == ["sum_between(total)"]
            assert health(history, "rechecked", at(4, days=day)).dataset.not_rechecked == []
        assert labels(history, "raw") == ["good"]


def test_the_page_does_not_vouch_for_a_version_that_the_failed_check_has_not_seen(sqlite_store):
    shop = Shop()
    shop.night("failed")
    shop.night(None)
    shop.check("revenue", at(3, days=4), "passed")
    shop.save(sqlite_store)
    with serving() as server:
        page = server.client.get("/dataset", params={"dataset": "revenue"}).text
        refusal = server.client.get("/api/v1/answers/health", params={"at": "9999-12-31T23:59"})
    assert "It is not proven yet.</strong> sum_between(total) failed on an earlier version" in page
    assert (refusal.status_code, "out of range" in refusal.text) == (400, True)


def test_an_emptied_table_is_bad_until_it_is_built_again_unless_it_never_had_rows(store):
    story = Story()
    story.run("build", at(1), writes=["orders"])
    story.run("build", at(2), writes=["orders", "in_ci"], wrote=False, partial=True)
    story.run("sum", at(3), ["orders"], ["revenue"])
    story.run("build", at(5), writes=["orders"])
    with reading(story.save(store)) as history:
        names = [table(name) for name in ("orders", "revenue", "in_ci")]
        found = [[it.status for it in statuses(history, names, at(hour)).values()] for hour in (4, 6)]
        (problem,) = health(history, at=at(4)).problems
    assert found == [["bad", "tainted", "unknown"], ["good", "tainted", "unknown"]]
    assert [(it.name, it.symptoms) for it in problem.datasets] == [("orders", ["bad"]), ("revenue", ["tainted"])]
