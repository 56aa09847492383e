import json
import random
from datetime import date
from fnmatch import fnmatch

import pytest

from runlink.answers.health import health, obstacle
from runlink.core import facets
from runlink.core.events import dataset_entry
from runlink.core.figures import ColumnFigures, Days, Figures, TimeColumn
from runlink.quality.figures.judge import Judge
from runlink.quality.status import statuses
from runlink.store.reads.windows import NEVER
from tests.support.cli import runlink
from tests.support.history import Story, at, reading, table
from tests.support.measured import MODELS, MeasuredShop, MeasuredStory, Model, figures_of

pytestmark = pytest.mark.usefixtures("home")

NEW = "ordered_at::date = '2026-03-05'"
"""The day that the fifth build adds, a Thursday."""
PAID = NEW.replace("ordered", "paid")
HALF = f"delete from orders where {NEW} and order_id % 2 = 0"
DISCOUNT = ("stg", "customer_id, amount", "customer_id, amount * 0.94 as amount")
REFACTOR = ("sales", "select s.*,", "select s.order_id, s.day, s.customer_id, s.amount + 0 as amount, s.status,")


def stretches(store, story):
    with reading(story.save(store)) as history:
        return Judge(history).stretches()


def unusual(store, story):
    found = [it for it in stretches(store, story) if it.until == NEVER]
    return [f"{it.dataset.name} {it.anomalies[0].sentence}" for it in found]


@pytest.mark.parametrize(
    ("fault", "start"),
    [
        ({"data": HALF}, "orders has 96 rows for 5 March; Thursdays have 175 to 203"),
        (
            {"data": f"delete from orders where {NEW} and order_id % 5 = 0"},
            "orders has 155 rows for 5 March; going by the rows in payments",
        ),
        ({"data": f"insert into orders from orders where {NEW}"}, "orders has 388 rows"),
        ({"data": f"delete from orders where {NEW}"}, "orders has no rows after 4 March"),
        ({"data": f"update orders set amount = amount * 100 where {NEW}"}, "orders has a mean amount of 3,780"),
        (
            {"data": f"update orders set amount = null where {NEW} and order_id % 12 = 0"},
            "orders has 8.8% nulls in amount",
        ),
        (
            {"data": f"update orders set channel = 'done' where {NEW} and channel = 'app'"},
            "orders has 39.7% rows with channel 'done'",
        ),
        (
            {"data": f"update orders set channel = 'web' where {NEW} and ordered_at::time > '09:00'"},
            "orders has * rows with channel * for 5 March",
        ),
        (
            {"data": "update orders set status = 'done' where status = 'completed'"},
            "orders has 6,320 rows with status 'done'",
        ),
        (
            {"data": "delete from orders where ordered_at::date = '2026-02-10' and order_id % 8 = 0"},
            "orders has 156 rows for 10 February; it had 179 (-13%)",
        ),
        ({"data": "update payments set amount = amount * 1.06"}, "payments has 257,393 as the sum of amount"),
        ({"data": "alter table customers alter customer_id type varchar"}, "customers has customer_id as VARCHAR"),
        (
            {"data": "insert into customers from customers where customer_id % 10 = 0"},
            "customers has 22 rows whose customer_id another row has too",
        ),
        (
            {"data": f"update payments set amount = -amount where {PAID} and order_id % 16 = 0"},
            "payments has 6.* rows with amount below zero for 5 March; other days have none",
        ),
        (
            {"data": f"update payments set amount = amount / 100 where {PAID} and order_id % 10 = 0"},
            "payments has * rows with amount from 0.1 to 1",
        ),
        (
            {"data": f"delete from payments where {PAID} and hour(paid_at) in (8, 9)"},
            "payments has 0.0% rows with paid_at from 08:00 to 10:00",
        ),
        (
            {"data": f"update orders set customer_id = customer_id % 40 where {NEW}"},
            "orders has 40 distinct values of customer_id for 5 March",
        ),
        (
            {"data": f"update orders set customer_id = 999 where {NEW} and order_id % 6 = 0"},
            "sales has 160 rows for 5 March; going by the matching rows in stg",
        ),
        (
            {"data": f"update payments set paid_at = '1970-01-01' where {PAID} and order_id % 12 = 0"},
            "payments gained 17 rows whose paid_at is missing, long past or in the future",
        ),
        (
            {"edits": [("revenue", "group by", "where day < '2026-03-05' group by")]},
            "revenue has no rows for 5 March, though its inputs do",
        ),
        ({"edits": [DISCOUNT]}, "stg has * as the sum of amount for * (-6%)"),
        ({"edits": [("sales", ", 'completed'", ", 'completed', 'cancelled'")]}, "sales has * rows for * (+9%)"),
        (
            {"edits": [("sales", "using (order_id)", "on p.order_id = -s.order_id")]},
            "sales has * nulls in paid for *; it had 0",
        ),
        ({"edits": [("revenue", "sum(paid)", "avg(paid)")]}, "revenue has * as the sum of paid for * (-99%)"),
        ({"edits": [("regions", "sum(amount)", "sum(amount) * 0.9")]}, "regions has 256,704 as the sum of total"),
    ],
)
def test_a_fault_is_noticed_once_where_it_came_in(sqlite_store, fault, start):
    (found,) = unusual(sqlite_store, MeasuredShop().build(**fault))
    assert fnmatch(found, f"{start}*"), found


@pytest.mark.parametrize("fault", [{"edits": [DISCOUNT]}, {"data": "update payments set amount = amount * 1.06"}])
@pytest.mark.parametrize("days", [0, 1])
def test_a_settled_day_is_judged_from_the_second_build(sqlite_store, fault, days):
    assert len(unusual(sqlite_store, MeasuredShop(1).build(**fault, days=days))) == 1


def test_the_first_build_is_judged_by_the_table_s_own_days(store):
    shop = MeasuredShop(0).build(HALF, days=5)
    assert unusual(store, shop) == ["orders has 96 rows for 5 March; Thursdays have 175 to 203"]


@pytest.mark.parametrize("size", [200, 4])
def test_weekends_growth_late_rows_and_updated_statuses_are_no_faults(sqlite_store, size):
    assert stretches(sqlite_store, MeasuredShop(10, size)) == []


@pytest.mark.parametrize(
    "build",
    [
        {"demand": "case n when 3 then 0.45 else 1 end"},
        {"demand": "case n when 3 then 2 else 1 end"},
        {"hour": 9},
        {"edits": [REFACTOR]},
        {"days": 6},
    ],
    ids=["holiday", "sale", "unfinished day", "refactor", "pause"],
)
@pytest.mark.parametrize("healthy", [1, 4])
def test_an_ordinary_change_is_no_fault(sqlite_store, build, healthy):
    shop = MeasuredShop(healthy).build(**{"days": 5 - healthy} | build).build(**build | {"days": 1})
    assert stretches(sqlite_store, shop) == []


@pytest.mark.parametrize("fault", [{"data": HALF}, {"edits": [DISCOUNT]}, {"data": f"delete from orders where {NEW}"}])
def test_a_fault_lasts_until_its_figures_are_back_and_the_fix_is_no_alarm(sqlite_store, fault):
    shop = MeasuredShop().build(**fault).build(**fault).build(**fault)
    (lasting,) = stretches(sqlite_store, shop)
    assert (lasting.since.date(), lasting.until) == (date(2026, 3, 6), NEVER)
    (ended,) = stretches(sqlite_store, shop.build().build())
    assert (ended.since, ended.until.date()) == (lasting.since, date(2026, 3, 9))


@pytest.mark.parametrize(("fault", "name"), [({"edits": [DISCOUNT]}, "stg"), ({"data": HALF}, "orders")])
def test_accepted_figures_are_the_baseline_and_clear_what_was_built_from_them(store, fault, name):
    shop = MeasuredShop().build(**fault)
    shop.accept(name, at(5, days=4))
    with reading(shop.save(store)) as history:
        assert statuses(history, [table("revenue")], at(4, days=4))[table("revenue")].status == "unusual"
        assert statuses(history, [table("revenue")])[table("revenue")].status == "good"
    assert [it.accepted for it in stretches(store, shop.build(**fault))] == [True]


def test_the_status_follows_the_data_and_shuts_the_sensor_only_if_asked(sqlite_store):
    with reading(MeasuredShop().build(HALF).save(sqlite_store)) as history:
        answer = health(history, "revenue")
        assert health(history, "payments").dataset.cause is None
    assert (answer.dataset.status, answer.dataset.label) == ("unusual", "unusual through orders")
    assert answer.dataset.cause.anomalies[0].days == (date(2026, 3, 5),)
    assert obstacle(answer, at(), require_checks=False) is None
    assert "orders has 96 rows for 5 March" in obstacle(answer, at(), require_checks=False, wait_on_unusual=True)


def test_a_viewer_who_may_not_read_the_dag_sees_the_status_and_no_figure(sqlite_store):
    shop = MeasuredShop()
    shop.build(HALF, parent=shop.dag("secret", at(days=3, hours=23)))
    with reading(shop.save(sqlite_store), lambda dag: False) as history:
        cause = health(history, "revenue").dataset.cause
    assert (cause.detail, cause.anomalies) == ("orders has unusual figures", [])


def test_events_may_come_twice_and_in_any_order(sqlite_store):
    shop = MeasuredShop().build(edits=[DISCOUNT]).build(edits=[DISCOUNT])
    shop.events *= 2
    random.Random(1).shuffle(shop.events)
    (found,) = stretches(sqlite_store, shop)
    assert (found.dataset.name, found.since) == ("stg", at(days=4, minutes=1))


def test_among_many_builds_the_very_first_wrong_one_is_found(sqlite_store):
    shop = MeasuredShop()
    for n in range(30):
        shop.build(edits=[DISCOUNT] if n >= 9 else [], days=0)
    (found,) = stretches(sqlite_store, shop)
    assert found.run_id == next(it["run"]["runId"] for it in shop.events if "0.94" in str(it["job"]))


def loads(kind, factor, days=27):
    story, rng = Story(), random.Random(1)
    for n in range(days):
        rows = int(1e5 * 1.01**n * (0.5 if n % 7 > 4 else 1) * rng.gauss(1, 0.01) * (factor if n >= 24 else 1))
        if kind == "written":
            story.run("load", at(days=n), writes=["raw"], rows=rows)
        else:
            metrics = facets.standard("DataQualityMetricsInputDatasetFacet", rowCount=rows)
            story.run("profile", at(days=n), [dataset_entry(table("raw"), read=metrics)])
    return story


@pytest.mark.parametrize("kind", ["written", "metrics"])
@pytest.mark.parametrize("factor", [1, 0.7, 1.4, 0])
def test_another_producer_s_growth_and_weekends_raise_no_alarm_and_hide_none(sqlite_store, kind, factor):
    found = stretches(sqlite_store, loads(kind, factor))
    assert [(it.since.date(), it.until) for it in found] == [(date(2026, 3, 26), NEVER)] * (factor != 1)


def test_a_brief_fault_is_not_forgotten_while_a_table_that_is_built_less_often_holds_it(sqlite_store):
    shop = MeasuredShop().build(edits=[DISCOUNT], days=0)
    for n in range(12):
        shop.record(at(12 + n / 2, days=3), MODELS[:1], figures_of(MODELS, 3, 0, "", "1", 200))
    with reading(shop.save(sqlite_store)) as history:
        found = statuses(history, [table("stg"), table("revenue")])
    assert [it.label for it in found.values()] == ["good, unchecked", "unusual through stg"]


def test_a_rare_category_that_comes_to_be_counted_has_not_changed_old_days(sqlite_store):
    rare = "update orders set channel = 'phone' where order_id in (select order_id from orders order by 1 limit {})"
    assert stretches(sqlite_store, MeasuredShop(0, 4).build(rare.format(9)).build(rare.format(10), days=0)) == []


def test_a_source_that_has_rightly_stopped_is_accepted_once(sqlite_store):
    stopped = "delete from orders where ordered_at >= '2026-03-05'"
    shop = MeasuredShop().build(stopped)
    shop.accept("orders", at(5, days=4))
    assert [it.accepted for it in stretches(sqlite_store, shop.build(stopped)) if it.dataset.name == "orders"] == [True]


def test_an_accepted_change_does_not_come_back_as_its_start_leaves_the_look_back(sqlite_store):
    story = loads("written", 1.6, days=66)
    accepted = MeasuredShop(0)
    accepted.accept("raw", at(5, days=24))
    story.events += accepted.events
    with reading(story.save(sqlite_store)) as history:
        for day in range(55, 66):
            assert [it for it in Judge(history, at(6, days=day)).stretches() if not it.accepted] == []


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("", []),
        ("delete from payments where paid_at < '2025-09-01'", ["payments has * rows; it had *"]),
        (
            "update payments set amount = null where paid_at < '2025-09-01'",
            ["payments has * nulls in amount; it had *"],
        ),
    ],
)
def test_rows_from_before_the_measured_days_are_judged_too(sqlite_store, fault, found):
    old = """update payments set amount = null where order_id % 50 = 0; insert into payments
        select -n, timestamp '2025-03-01' + to_days((n % 310)::int), 10 from range(1, 4000) t(n);"""
    shop = MeasuredShop(0)
    for data in (old, old, old, old + fault):
        shop.build(data=data)
    sentences = unusual(sqlite_store, shop)
    assert len(sentences) == len(found) and all(map(fnmatch, sentences, found)), sentences


@pytest.mark.parametrize(("fault", "name"), [({"edits": [DISCOUNT]}, "stg"), ({"data": HALF}, "orders")])
def test_a_fault_that_nobody_fixes_or_accepts_does_not_lapse(sqlite_store, fault, name):
    shop = MeasuredShop().build(**fault).build(**fault, days=20).build(**fault, days=30)
    for _ in range(12):
        shop.build(**fault, days=0)
    (found,) = stretches(sqlite_store, shop)
    assert (found.dataset.name, found.since.date(), found.until) == (name, date(2026, 3, 6), NEVER)
    assert [it["state"] for it in json.loads(runlink("incidents", "--json").stdout)] == ["open"]


def test_a_fault_in_code_is_not_hidden_by_one_in_data_that_came_with_it(sqlite_store):
    found = stretches(sqlite_store, MeasuredShop().build(HALF, edits=[DISCOUNT]))
    assert sorted(it.dataset.name for it in found) == ["orders", "stg"]


def test_a_day_of_another_year_is_given_with_its_year(sqlite_store):
    old = "update orders set ordered_at = '2025-12-30' where ordered_at::date = '2026-01-11';"
    old += "insert into orders select * replace ('2025-12-01' as ordered_at) from orders where day(ordered_at) = 30;"
    shop = MeasuredShop(0).build(old).build(old + "delete from orders where ordered_at = '2025-12-30'", days=0)
    assert " for 30 December 2025; " in unusual(sqlite_store, shop)[0]


def test_a_model_that_leaves_out_weekends_lacks_no_day(sqlite_store):
    shop = MeasuredShop(0)
    for days in (4, 1, 3, 1):
        shop.build(edits=[("revenue", "group by", "where isodow(day) < 6 group by")], days=days)
    assert stretches(sqlite_store, shop) == []


def test_missing_hours_are_not_excused_by_earlier_builds_that_ran_before_those_hours(sqlite_store):
    shop = MeasuredShop(0).build(hour=6, days=4)
    shop.build(f"delete from payments where {PAID} and hour(paid_at) in (8, 9)", hour=6)
    assert unusual(sqlite_store, shop)[0].startswith("payments has 0.0% rows with paid_at from 08:00 to 10:00")


@pytest.mark.parametrize("is_added", [False, True])
def test_a_column_that_only_new_rows_have_brings_no_new_category(sqlite_store, is_added):
    story = MeasuredStory()
    for n in range(6):
        days, filled = [at(days=it).date() for it in range(-30, n)], max(0, n - 2)
        nulls, euros = ([old] * (len(days) - filled) + [new] * filled for old, new in ((200, 0), (0, 200)))
        columns = {"day": ColumnFigures("date"), "currency": ColumnFigures("text")}
        daily = Days(days, [200] * len(days), {"currency": nulls}, categories={"currency": {"eur": euros}})
        if is_added and not filled:
            columns, daily = {"day": ColumnFigures("date")}, Days(days, daily.rows)
        figures = {"paid": Figures("incremental", None, columns, TimeColumn("day", "values"), daily)}
        story.record(at(days=n), [Model("paid", (), "select 1")], figures)
    assert bool(stretches(sqlite_store, story)) != is_added
