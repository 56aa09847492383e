from datetime import UTC, datetime

import pytest

from runlink.answers.sla import sla
from runlink.core.errors import RunlinkError
from runlink.quality.deadlines.timeline import deadlines
from tests.support.cli import runlink, runlink_json
from tests.support.history import Story, at, reading, table
from tests.support.incident import Shop


@pytest.fixture
def promise(home):
    def write(rule="ready_by: '0 10 * * *'", dataset="revenue"):
        home.mkdir(exist_ok=True)
        (home / "catalog.yml").write_text(f"datasets: [{{match: {dataset}, sla: {{{rule}}}}}]")

    write()
    return write


def ask(store, story, when, **options):
    with reading(story.save(store)) as history:
        return sla(history, at=when, **options)


def verdicts(*arguments, **options):
    return [it.status for it in ask(*arguments, **options)]


def test_a_job_that_never_starts_misses_its_deadline_and_the_dashboards_are_named(store, promise):
    shop = Shop()
    assert verdicts(store, shop, at(10, days=2, minutes=1)) == ["met"]
    assert verdicts(store, shop, at(9, days=3)) == ["pending"]
    (missed,) = ask(store, shop, at(10, days=3, minutes=1))
    assert (missed.dataset, missed.deadline, missed.status) == (str(table("revenue")), at(10, days=3), "missed")
    assert [it.name for it in missed.affected] == ["dashboard"]
    assert verdicts(store, shop, at(1, days=4)) == ["missed"]


@pytest.mark.parametrize(
    ("night", "detail"),
    [
        ({"check": "failed"}, "its data is bad"),
        ({"check": None, "ends": {"revenue": "skipped"}}, "its run was skipped"),
        ({"check": None, "ends": {"revenue": "failed"}}, "its run failed"),
    ],
)
def test_only_a_good_version_meets_a_deadline(sqlite_store, promise, night, detail):
    shop = Shop()
    shop.night(**night)
    assert [(it.status, it.detail) for it in ask(sqlite_store, shop, at(11, days=3))] == [("missed", detail)]


@pytest.mark.parametrize("dataset", ["revenue", "dashboard"])
def test_a_tainted_version_misses_it_and_a_rebuild_makes_it_late(sqlite_store, promise, dataset):
    promise(dataset=dataset)
    shop = Shop()
    shop.night()
    shop.check("orders", at(5, days=3), "failed")
    assert ask(sqlite_store, shop, at(11, days=3))[0].detail == "its data is tainted by orders"
    shop.run("orders", at(11, days=3), ["stg"], ["orders"])
    shop.run("revenue", at(12, days=3), ["orders"], ["revenue"])
    assert [(it.status, it.detail) for it in ask(sqlite_store, shop, at(13, days=3))] == [("late", "ready 2 h late")]


def test_rebuilding_a_view_does_not_make_its_data_fresh(sqlite_store, promise):
    shop = Shop()
    shop.night(kinds={"revenue": "VIEW"}, ends={"orders": None})
    assert verdicts(sqlite_store, shop, at(11, days=3)) == ["missed"]


def test_the_record_does_not_count_a_late_version_twice(store, promise):
    story = Story()
    for day, hour in [(0, 9), (1, 11), (3, 9), (3, 22), (5, 11), (6, 11)]:
        story.run("build", at(hour, days=day), writes=["revenue"])
    expected = ["met", "late", "late", "met", "met", "late", "late", "met", "missed"]
    assert verdicts(store, story, at(12, days=8), since=at(0)) == expected
    assert verdicts(store, story, at(12, days=2)) == ["missed"]
    assert verdicts(store, story, at(12, days=6)) == ["late"]


def test_a_job_that_always_ends_just_after_the_hour_misses_only_the_deadline_after_its_gap(sqlite_store, promise):
    promise("ready_by: '0 * * * *'")
    story = Story()
    for hour in (0, 1, 2, 4, 5, 6):
        story.run("build", at(hour, minutes=5), writes=["revenue"])
    assert verdicts(sqlite_store, story, at(7), since=at(1)) == ["met"] * 3 + ["late"] + ["met"] * 3


def test_a_dataset_that_no_event_has_ever_named_misses_its_deadline(sqlite_store, promise):
    promise(dataset="finance.forecast")
    for options in ({}, {"dataset": "forecast"}):
        (it,) = ask(sqlite_store, Shop(), at(11, days=2), **options)
        assert (it.name, it.status, it.detail) == ("finance.forecast", "missed", "no run has written it")


@pytest.mark.parametrize("rule", ["ready_by: '0 0 * * *'", "max_age: 26h"])
def test_nothing_is_missed_before_there_was_time_for_a_first_build(sqlite_store, promise, rule):
    promise(rule)
    story = Story()
    story.run("load", at(1), writes=["raw"])
    assert [verdicts(sqlite_store, story, at(hour)) for hour in (2, 28)] == [["pending"], ["missed"]]


def test_taint_from_an_input_that_has_since_been_dropped_still_counts_in_the_record(store, promise):
    story = Story()
    story.run("load", at(1), writes=["old"])
    story.check("old", at(2), "failed")
    story.run("build", at(3), ["old"], ["revenue"])
    story.run("build", at(3, days=1), ["new"], ["revenue"])
    assert verdicts(store, story, at(11, days=1), since=at(0)) == ["late", "met"]


def test_max_age_counts_from_the_last_good_version(store, promise):
    promise("max_age: 26h")
    shop = Shop()
    shop.night("failed")
    assert verdicts(store, shop, at(12, days=2)) == ["met"]
    assert verdicts(store, shop, at(4, days=3, minutes=30)) == ["pending"]
    (missed,) = ask(store, shop, at(6, days=3))
    assert (missed.status, missed.deadline) == ("missed", at(4, days=3, minutes=46))
    shop.night()
    assert verdicts(store, shop, at(12, days=4), since=at(0)) == ["met", "met", "late", "met"]


def test_a_deadline_keeps_to_the_local_clock_when_it_changes(sqlite_store, promise):
    promise("ready_by: '0 6 * * *', timezone: America/New_York")
    story = Story()
    for day in (4, 5, 6):  # The clocks went forward on day 6, 8 March.
        story.run("build", at(10, days=day, minutes=30), writes=["revenue"])
    found = ask(sqlite_store, story, at(12, days=6), since=at(days=5))
    assert [(it.deadline, it.status) for it in found] == [(at(11, days=5), "met"), (at(10, days=6), "late")]


@pytest.mark.parametrize(
    ("cron", "day", "times"),
    [
        ("30 2 * * *", (3, 8), ["07:30"]),
        ("30 1 * * *", (11, 1), ["05:30"]),
        ("30 * * * *", (3, 8), ["04:30", "05:30", "06:30", "07:30", "08:30"]),
        ("30 * * * *", (11, 1), ["04:30", "05:30", "06:30", "07:30", "08:30"]),
    ],
)
def test_a_skipped_or_repeated_time_is_one_deadline(cron, day, times):
    start, end = (datetime(2026, *day, hour, tzinfo=UTC) for hour in (4, 9))
    assert [f"{time:%H:%M}" for time in deadlines(cron, "America/New_York", start, end, 0)[:-1]] == times


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dataset": "stg"}, "has no SLA"),
        ({"since": at(days=9)}, "must start before"),
        ({"since": at(days=-7e5)}, "out of range"),
    ],
)
def test_bad_input_names_the_fix(sqlite_store, promise, options, words):
    with pytest.raises(RunlinkError, match=words):
        ask(sqlite_store, Shop(), at(days=3), **options)


def test_the_command_exits_1_on_a_miss(sqlite_store, promise):
    Shop().save(sqlite_store)
    assert runlink_json("sla", "--at", "2026-03-04T10:01")[0]["deadline"] == "2026-03-04T10:00:00Z"
    assert runlink("sla", "--at", "2026-03-05T10:01", code=1).stdout.splitlines() == [
        "missed   revenue  due 2026-03-05 10:00 UTC  last written 2026-03-04 02:46 UTC",
        "         affects dashboard (dashboard)",
        "         tell finance",
    ]
    record = runlink("sla", "--since", "2026-03-02", "--at", "2026-03-05T10:01", code=1).stdout
    assert record.startswith("revenue ready_by: met 3 of 4 (75%)\n  missed   due 2026-03-05 10:00 UTC")
