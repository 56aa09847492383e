import pytest

from runlink.measure.tables import Input, Table
from tests.support.measuring import measure


def chosen(reader, *tables, **options):
    time = measure(reader, *tables, **options)[tables[-1].key].time_column
    return time and (time.name, time.chosen_by)


def table(name, **facts):
    return Table(name, name, "table", **facts)


def test_the_values_that_look_like_arrival_win(reader, database):
    database.execute("""create table sales as select now() as built_at, ordered_at + interval 1 year as renewal,
        ordered_at as updated_at, case when amount > 2 then ordered_at end as shipped, ordered_at as _loaded_at,
        ordered_at - interval 30 year as birth_date, date_trunc('month', ordered_at) as month, ordered_at as rung_up
        from orders""")

    assert chosen(reader, table("sales")) == ("rung_up", "values")
    assert chosen(reader, table("sales", reach={"_loaded_at": 3})) == ("_loaded_at", "values")
    assert chosen(reader, table("sales", declared_times=[("gone", "time_column"), ("shipped", "event_time")])) == (
        "shipped",
        "event_time",
    )


def test_a_choice_outlasts_a_fault_in_its_column(reader, database):
    memory = {}
    chosen(reader, table("orders"), memory=memory)
    database.execute("update orders set ordered_at = null where order_id < 1000")

    assert chosen(reader, table("orders"), memory=memory) == ("ordered_at", "values")
    assert chosen(reader, table("orders")) is None


@pytest.mark.parametrize("threads", [1, 3])
def test_a_join_follows_its_larger_parent_even_when_built_alone(reader, database, threads):
    database.execute("create table buyers as select ordered_at as created_at from orders limit 200")
    database.execute("create table joined as select ordered_at as created_at, ordered_at as happened from orders")
    inputs = {"created_at": [Input("buyers", "created_at")], "happened": [Input("orders", "ordered_at")]}
    joined, memory = table("joined", inputs=inputs), {}

    assert chosen(reader, table("buyers"), table("orders"), joined, memory=memory, threads=threads)[0] == "happened"
    del memory["joined"]
    assert chosen(reader, joined, memory=memory) == ("happened", "lineage")


def test_a_model_that_aggregates_its_time_away_has_whole_table_figures_only(reader, database):
    database.execute("create table buyers as select email, max(ordered_at) as seen from orders group by 1")
    buyers = table("buyers", inputs={"seen": [Input("orders", "ordered_at", "AGGREGATION")]})

    assert chosen(reader, table("orders"), buyers) is None


def test_declared_text_is_a_time_column_only_if_it_holds_dates(reader, database):
    database.execute("alter table orders alter ordered_at type text")
    wrong = measure(reader, table("orders", declared_times=[("status", "time_column")]))["orders"]

    assert chosen(reader, table("orders", declared_times=[("ordered_at", "event_time")])) == (
        "ordered_at",
        "event_time",
    )
    assert (wrong.time_column, wrong.rows) == (None, 2000)


@pytest.mark.parametrize(("text", "found"), [("ordered_at::text", ("sold_at", "values")), ("status", None)])
def test_dates_that_were_loaded_as_text_are_found(reader, database, text, found):
    database.execute(f"create table loaded as select {text} as sold_at from orders")

    assert chosen(reader, table("loaded")) == found
