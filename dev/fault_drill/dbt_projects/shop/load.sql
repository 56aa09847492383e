-- A web shop that sells in three currencies. Thanksgiving is quiet and Black Friday is not.
create or replace table raw.products as
select i as product_id, ['apparel', 'home', 'outdoor', 'beauty', 'toys'][1 + i % 5] as category,
    (900 + 9000 * pow(rnd(i, 'price'), 2))::int as list_price_cents,
    (list_price_cents * (0.4 + 0.2 * rnd(i, 'cost')))::int as cost_cents
from range(1, 61) t(i);

create or replace table raw.customers as
select i as customer_id, pick(i, 'country', ['US', 'US', 'US', 'US', 'CA', 'GB', 'GB', 'DE', 'DE', 'FR']) as country,
    rnd(i, 'test') < 0.07 as is_test, first_day() + to_minutes((i - 3000) * 48) as signed_up_at
from range(1, 6000) t(i) where signed_up_at <= loaded_at();

create or replace table raw.fx_rates as
select day::date as rate_date, currency,
    round(rate * (1 + (currency <> 'USD')::int * 0.01 * (rnd(n, currency) - 0.5)), 4) as usd_rate
from days(), (values ('USD', 1.0), ('EUR', 1.12), ('GBP', 1.31)) t(currency, rate);

create or replace table raw.orders as
select id as order_id, customer_id, happened_at as ordered_at,
    case when rnd(id, 'cancel') < 0.08 and happened_at + to_hours((30 * rnd(id, 'c'))::int) < loaded_at() then 'cancelled'
        when rnd(id, 'return') < 0.04 and happened_at + to_hours((72 + 80 * rnd(id, 'r'))::int) < loaded_at() then 'returned'
        when happened_at + to_hours((8 + 50 * rnd(id, 's'))::int) < loaded_at() then 'shipped' else 'placed' end as status,
    case when country = 'GB' then 'GBP' when country in ('DE', 'FR') then 'EUR' else 'USD' end as currency,
    pick(id, 'channel', ['web', 'web', 'web', 'web', 'web', 'ios', 'ios', 'android', 'android', 'marketplace']) as channel,
    pick(id, 'discount', [0, 0, 0, 10, 15, 25]) as discount_pct, arrived_at as _loaded_at
from arrivals(320, 1.25, map {date '2026-11-26': 0.6, date '2026-11-27': 2.1, date '2026-11-30': 1.5})
join raw.customers on customer_id = 1 + floor(rnd(id, 'customer') * (3000 + 30 * (id // 10000) - 1));

create or replace table raw.order_items as
select order_id * 10 + line as item_id, order_id, product_id, pick(item_id, 'quantity', [1, 1, 1, 1, 2, 3]) as quantity,
    list_price_cents as unit_price_cents
from raw.orders cross join range(3) t(line)
join raw.products on product_id = 1 + floor(60 * rnd(order_id * 10 + line, 'product'))
where line = 0 or rnd(order_id * 10 + line, 'line') < 0.35;
