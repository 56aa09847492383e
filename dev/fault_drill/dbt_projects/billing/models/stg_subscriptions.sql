{{ config(materialized='view') }}
select
    subscription_id,
    account_id,
    plan_id,
    seats,
    coalesce(coupon_pct, 0) as coupon_pct,
    cast(started_at as date) as started_on,
    cast(cancelled_at as date) as cancelled_on
from {{ source('raw', 'subscriptions') }}
