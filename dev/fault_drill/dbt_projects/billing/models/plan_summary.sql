select
    plan_name,
    count(*) as subscriptions,
    sum(seats) as seats,
    round(sum(mrr) * 12, 2) as arr
from {{ ref('subscription_mrr') }}
where cancelled_on is null
group by plan_name
