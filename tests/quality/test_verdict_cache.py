import shutil
from datetime import date, timedelta

import pytest

from runlink.answers.incidents import incidents
from runlink.core.figures import Days, Figures, TimeColumn
from runlink.quality.figures.judge import Judge
from tests.quality.figures.test_judge import HALF
from tests.support.cli import runlink
from tests.support.history import at, reading
from tests.support.measured import MeasuredShop, MeasuredStory, Model


@pytest.fixture
def look(sqlite_store, monkeypatch):
    """The incidents, and the tables that were judged to find them."""
    judged, judge = set(), Judge._judge
    monkeypatch.setattr(Judge, "_judge", lambda self, name: judged.add(name.name) or judge(self, name))

    def look(shop=None):
        judged.clear()
        with reading(shop.save(sqlite_store) if shop else sqlite_store) as history:
            return incidents(history), set(judged)

    return look


def test_a_table_is_judged_again_only_after_an_event_and_the_incidents_are_the_same(look, home):
    shop = MeasuredShop()
    found, every = look(shop)
    assert (found, "revenue" in every, look()) == ([], True, ([], set()))
    (fault,), judged = look(shop.build(HALF))
    assert (fault.name, judged, look()) == ("orders", every, ([fault], set()))
    shutil.rmtree(home / "cache")
    assert look() == ([fault], every)
    runlink("accept", fault.id)
    assert look() == ([], every)


def test_counts_too_large_for_the_cache_are_still_judged(look):
    story, days = MeasuredStory(), [date(2026, 2, 1) + timedelta(n) for n in range(28)]
    for n, rows in enumerate((100, 2**63 - 1)):
        figures = Figures("table", rows, time_column=TimeColumn("day", "values"), days=Days(days, [rows] * 28))
        story.record(at(days=n), [Model("orders", (), "select 1")], {"orders": figures})
    assert [it.name for it in look(story)[0]] == ["orders"]


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_no_answer(look, home):
    first = look(MeasuredShop().build(HALF))
    (file,) = (home / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert look() == first
    shutil.rmtree(home / "cache")
    (home / "cache").touch()
    assert look() == look() == first
