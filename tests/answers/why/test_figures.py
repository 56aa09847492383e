from fnmatch import fnmatch

import duckdb
import msgspec
import pytest

from runlink.answers.why import Why, why
from runlink.core.checks import Check
from tests.quality.figures.test_judge import DISCOUNT, HALF, NEW, PAID, REFACTOR
from tests.support.cli import runlink
from tests.support.history import Story, at, reading
from tests.support.incident import BAD, BROKEN_STG, Shop
from tests.support.measured import MeasuredShop

pytestmark = pytest.mark.usefixtures("home")

SHIFT = ("stg", "ordered_at::date", "(ordered_at + interval 8 hour)::date")


def ask(store, story, dataset="revenue", **options):
    with reading(story.save(store)) as history:
        return why(history, dataset, **options)


def leading(answer):
    return [(it.weight, it.kind, it.name, it.nature) for it in answer.suspects if it.weight in ("likely", "possible")]


def test_the_model_where_figures_first_moved_comes_before_changes_further_down(store):
    answer = ask(store, MeasuredShop().build(edits=[DISCOUNT, ("sales", "p.amount", "abs(p.amount)")], sha=BAD))
    assert leading(answer) == [("likely", "code", "stg", "code")]
    steps = [(it.name, it.figure, round(it.after / it.before, 3)) for it in answer.cause.evidence]
    assert steps == [
        ("stg", "sum of amount", 0.94),
        ("sales", "sum of amount", 0.94),
        ("revenue", "sum of revenue", 0.94),
    ]
    assert answer.status.cause.anomalies[0].days[-1] == at(days=3).date()
    assert msgspec.json.decode(msgspec.json.encode(answer), type=Why) == answer


def test_a_new_fault_in_code_comes_before_an_older_one_that_is_still_open(sqlite_store):
    answer = ask(sqlite_store, MeasuredShop().build(HALF).build(HALF).build(HALF, edits=[DISCOUNT], sha=BAD))
    assert leading(answer) == [("likely", "code", "stg", "code"), ("likely", "drift", "orders", "data")]


def test_of_two_broken_sources_the_newer_comes_first(sqlite_store):
    flipped = f"{HALF}; update payments set amount = -amount where paid_at >= '2026-03-06'"
    answer = ask(sqlite_store, MeasuredShop().build(HALF).build(flipped))
    assert leading(answer) == [("likely", "drift", "payments", "data"), ("likely", "drift", "orders", "data")]


def test_a_changed_model_whose_settled_days_are_identical_is_cleared(sqlite_store):
    edits = [
        ("stg", "customer_id, amount", "customer_id, abs(amount) as amount"),
        ("revenue", "sum(paid)", "avg(paid)"),
    ]
    answer = ask(sqlite_store, MeasuredShop().build(edits=edits, sha=BAD))
    assert leading(answer) == [("likely", "code", "revenue", "code")]
    assert [it.name for it in answer.suspects if "cleared, since its settled days are identical" in it.detail] == [
        "stg"
    ]


def test_a_changed_key_is_not_cleared_by_figures_that_cannot_show_it(sqlite_store):
    edit = ("stg", "customer_id, amount", "customer_id * 2 as customer_id, amount")
    assert leading(ask(sqlite_store, MeasuredShop().build(edits=[edit], sha=BAD)))[0] == (
        "likely",
        "code",
        "stg",
        "code",
    )


def test_a_rewrite_where_the_figures_first_moved_comes_after_a_changed_key_above_it(sqlite_store):
    key = ("stg", "customer_id, amount", "customer_id * 2 as customer_id, amount")
    shop = MeasuredShop().build(edits=[key, ("sales", "'placed', 'shipped'", "'shipped', 'placed'")], sha=BAD)
    assert [it[1:3] for it in leading(ask(sqlite_store, shop)) if it[0] == "likely"] == [("code", "stg")]


def test_an_edit_that_does_harm_only_a_day_later_is_still_the_cause(sqlite_store):
    until = ("stg", " from orders", " from orders where ordered_at < '2026-03-06'")
    cause = ask(sqlite_store, MeasuredShop().build(edits=[until], sha=BAD).build(edits=[until], sha=BAD)).cause
    assert (cause.kind, cause.name, cause.at) == ("code", "stg", at(days=4, minutes=1))


def test_a_wrong_total_in_a_table_too_small_for_sums_is_noticed_and_not_shown(sqlite_store):
    small = ("regions", "customer_id % 4 as band_id, ", "")
    shop = MeasuredShop(healthy=0).build(edits=[small])
    assert ask(sqlite_store, shop, "regions").status.measured_at is None
    shop.build(edits=[small, ("regions", "sum(amount)", "sum(amount) * 2")], days=0, sha=BAD)
    answer = ask(sqlite_store, shop, "regions")
    assert leading(answer) == [("likely", "code", "regions", "code")]
    assert answer.summary == "regions is unusual: regions has another sum of total than it had (+100%)"
    assert [it.text for it in answer.cause.evidence] == ["index of the sum of total 100 → 200 (+100%)"]


def test_a_lookup_whose_text_changed_is_the_cause_though_none_of_its_figures_moved(sqlite_store):
    swap = "update customers set customer_id = customer_id + 300 where customer_id between 100 and 129"
    answer = ask(sqlite_store, MeasuredShop().build(swap, days=0))
    assert leading(answer) == [("likely", "drift", "customers", "data")]


def test_the_headline_says_when_nothing_has_looked_at_the_data(sqlite_store):
    story = Story()
    story.run("load", at(1), writes=["raw", "checked"])
    story.check("checked", at(2), "passed")
    assert "but nothing has looked at its data" in ask(sqlite_store, story, "raw").summary
    assert ask(sqlite_store, story, "checked").summary == "No check has failed on checked or on what it was built from."


def test_the_text_says_once_where_the_other_figures_are(sqlite_store):
    answer = ask(sqlite_store, MeasuredShop().build(edits=[DISCOUNT, SHIFT], sha=BAD))
    (moved,) = (it for it in answer.suspects if "more figure" in it.detail)
    assert f"(and {len(moved.anomalies) - 1} more figure" in moved.detail
    assert runlink("why", "revenue").stdout.count("--json lists every figure") == 1


def test_an_accepted_change_is_mentioned(sqlite_store):
    shop = MeasuredShop().build(HALF)
    shop.accept("orders", at(5, days=4))
    answer = ask(sqlite_store, shop)
    assert answer.status.status == "good"
    assert "The change in orders" in answer.summary and "accepted as right at 2026-03-06 05:00" in answer.summary
    assert (answer.suspects, answer.last_good.at.day) == ([], 6)


def test_after_the_fix_the_commit_that_did_harm_is_not_called_cleared(sqlite_store):
    shop = MeasuredShop().build(edits=[DISCOUNT], sha=BAD).build(edits=[("stg", " from", " /**/ from")], sha="c" * 40)
    first = ask(sqlite_store, shop).suspects[0]
    assert (first.git_sha, first.weight) == (BAD, "weak")
    assert first.detail.endswith("made its figures wrong until 2026-03-07 00:01 UTC, and they are right again")


def test_rows_that_moved_between_days_are_shown_by_the_worst_day(sqlite_store):
    answer = ask(sqlite_store, MeasuredShop().build(edits=[SHIFT], sha=BAD))
    assert fnmatch(answer.summary, "*stg has * rows for *; it had * (?[12]?%); * days from * some up and some down*")
    assert all(len(it.days) == 1 for it in answer.cause.evidence)


def test_a_day_that_the_last_build_had_in_part_is_set_against_whole_days(sqlite_store):
    shop = MeasuredShop(0)
    for _ in range(4):
        shop.build(edits=[SHIFT])
    shop.build(f"update orders set amount = 0 where {NEW} and order_id % 2 = 0", edits=[SHIFT])
    steps = ask(sqlite_store, shop).cause.evidence
    assert all(it.is_estimate and it.after < it.before for it in steps[1:]) and len(steps) == 4
    assert [it.name for it in ask(sqlite_store, shop, "regions").cause.evidence] == ["orders", "stg", "sales"]


def test_a_day_that_is_under_way_is_not_set_against_whole_days(sqlite_store):
    shop = MeasuredShop().build(hour=6).build(edits=[DISCOUNT], hour=6, days=0, sha=BAD)
    steps = [(it.figure, round(it.after / it.before, 3)) for it in ask(sqlite_store, shop).cause.evidence]
    assert steps == [("sum of amount", 0.94), ("sum of amount", 0.94), ("sum of revenue", 0.94)]


def test_a_broken_source_outranks_a_commit_and_comes_with_a_query_for_its_rows(sqlite_store):
    answer = ask(sqlite_store, MeasuredShop().build(HALF, edits=[REFACTOR], sha=BAD))
    assert leading(answer) == [("likely", "drift", "orders", "data")]
    assert [it.name for it in answer.cause.evidence] == ["orders", "stg", "sales", "revenue"]
    orders = "with orders(ordered_at) as (values (timestamp '2026-03-05 10:00'), (timestamp '2026-03-04 10:00')) "
    assert len(duckdb.sql(orders + answer.cause.query).fetchall()) == 1
    assert f"   rows {answer.cause.query}" in runlink("why", "revenue").stdout


def test_the_query_for_amounts_of_a_new_sign_shows_those_rows(sqlite_store):
    flipped = f"update payments set amount = -amount where {PAID} and order_id % 16 = 0"
    query = ask(sqlite_store, MeasuredShop().build(flipped)).cause.query
    assert query == "select * from payments where cast(paid_at as date) = date '2026-03-05' and amount < 0"


def test_a_lookup_that_moved_too_little_to_be_noticed_is_still_the_cause(sqlite_store):
    shop = MeasuredShop().build("insert into customers from customers where customer_id % 10 = 0")
    assert leading(ask(sqlite_store, shop)) == [("likely", "drift", "customers", "data")]


def test_sources_that_moved_together_are_the_business(sqlite_store):
    answer = ask(sqlite_store, MeasuredShop().build(demand="case n when 3 then 0.45 else 1 end"))
    assert (answer.status.status, answer.cause.weight, answer.cause.nature) == ("good", "possible", "business")
    assert "moved with it, and every step kept its ratio" in answer.cause.detail


def test_with_nothing_wrong_nothing_is_likely(sqlite_store):
    shop = Shop()
    shop.night(sha=BAD, sql={"stg": BROKEN_STG})
    assert leading(ask(sqlite_store, shop)) == [("possible", "code", "stg", "code")]


def test_the_last_good_version_is_from_before_the_figures_moved(sqlite_store):
    shop = MeasuredShop()
    for _ in range(3):
        shop.build(edits=[DISCOUNT], sha=BAD)
    for dataset in ("revenue", "stg"):
        answer = ask(sqlite_store, shop, dataset)
        assert (answer.last_good.at.day, answer.cause.at, answer.status.cause.since) == (
            5,
            *[at(days=4, minutes=1)] * 2,
        )


def test_a_version_that_the_failing_check_never_saw_is_not_the_last_good_one(sqlite_store):
    shop = Shop()
    shop.night(None, sha=BAD, sql={"stg": BROKEN_STG})
    shop.night("failed", sha=BAD, sql={"stg": BROKEN_STG})
    answer = ask(sqlite_store, shop)
    assert (answer.last_good.run_id, answer.cause.run_id) == (shop.runs["revenue", 2], shop.runs["stg", 3])


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (
            Check("sum_between", "failed", "total", ("total",), expected="90 to 100", actual="125"),
            "sum_between(total) now expects 90 to 100, not 90 to 110",
        ),
        (Check("unique", "failed", "unique_n", ("n",)), "unique(n) is a new check, and has never passed"),
    ],
)
def test_a_changed_bound_or_a_new_check_is_a_suspect(sqlite_store, check, words):
    shop = Shop()
    shop.night(None)
    shop.check("revenue", at(4, days=3), check)
    cause = ask(sqlite_store, shop).cause
    assert (cause.kind, cause.detail) == ("check_change", words)
