{{ config(materialized='incremental') }}
select
    p.payment_id,
    p.invoice_id,
    cast(p.attempted_at as date) as paid_on,
    p.method,
    p.amount_cents / 100.0 * r.to_usd as amount_usd,
    p._loaded_at
from {{ source('raw', 'payments') }} p
left join {{ ref('budget_rates') }} r on r.currency = p.currency
where p.outcome = 'succeeded'
{% if is_incremental() %}
    and p._loaded_at > (select max(_loaded_at) from {{ this }})
{% endif %}
