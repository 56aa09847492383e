-- Fills the raw tables with the same 30 days of orders every time. Discounts are 12% of net revenue.
create schema if not exists raw;

create or replace table raw.customers as
select
    i as id,
    'customer' || i || '@example.com' as email,
    ['DE', 'FR', 'GB', 'US'][1 + i % 4] as country_code
from range(1, 201) as customers(i);

create or replace table raw.orders as
select
    i as id,
    1 + i * 7 % 200 as customer_id,
    date '2026-12-01' + (i % 30)::int as ordered_on,
    case when i % 23 = 0 then 'cancelled' else 'completed' end as status,
    (40 + i * 37 % 121)::decimal(10, 2) as gross_amount,
    ((40 + i * 37 % 121) * [0, 0.05, 0.05, 0.10, 0.15, 0.20, 0.20][1 + i % 7])::decimal(10, 2) as discount_amount,
    ['web', 'app'][1 + i % 2] as channel
from range(1, 3001) as orders(i);

create or replace table raw.payments as
select
    id,
    id as order_id,
    ['card', 'transfer', 'voucher'][1 + id % 3] as method,
    gross_amount - discount_amount as amount
from raw.orders
where status = 'completed';
