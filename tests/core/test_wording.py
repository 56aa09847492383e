import pytest

from runlink.core.names import Dataset
from runlink.core.wording import short, short_names


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("shop.raw.orders", "orders"),
        ("orders.csv", "orders.csv"),
        ("orders.csv.gz", "orders.csv.gz"),
        ("a/b.c", "a/b.c"),
    ],
)
def test_a_short_name_is_a_tables_own_or_a_files_whole(name, shown):
    assert short(Dataset("db", name)) == shown


def test_namesakes_get_the_shortest_endings_that_tell_them_apart():
    named = ["db#shop.raw.orders", "db#shop.mart.ORDERS", "db#shop.raw.users", "prod#shop.x.fees", "dev#shop.x.fees"]
    found = short_names(Dataset(*text.split("#")) for text in named)
    assert list(found.values()) == ["raw.orders", "mart.ORDERS", "users", "prod#shop.x.fees", "dev#shop.x.fees"]
