with billed as (
    select issued_on as day, count(*) as invoices, sum(amount_usd) as billed from {{ ref('fct_invoices') }} group by 1
), collected as (
    select paid_on as day, sum(amount_usd) as collected from {{ ref('fct_payments') }} group by 1
)
select
    m.day,
    m.subscriptions,
    round(m.mrr, 2) as mrr,
    coalesce(b.invoices, 0) as invoices,
    round(coalesce(b.billed, 0), 2) as billed,
    round(coalesce(c.collected, 0), 2) as collected
from {{ ref('mrr_daily') }} m
left join billed b on b.day = m.day
left join collected c on c.day = m.day
