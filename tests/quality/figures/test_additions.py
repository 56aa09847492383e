"""Sources with no days to judge them by, and faults that take days to grow."""

import random

import pytest

from runlink.core.figures import ColumnFigures, Days, Figures, TimeColumn
from runlink.quality.figures.judge import Judge
from runlink.store.reads.windows import NEVER
from tests.support.history import at, reading
from tests.support.measured import MeasuredStory, Model

pytestmark = pytest.mark.usefixtures("home")

ORDERS = [400, 430, 380, 410, 700, 420, 390]


def judged(store, builds):
    story = MeasuredStory()
    for n, sources in enumerate(builds):
        story.record(at(days=n), [Model("report", tuple(sources), "select 1")], sources | {"report": Figures("table")})
    with reading(story.save(store)) as history:
        return Judge(history).stretches()


def shop(lost=0, cheap=0, repaired_on=99):
    """The fifth load, a busy one, has the faults. Each order has two items."""
    for n in range(len(ORDERS)):
        is_wrong = 4 <= n < repaired_on
        orders = 20_000 + sum(ORDERS[: n + 1])
        items, low = 2 * (orders - lost * is_wrong), cheap * is_wrong
        bands = {"from 1,000 to 10,000": items - low} | ({"from 10 to 100": low} if low else {})
        price = ColumnFigures("int", 0, 3000 * (items - low) + 30 * low, bands=bands)
        yield {
            "orders": Figures("source", orders, {"order_id": ColumnFigures("int", 0, distinct=orders)}),
            "items": Figures(
                "source", items, {"price": price, "order_id": ColumnFigures("int", 0, distinct=items // 2)}
            ),
        }


@pytest.mark.parametrize(("updated", "is_unusual"), [(12, False), (60, True)])
def test_a_snapshot_may_gain_the_dearest_rows_but_not_all_rows_again(sqlite_store, updated, is_unusual):
    story = MeasuredStory()
    for n, extra in enumerate([0] * 8 + [updated]):
        products = Figures("source", 60, {"cost": ColumnFigures("int", 0, 6000 + extra)})
        kept = Figures("snapshot", 60 + extra, {"cost": ColumnFigures("int", 0, 6000 + 200 * extra)})
        story.record(at(days=n), [Model("kept", ("products",), "select 1")], {"products": products, "kept": kept})
    with reading(story.save(sqlite_store)) as history:
        assert [it.dataset.name for it in Judge(history).stretches()] == ["kept"] * is_unusual


@pytest.mark.parametrize(("updated", "is_unusual"), [(6, False), (20, True)])
def test_a_snapshot_may_gain_a_few_rows_while_its_sources_totals_stay_the_same(sqlite_store, updated, is_unusual):
    story, products = MeasuredStory(), Figures("source", 60, {"cost": ColumnFigures("int", 0, 6000)})
    for n, extra in enumerate([0] * 4 + [updated]):
        kept = Figures("snapshot", 60 + extra, {"cost": ColumnFigures("int", 0, 6000 + 100 * extra)})
        story.record(at(days=n), [Model("kept", ("products",), "select 1")], {"products": products, "kept": kept})
    with reading(story.save(sqlite_store)) as history:
        assert [it.dataset.name for it in Judge(history).stretches()] == ["kept"] * is_unusual


@pytest.mark.parametrize(("renumbered", "is_unusual"), [(0, False), (4000, True)])
def test_new_keys_may_be_longer_but_old_ones_may_not_change(sqlite_store, renumbered, is_unusual):
    def items(n):
        rows, longer = 20_000 + sum(ORDERS[: n + 1]), (ORDERS[4] + renumbered) * (n == 4)
        lengths = {"of length 2": rows - longer} | ({"of length 4": longer} if longer else {})
        return {"items": Figures("source", rows, {"product_id": ColumnFigures("int", 0, bands=lengths)})}

    assert [it.dataset.name for it in judged(sqlite_store, map(items, range(5)))] == ["items"] * is_unusual


def test_items_are_not_blamed_for_a_new_kind_of_order_that_has_none(sqlite_store):
    builds = list(shop())[:6]
    for n, sources in enumerate(builds):
        drafts = 0 if n < 5 else 150
        rows = sources["orders"].rows
        status = ColumnFigures("text", 0, categories={"placed": rows - drafts} | ({"draft": drafts} if drafts else {}))
        columns = {"order_id": ColumnFigures("int", 0, distinct=rows), "status": status}
        sources["orders"] = Figures("source", rows, columns)
    # A quiet day, so that the orders with their drafts are nearer to the usual number than the items are.
    quiet = {"price": ColumnFigures("int", 0, 3000 * 2 * 22_590), "order_id": ColumnFigures("int", 0, distinct=22_590)}
    builds[5]["items"] = Figures("source", 2 * 22_590, quiet)
    assert [it.dataset.name for it in judged(sqlite_store, builds)] == ["orders"]


def test_a_busy_load_is_no_fault(sqlite_store):
    assert judged(sqlite_store, shop()) == []


@pytest.mark.parametrize(
    ("fault", "sentence"),
    [
        (
            {"lost": 700},
            "gained 0 distinct values of order_id; going by the rows in orders it should have gained about 700",
        ),
        (
            {"cheap": 80},
            "gained 80 rows with price from 10 to 100; going by earlier loads it should have gained about 0",
        ),
    ],
)
@pytest.mark.parametrize("repaired_on", [6, 99])
def test_a_bad_load_is_wrong_until_it_is_repaired_though_good_loads_follow(sqlite_store, fault, sentence, repaired_on):
    (found,) = judged(sqlite_store, shop(**fault, repaired_on=repaired_on))
    assert (found.dataset.name, found.since, found.anomalies[0].sentence) == ("items", at(days=4), sentence)
    assert found.until == (at(days=6) if repaired_on == 6 else NEVER)


@pytest.mark.parametrize("drift", [0, 6])
def test_a_share_that_drifts_by_too_little_for_any_one_day_is_noticed(sqlite_store, drift):
    def source(today):
        days = range(today - 40, today)
        nulls = [40 + n * 7 % 11 - 5 + drift * max(0, n) for n in days]
        daily = Days([at(days=n).date() for n in days], [400] * 40, {"email": nulls}, since=at(days=days[0]).date())
        return {"users": Figures("source", None, {"email": ColumnFigures("text")}, TimeColumn("d", "values"), daily)}

    found = judged(sqlite_store, map(source, range(7)))
    assert [it.anomalies[0].figure.column for it in found] == ["email"] * bool(drift)


@pytest.mark.parametrize("hole", [False, True])
def test_hours_with_no_rows_are_noticed_though_rows_come_in_groups(sqlite_store, hole):
    rng = random.Random(1)
    noon = [4 * sum(rng.random() < 0.1 for _ in range(250)) for _ in range(62)]

    def source(today):
        counts = [*noon[today : today + 59], 0 if hole and today == 2 else noon[today + 59]]
        bands = {"at": {"from 12:00 to 14:00": counts, "from 14:00 to 16:00": [900] * 60}}
        days = [at(days=n).date() for n in range(today - 60, today)]
        daily = Days(days, [900 + it for it in counts], bands=bands, since=days[0])
        return {
            "events": Figures("source", None, {"at": ColumnFigures("timestamp")}, TimeColumn("at", "values"), daily)
        }

    found = judged(sqlite_store, map(source, range(3)))
    assert [it.anomalies[0].figure.column for it in found] == ["at"] * hole
