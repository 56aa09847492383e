{{ config(materialized='view') }}
select
    order_id,
    customer_id,
    ordered_at,
    cast(ordered_at as date) as order_date,
    status,
    currency,
    channel,
    coalesce(discount_pct, 0) / 100.0 as discount_rate
from {{ source('raw', 'orders') }}
