"""A table that keeps old rows is not mended by its next ordinary build."""

import pytest

from runlink.answers.backfill import backfill
from runlink.answers.health import health, obstacle
from runlink.answers.incidents import decision, incidents
from runlink.answers.retention import prune_store
from runlink.answers.why import why
from runlink.core import facets
from runlink.core.checks import Check
from runlink.core.events import dataset_entry
from runlink.core.settings import load_settings
from runlink.quality.decisions import decision_events
from tests.support.history import Story, at, entry, reading, table

pytestmark = pytest.mark.usefixtures("home")

KEPT = facets.custom("runlink_write", keepsRows=True)
SPOILINGS = {"partial": {"outcome": "failed", "partial": True}, "emptied": {"wrote": False, "partial": True}}


class Facts(Story):
    """An incremental `facts`, and a `mart` that is replaced from it."""

    def night(self, day, checked=None, *, whole=False, rebuild="full_refresh", **ending):
        node = facets.custom("runlink_dbt", project="shop", selector="facts", rebuild=rebuild)
        wrote = dataset_entry(table("facts"), wrote=None if whole or ending else KEPT)
        self.run("facts", at(1, days=day), [entry("raw")], [wrote], run_facets=node, **ending)
        if checked:
            self.batch(day, f"day={day}", checked)
        self.run("mart", at(3, days=day), ["facts"], ["mart"])
        return self

    def batch(self, day, batch, outcome="passed"):
        self.check("facts", at(2, days=day), Check("not_null", outcome, "not_null_id", ("id",), batch=batch))
        return self


def verdict(store, story):
    """Whether `facts` is wrong, on which the status, the sensor and the incidents must agree."""
    with reading(story.save(store)) as history:
        answer, found = health(history, "facts"), incidents(history)
    is_bad = answer.dataset.status == "bad"
    assert ("it is bad" in (obstacle(answer, at(), require_checks=False) or "")) == is_bad
    assert [it.name for each in found for it in each.reached if "bad" in it.symptoms] == ["facts"] * is_bad
    return answer.dataset.status


def failed_batch():
    return Facts().night(0, "passed").night(1, "failed").night(2, "passed")


def test_a_failed_batch_outlasts_the_batches_after_it(store):
    story = failed_batch().night(60, "passed").night(120, "passed")
    assert verdict(store, story) == "bad"
    with reading(store) as history:
        (found,), answer = incidents(history), why(history, "mart")
        assert "runlink dbt run -- build --select facts --full-refresh" in backfill(history, found.id).commands
    assert (found.began, answer.last_good.at) == (at(1, days=1, minutes=1), at(3, minutes=1))
    assert (answer.status.label, answer.cause.kind, answer.cause.name) == ("tainted by facts", "check", "facts")
    assert "until the check passes on day=1, a full refresh or `runlink accept`" in found.detail


@pytest.mark.parametrize("batch", ["day=1", None])
def test_a_failed_batch_ends_when_it_or_the_whole_passes(sqlite_store, batch):
    assert verdict(sqlite_store, failed_batch().night(3).batch(3, batch).night(4)) == "good"
    with reading(sqlite_store) as history:
        assert incidents(history) == []


def test_each_failed_batch_has_to_pass(sqlite_store):
    story = failed_batch()
    for day in range(3, 7):
        story.night(day, "failed")
    for day in (1, 3, 5, 6):
        story.batch(10 + day, f"day={day}")
    assert verdict(sqlite_store, story.night(90, "passed")) == "bad"
    with reading(sqlite_store) as history:
        assert [check.batch for check in incidents(history)[0].evidence[0].checks] == ["day=4"]
    assert verdict(sqlite_store, story.batch(91, "day=4")) == "good"


def test_a_failed_batch_of_a_table_that_is_replaced_ends_with_its_version(sqlite_store):
    story = Facts().night(1, "failed", whole=True).night(2, "passed", whole=True)
    assert verdict(sqlite_store, story) == "good"


@pytest.mark.parametrize(("state", "rebuild"), [("partial", "batches"), ("emptied", "full_refresh")])
def test_missing_rows_outlast_the_next_build(sqlite_store, state, rebuild):
    story = Facts().night(0, rebuild=rebuild).night(1, rebuild=rebuild, **SPOILINGS[state])
    for day in (2, 90, 91):
        assert verdict(sqlite_store, story) == "bad"
        with reading(sqlite_store) as history:
            (found,), cause = incidents(history), why(history, "mart").cause
            assert "runlink dbt run -- build --select facts --full-refresh" in backfill(history, found.id).commands
        assert (cause.kind, cause.name, cause.at) == ("failed_run", "facts", found.began)
        story.night(day, rebuild=rebuild)


@pytest.mark.parametrize("how", ["refresh", "accept"])
@pytest.mark.parametrize("fault", [{"checked": "failed"}, *SPOILINGS.values()])
def test_a_full_refresh_or_accepting_ends_it(sqlite_store, fault, how):
    story = Facts().night(0).night(1, **fault).night(2, "passed")
    assert verdict(sqlite_store, story) == "bad"
    if how == "accept":
        with reading(sqlite_store) as history:
            story.events += decision_events(decision(incidents(history)[0], "accept", None, None))
    assert verdict(sqlite_store, story.night(3, "passed", whole=how == "refresh").night(4)) == "good"
    with reading(sqlite_store) as history:
        assert incidents(history) == []


@pytest.mark.parametrize(("refreshed", "status"), [(None, "bad"), (2, "good"), (5, "good")])
def test_pruning_neither_ends_it_nor_brings_it_back(sqlite_store, refreshed, status):
    story = Facts().night(0, "passed").night(1, "failed")
    story.run("once", at(4, days=1), ["facts"], ["once"])
    for day in range(2, 12):
        story.night(day, "failed" if day == 3 and not refreshed else "passed", whole=day == refreshed)
    prune_store(story.save(sqlite_store), load_settings(), at(days=10))
    assert verdict(sqlite_store, Facts().batch(12, "day=1") if status == "bad" else Facts()) == status


def test_a_table_that_is_seldom_built_holds_the_incident_open_until_it_is(sqlite_store):
    story = Facts().night(0, "passed", whole=True).night(1, "failed", whole=True)
    story.run("quarterly", at(4, days=1), ["facts"], ["quarterly"])
    for day in (2, 40, 80):
        story.night(day, "passed", whole=True)
    with reading(story.save(sqlite_store)) as history:
        assert [it.name for each in incidents(history) for it in each.reached if it.symptoms] == ["quarterly"]
    story.run("quarterly", at(4, days=90), ["facts"], ["quarterly"])
    with reading(story.save(sqlite_store)) as history:
        assert incidents(history) == []


def test_failed_batches_are_missing_until_each_is_built(store):
    def build(day, **batches):
        periods = {key: [[at(days=n).isoformat() for n in days]] for key, days in batches.items()}
        node = facets.custom("runlink_dbt", project="shop", selector="facts", rebuild="batches", **periods)
        ending = SPOILINGS["partial"] if "failedBatches" in batches else {}
        story.run("facts", at(1, days=day), [], [dataset_entry(table("facts"), wrote=KEPT)], run_facets=node, **ending)
        return verdict(store, story)

    story = Story()
    assert [build(3, failedBatches=(0, 3)), build(4, builtBatches=(1, 2))] == ["bad", "bad"]
    assert build(9, builtBatches=(2, 9)) == "bad"
    with reading(store) as history:
        (found,) = incidents(history)
        assert backfill(history, found.id).commands[0].endswith("-start 2026-03-02 --event-time-end 2026-03-03")
    assert found.detail == "a run failed, and the batches from 2026-03-02 00:00 UTC to 2026-03-03 00:00 UTC are missing"
    assert build(50, builtBatches=(0, 1)) == "good"
    prune_store(store, load_settings(), at(days=60))
    assert build(61, builtBatches=(60, 62)) == "good"


def test_batches_that_are_made_up_leave_no_gap_in_a_run_of_failed_checks(sqlite_store):
    story, period = Facts(), [[at(days=n).isoformat() for n in (3, 4)]]
    for day in range(9):
        batches = {3: {"failedBatches": period}, 4: {"builtBatches": period}}.get(day, {})
        node, ending = facets.custom("runlink_dbt", **batches), SPOILINGS["partial"] if day == 3 else {}
        story.run("facts", at(1, days=day), [], [dataset_entry(table("facts"), wrote=KEPT)], run_facets=node, **ending)
        story.batch(day, None, "failed")
    story.run("once", at(4, days=6), ["facts"], ["once"])
    with reading(story.save(sqlite_store)) as history:
        assert [[it.name for it in each.reached if it.symptoms] for each in incidents(history)] == [["facts", "once"]]
