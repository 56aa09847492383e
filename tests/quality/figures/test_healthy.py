"""Sources whose old rows are updated as a matter of course, from the first build on."""

import pytest

from runlink.quality.figures.judge import Judge
from tests.support.healthy import PROJECTS, builds, story_of
from tests.support.history import reading

pytestmark = pytest.mark.usefixtures("home")


def unusual(store, name, count, **options):
    project = PROJECTS[name]
    with reading(story_of(project, builds(project, count, **options)).save(store)) as history:
        return [(it.dataset.name, it.anomalies[0].figure.column) for it in Judge(history).stretches()]


@pytest.mark.parametrize("name", PROJECTS)
def test_updates_to_old_rows_are_no_fault_though_nothing_has_been_learnt(sqlite_store, name):
    # Then the second build finds a weekend, the week's payout, or the entries that close a month.
    first_day = {"queue": 5, "payouts": 2, "month_end": 1}.get(name, 0)
    assert unusual(sqlite_store, name, 2, seed=first_day) == []


@pytest.mark.parametrize(("name", "count"), [("visits", 3), ("stock", 9)])
def test_a_total_of_few_rows_may_move_by_chance(sqlite_store, name, count):
    assert unusual(sqlite_store, name, count, seed=13) == []


@pytest.mark.parametrize(
    ("name", "fault", "found"),
    [
        ("bookings", "update bookings set _deleted = false", ("bookings", "_deleted")),
        ("opportunities", "update deals set amount = amount * 1.1", ("deals", "amount")),
    ],
)
def test_a_fault_is_noticed_among_such_updates(sqlite_store, name, fault, found):
    assert unusual(sqlite_store, name, 2, fault=fault) == [found]
