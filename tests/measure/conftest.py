import duckdb
import pytest

from tests.support.measuring import CursorReader, day


@pytest.fixture
def database():
    """`orders` has 20 rows on each of the last 100 days."""
    with duckdb.connect() as connection:
        connection.execute(f"""
            create table orders as select i as order_id, i % 3 as store_id, i % 20 + 1 as amount, i / 7 as weight,
                timestamp '{day(0)} 08:00' - to_days((i // 20)::int) as ordered_at,
                'buyer' || i || '@example.com' as email,
                case when i = 5 then 'rare' when i % 4 = 0 then 'returned' else 'paid' end as status,
                case when i % 10 > 0 then i % 2 = 0 end as is_gift
            from range(2000) as numbers(i)""")
        yield connection


@pytest.fixture
def reader(database):
    return CursorReader(database)
