from runlink.measure.measurement import RECENT_DAYS
from runlink.measure.reader import MIN_BILLED_BYTES, ByteAllowance
from runlink.measure.tables import Remembered, Table
from tests.support.measuring import day, measure

GB = 10**9


def orders(key, **facts):
    return Table(
        key,
        "orders",
        "table",
        declared_times=[("ordered_at", "partition")],
        private={"*": True, "ordered_at": False},
        **facts,
    )


def omissions(figures):
    return {key: found.not_measured for key, found in figures.items()}


def price_like_bigquery(sql, seconds):
    return 0 if "GROUP BY" not in sql else GB if "WHERE" in sql else 100 * GB


def test_a_table_that_cannot_be_read_leaves_the_others_measured(reader, database):
    database.execute("create view broken as select email::int as n from orders")
    tables = [Table(name, name, "view") for name in ("missing", "broken", "orders")]

    figures = measure(reader, *tables)

    assert omissions(figures) == {"missing": "unreadable", "broken": "unreadable", "orders": None}
    assert figures["broken"].columns["n"].type == "INTEGER"


def test_nothing_is_asked_after_the_deadline_or_of_a_table_that_is_switched_off(reader):
    figures = measure(reader, orders("a"), orders("b", omitted="off"), seconds=0)

    assert (omissions(figures), reader.asked) == ({"a": "time", "b": "off"}, [])


def test_billed_by_bytes_tier_0_goes_first_and_the_rest_take_turns(reader):
    reader.price, memory = price_like_bigquery, {}
    tables = [orders("a"), orders("b"), orders("c"), orders("top", urgent=True)]

    builds = [measure(reader, *tables, memory=memory, allowance=ByteAllowance(2 * GB)) for _ in range(4)]

    assert [[key for key, why in omissions(it).items() if not why] for it in builds] == [["top", key] for key in "abca"]
    assert (builds[0]["b"].not_measured, builds[0]["b"].rows) == ("bytes", 2000)
    top = builds[0]["top"]
    assert (top.rows, top.days.since, top.days.rows) == (None, day(RECENT_DAYS), [20] * (RECENT_DAYS + 1))


def test_a_query_with_no_price_or_whose_minimum_charge_is_too_much_is_not_run(reader):
    for price in (None, 1):
        reader.price = lambda sql, seconds, price=price: price
        figures = measure(reader, orders("a"), allowance=ByteAllowance(MIN_BILLED_BYTES - 1))

        assert (omissions(figures), reader.asked) == ({"a": "bytes"}, [])


def test_a_table_that_costs_no_less_for_recent_days_is_read_whole(reader):
    reader.price = lambda sql, seconds: GB

    assert measure(reader, orders("a"), allowance=ByteAllowance(GB))["a"].rows == 2000


def test_only_recent_days_are_read_of_a_table_that_was_too_slow(reader):
    figures = measure(reader, orders("a"), memory={"a": Remembered(slow_until=5)})["a"]

    assert (figures.rows, figures.days.since, figures.newest_day) == (None, day(RECENT_DAYS), day(0))
