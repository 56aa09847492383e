{{ config(materialized='incremental', unique_key='order_id') }}
select
    o.order_id,
    o.order_date,
    o.customer_id,
    o.status,
    o.channel,
    c.region,
    t.units,
    t.gross_amount * (1 - o.discount_rate) / (1 + c.vat_rate) * fx.usd_rate as net_usd
from {{ ref('stg_orders') }} o
join {{ ref('dim_customers') }} c on c.customer_id = o.customer_id
left join {{ ref('order_totals') }} t on t.order_id = o.order_id
left join {{ source('raw', 'fx_rates') }} fx on fx.currency = o.currency and fx.rate_date = o.order_date
{% if is_incremental() %}
where o.order_date >= current_date - {{ var('lookback_days') }}
{% endif %}
