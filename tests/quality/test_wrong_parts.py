import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runlink.answers.backfill import backfill
from runlink.answers.health import health
from runlink.answers.retention import prune_store
from runlink.answers.why import why
from runlink.core.checks import Check
from runlink.core.settings import load_settings
from runlink.store.database import Store
from tests.answers.test_depth import counted_queries
from tests.store.test_parts import HITS, PETS, partition, pipeline
from tests.support.history import Story, at, reading


def status(store, *names, when=None):
    with reading(store) as history:
        return [health(history, str(name), when).dataset.status for name in names]


def problems(store, when):
    with reading(store) as history:
        return [{it.name: it.symptoms for it in found.datasets} for found in health(history, at=when).problems]


def exported(days=2):
    """Day 0 fails its check. The others pass."""
    story = Story()
    for day in range(days):
        story.run("export", at(1, days=day), ["raw"], [partition(day, "/part-00000.orc")])
        story.check(partition(day), at(2, days=day), "passed" if day else "failed")
    return story


def test_a_failed_part_stays_bad_when_another_is_written_and_passes(store):
    exported().save(store)
    assert status(store, PETS, partition(0), partition(1), "pets/day=2026-03-02") == ["bad", "bad", "good", "bad"]
    assert problems(store, at(days=2)) == [{PETS.name: ["bad"]}]
    with reading(store) as history:
        assert [it.batch for it in why(history, str(PETS)).status.cause.checks] == [partition(0).name]
        assert [health(history, str(partition(day))).dataset.checked for day in (0, 1)] == ["failed", "passed"]


@pytest.mark.parametrize(
    ("how", "name", "after"),
    [
        ("write", partition(0), "good"),
        ("write", partition(0, "/part-00007.orc"), "good"),
        ("write", PETS, "good"),
        ("write", partition(0, "/hour=01"), "bad"),
        ("pass", partition(0), "good"),
        ("pass", PETS, "good"),
        ("pass", partition(0, "/part-00000.orc"), "bad"),
    ],
)
def test_only_the_same_part_or_the_whole_clears_it(sqlite_store, how, name, after):
    story = exported()
    if how == "write":
        story.run("export", at(days=3), writes=[name])
    else:
        story.check(name, at(days=3), "passed")
    assert status(story.save(sqlite_store), PETS, partition(0)) == [after] * 2
    left = ["bad"] if after == "bad" else ["unproven"] if how == "write" else []
    assert [word for it in problems(sqlite_store, at(days=4)) for word in it[PETS.name]] == left
    assert status(sqlite_store, PETS, when=at(days=2)) == ["bad"]


def test_a_part_is_not_held_up_by_the_checks_and_runs_of_another(sqlite_store):
    story = exported()
    story.check(partition(0), at(days=2), "failed")
    story.run("export", at(1, days=2), writes=[partition(2)], outcome="failed")
    with reading(story.save(sqlite_store)) as history:
        found = health(history, str(partition(1))).dataset
    assert (found.label, found.checked, found.attempt) == ("good", "passed", None)


def test_a_part_of_a_source_or_a_part_written_by_half_stays_bad(sqlite_store):
    story = Story()
    story.check(partition(0), at(1), "failed")
    story.run("export", at(2), writes=[partition(1)], outcome="failed", partial=True)
    story.check(partition(2), at(days=40), "passed")
    assert status(story.save(sqlite_store), *map(partition, range(3))) == ["bad", "bad", "good"]


def test_only_a_reader_of_the_bad_part_is_tainted(store):
    story = exported()
    for name, source in {"of_bad": partition(0), "of_good": partition(1), "of_all": PETS}.items():
        story.run(name, at(3, days=1), [source], [name])
    assert status(story.save(store), "of_bad", "of_good", "of_all") == ["tainted", "good", "tainted"]
    assert problems(store, at(days=2)) == [{PETS.name: ["bad"], "of_bad": ["tainted"], "of_all": ["tainted"]}]


@pytest.mark.parametrize("days", [2, 50])
def test_taint_stays_in_its_part_until_that_is_written_again(sqlite_store, days):
    story = Story()
    for day in range(days):
        story.run("load", at(days=day), writes=["raw"])
        story.check("raw", at(1, days=day), "passed" if day else "failed")
        story.run("export", at(2, days=day), ["raw"], [partition(day)])
        story.run("daily", at(3, days=day), [partition(day)], ["daily"])
        story.run("total", at(3, days=day), [PETS], ["total"])
    names = PETS, "total", "daily"
    assert status(story.save(sqlite_store), *names, partition(1)) == ["tainted", "tainted", "good", "good"]
    prune_store(sqlite_store, load_settings(), at(days=days))
    assert problems(sqlite_store, at(days=days)) == [{PETS.name: ["tainted"], "total": ["tainted"]}]
    story.run("export", at(1, days=days), ["raw"], [partition(0)])
    assert status(story.save(sqlite_store), *names) == ["good", "tainted", "good"]


def test_a_bad_part_is_followed_through_scratch_tables_and_temporaries_to_its_cause_and_repair(sqlite_store):
    story = pipeline(3)
    story.check(partition(0), at(1, minutes=30), "failed")
    shards = "hits_20260302", "hits_20260303"
    assert status(story.save(sqlite_store), *shards, "visits") == ["tainted", "good", "tainted"]
    with reading(sqlite_store) as history:
        for name in (str(HITS), "visits"):
            assert [(it.kind, it.name) for it in why(history, name).suspects] == [("check", PETS.name)]
        spoiled = backfill(history, str(PETS), at=at(days=3)).versions
    assert [(it.job, it.at.day) for it in spoiled if it.job in ("export", "publish")] == [("export", 2), ("publish", 2)]


def test_a_check_that_fails_each_day_is_one_incident_until_it_has_passed(sqlite_store):
    story = Story()
    for day, outcome in enumerate(["failed", "failed", "failed", "passed", "failed"]):
        story.run("export", at(1, days=day), writes=[partition(day)])
        story.check(partition(day), at(2, days=day), outcome)
    assert [len(problems(story.save(sqlite_store), at(days=day))) for day in (3, 5)] == [1, 2]


def test_why_asks_no_more_of_the_store_below_many_failed_parts_than_below_a_few(sqlite_store):
    story, asked = Story(), []
    for day in range(26):
        story.run("export", at(1, days=day), writes=[partition(day)])
        story.check(partition(day), at(2, days=day), "failed" if day else "passed")
        story.run("total", at(3, days=day), [PETS], ["total"])
        if day in (9, 25):
            with reading(story.save(sqlite_store)) as history, counted_queries() as made:
                assert why(history, "total").last_good.at == at(3, minutes=1)
                asked.append(len(made))
    assert asked[1] <= asked[0]


def test_parts_written_under_the_last_release_are_told_apart(home, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((Path(__file__).parents[1] / "store/frozen/0002_names.sql").read_text())
    story = Story()
    story.check("shop.raw.pets", at(0), "failed")
    story.check("shop.raw.pets", at(12), "passed")
    with Store(f"sqlite:///{tmp_path}/old.db") as store:
        assert status(story.save(store), PETS, partition(0), partition(1)) == ["tainted", "tainted", "good"]


@pytest.mark.parametrize("in_parts", [True, False], ids=["written in parts", "a source"])
@pytest.mark.parametrize("mended", ["day=0", None])
def test_a_failed_batch_is_cleared_by_no_other_batch(sqlite_store, in_parts, mended):
    story = Story()
    for day in range(10):
        if in_parts:
            story.run("export", at(1, days=day), writes=[partition(day)])
        story.check(PETS, at(2, days=day), Check("not_null", "passed" if day else "failed", batch=f"day={day}"))
    assert status(story.save(sqlite_store), PETS) == ["bad"]
    assert problems(sqlite_store, at(days=10)) == [{PETS.name: ["bad"]}]
    story.check(PETS, at(days=11), Check("not_null", "passed", batch=mended))
    assert (status(story.save(sqlite_store), PETS), problems(sqlite_store, at(days=12))) == (["good"], [])
