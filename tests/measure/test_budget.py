"""Measuring where bytes are billed, through the plugin's server and a mock of dbt-bigquery."""

from contextlib import suppress

import pytest

from runlink.measure.budget import FEWEST_DAYS, RECENT_DAYS
from runlink.measure.reader import NotRead
from runlink.measure.tables import Table
from tests.support.bigquery import MB, BigQuery, Stored
from tests.support.measuring import day, measure

DAILY = Stored(10 * MB, "ordered_at")
RECENT = (RECENT_DAYS + 1) * 10 * MB


def table(name, **facts):
    return Table(name, f"`p`.`d`.`{name}`", "table", **{"private": {"*": True, "ordered_at": False}} | facts)


def build(warehouse, most_bytes, *tables, threads=4, **options):
    warehouse.billed.clear()
    with warehouse.reader() as reader:
        figures = measure(reader, *tables, dialect="bigquery", most_bytes=most_bytes, threads=threads, **options)
    assert sum(warehouse.billed) <= most_bytes
    assert warehouse.credentials.maximum_bytes_billed is None
    return figures


def test_tier_0_goes_first_and_the_rest_take_turns(database):
    warehouse, memory = BigQuery(database, **dict.fromkeys(["a", "b", "c", "top"], DAILY)), {}
    tables = [table("a"), table("b"), table("c"), table("top", urgent=True)]

    builds = [build(warehouse, 2 * RECENT, *tables, memory=memory, threads=1) for _ in range(4)]

    assert [[key for key in it if not it[key].not_measured] for it in builds] == [["top", key] for key in "abca"]
    assert (builds[0]["b"].not_measured, builds[0]["b"].rows) == ("bytes", 2000)
    top = builds[0]["top"]
    assert (top.rows, top.days.since, top.days.rows) == (None, day(RECENT_DAYS), [20] * (RECENT_DAYS + 1))


def test_threads_that_run_at_once_spend_all_of_the_allowance_and_no_more(database):
    names = [f"t{n}" for n in range(8)]
    warehouse = BigQuery(database, **dict.fromkeys(names, DAILY))

    figures = build(warehouse, 5 * RECENT, *map(table, names[:-1]), table("t7", urgent=True))

    assert (warehouse.billed, figures["t7"].not_measured) == ([RECENT] * 5, None)


@pytest.mark.parametrize(
    ("stored", "most_bytes", "since"),
    [
        (Stored(10 * MB, "ordered_at", requires_filter=True), 10_000 * MB, day(RECENT_DAYS)),
        (Stored(10 * MB, "ordered_at", requires_filter=True, kind="VIEW"), 10_000 * MB, day(RECENT_DAYS)),
        (DAILY, 100 * MB, day(FEWEST_DAYS)),
        (Stored(1, "ordered_at"), 10 * MB, day(62)),
        (Stored(10 * MB), 1000 * MB, day(62)),
        (Stored(1, kind="VIEW", tables_read=3), 30 * MB, day(62)),
        (Stored(MB, kind="EXTERNAL"), 100 * MB, day(62)),
    ],
)
def test_partitions_are_pruned_where_that_costs_less_or_is_required(database, stored, most_bytes, since):
    orders = table("a", declared_times=[("ordered_at", "event_time")])

    figures = build(BigQuery(database, a=stored), most_bytes, orders)["a"]

    assert (figures.days.since, figures.newest_day, set(figures.days.rows)) == (since, day(0), {20})


@pytest.mark.parametrize(
    ("stored", "most_bytes", "rows"),
    [
        (Stored(1), 10 * MB - 1, 2000),
        (Stored(1, "other_day", requires_filter=True), 1000 * MB, 2000),
        (Stored(1, kind="VIEW", tables_read=3), 29 * MB, None),
        (Stored(1000 * MB, kind="EXTERNAL"), 1000 * MB, None),  # Its dry run says 0 bytes.
    ],
)
def test_what_costs_too_much_is_not_read_whatever_its_estimate(database, stored, most_bytes, rows):
    warehouse = BigQuery(database, a=stored)

    figures = build(warehouse, most_bytes, table("a"))["a"]

    assert (figures.not_measured, figures.rows, sum(warehouse.billed)) == ("bytes", rows, 0)
    assert figures.columns["email"].type == "STRING"


def test_all_get_totals_before_any_gets_categories_which_go_by_turns(database):
    warehouse, memory = BigQuery(database, a=Stored(1, "ordered_at"), b=Stored(1, "ordered_at")), {}
    tables = [table(name, private={}) for name in "ab"]

    builds = [build(warehouse, 40 * MB, *tables, memory=memory, threads=1) for _ in range(3)]

    assert {found.rows for it in builds for found in it.values()} == {2000}
    assert [[key for key in it if it[key].columns["status"].categories] for it in builds] == [["a"], ["b"], ["a"]]


def test_a_query_that_runs_out_of_time_is_cancelled_though_a_dry_run_came_first(database):
    warehouse, sql = BigQuery(database, a=Stored(1, hangs=True)), "SELECT 1 FROM `p`.`d`.`a`"
    with warehouse.reader() as reader:
        for _ in range(8):
            reader.price(sql, 100)
        for _ in range(3):  # On a busy machine, one may run out of time before it starts.
            with suppress(NotRead):
                reader.capped_rows(sql, 10 * MB, 0.5)

        assert warehouse.cancelled.wait(100)
