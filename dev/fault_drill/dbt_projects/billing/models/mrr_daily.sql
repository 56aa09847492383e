with calendar as (
    select current_date - cast(n as int) as day from range({{ var('report_days') }}) t(n)
)
select
    c.day,
    count(*) as subscriptions,
    sum(m.mrr) as mrr
from calendar c
join {{ ref('subscription_mrr') }} m
    on m.started_on <= c.day and (m.cancelled_on is null or m.cancelled_on > c.day)
group by c.day
