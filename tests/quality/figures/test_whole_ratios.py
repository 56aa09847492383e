"""A model with no time column, over a source that grows by 3% a day."""

import pytest

from runlink.core.figures import ColumnFigures, Figures
from runlink.quality.figures.judge import Judge
from runlink.store.reads.windows import NEVER
from tests.support.history import at, reading
from tests.support.measured import MeasuredStory, Model

pytestmark = pytest.mark.usefixtures("home")


def build(story, n, day, factor=1.0, *, kind="double", code="", kept=1.0):
    """`kept` is the share of the payments that the model lets through."""
    rows, cents = 6000 + 180 * day, 9_000_000 + 270_000 * day + 777 * (day % 3)
    raw = Figures("source", rows, {"amount": ColumnFigures("int", 0, cents)})
    stg = Figures("view", round(rows * kept), {"amount": ColumnFigures(kind, 0, cents * kept * factor / 100)})
    model = Model("stg", ("raw",), f"select cast(amount * {factor} / 100 as {kind}) as amount from raw {code}")
    story.record(at(days=day, minutes=10 * n), [model], {"raw": raw, "stg": stg})
    return story


def story_of(*builds):
    story = MeasuredStory()
    for n, (day, factor, *options) in enumerate(builds):
        build(story, n, day, factor, **dict(*options))
    return story


def judged(store, story):
    with reading(story.save(store)) as history:
        return Judge(history).stretches()


@pytest.mark.parametrize(("factor", "has", "change"), [(0.97, "89,927", "-3%"), (1.1, "101,979", "+10%")])
def test_a_fault_that_comes_with_a_load_is_given_without_the_growth(sqlite_store, factor, has, change):
    (found,) = judged(sqlite_store, story_of((0, 1), (1, factor)))
    expected = f"going by the sum of amount in raw it should have about 92,708 ({change})"
    assert found.anomalies[0].sentence == f"has {has} as the sum of amount; {expected}"


def test_a_change_of_type_comes_after_the_figure(sqlite_store):
    (found,) = judged(sqlite_store, story_of((0, 1), (1, 0.97, {"kind": "int"})))
    assert [it.figure.measure for it in found.anomalies] == ["sum", "type"]


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize("repaired_on", [5, 9, 99])
def test_a_fault_ends_with_its_repair_however_much_the_table_has_grown(sqlite_store, repaired_on, is_filtered):
    days = [(0, 1), (1, 1), (2, 1), (3, 0.96), *((day, 0.96 if day < repaired_on else 1) for day in range(3, 12))]
    builds = ((day, factor, {"kept": 0.8 + day % 2 / 2000 if is_filtered else 1}) for day, factor in days)
    (found,) = judged(sqlite_store, story_of(*builds))
    assert found.since.date() == at(days=3).date()
    assert found.until.date() == (NEVER if repaired_on == 99 else at(days=repaired_on)).date()


def test_a_harmless_edit_that_comes_with_a_load_is_no_fault(sqlite_store):
    assert judged(sqlite_store, story_of((0, 1), (5, 1, {"code": "where amount is not null"}))) == []


def test_the_revert_of_a_fault_that_was_missed_is_no_fault_but_its_return_is(sqlite_store):
    # One build does not tell that a filtered model follows its input.
    builds = [(day, factor, {"kept": 0.8}) for day, factor in ((0, 1), (1, 0.97), (1, 1), (1, 0.97))]
    (found,) = judged(sqlite_store, story_of(*builds))
    assert (found.since > at(days=1, minutes=30), found.until) == (True, NEVER)


def test_a_fault_that_follows_an_accepted_change_is_judged_by_the_accepted_ratio(sqlite_store):
    story = story_of((0, 1), (1, 1.2))
    story.accept("stg", at(6, days=1))
    for day in (2, 3):
        build(story, 0, day, 1.2 * 0.97)
    accepted, found = judged(sqlite_store, story)
    assert (accepted.accepted, found.until, found.anomalies[0].sentence[-5:]) == (True, NEVER, "(-3%)")


def test_a_snapshot_need_not_keep_the_ratio_that_it_began_with(sqlite_store):
    story = MeasuredStory()
    for day, code in enumerate(("select * from raw", "select * from raw where cost > 0")):
        raw = Figures("source", 600, {"cost": ColumnFigures("int", 0, 60_000 + 100 * day)})
        kept = Figures("snapshot", 600 + 10 * day, {"cost": ColumnFigures("int", 0, 60_000 + 1100 * day)})
        story.record(at(days=day), [Model("kept", ("raw",), code)], {"raw": raw, "kept": kept})
    assert judged(sqlite_store, story) == []
