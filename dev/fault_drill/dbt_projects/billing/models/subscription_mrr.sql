select
    s.subscription_id,
    p.plan_name,
    s.seats,
    s.started_on,
    s.cancelled_on,
    {{ monthly('p.seat_price_cents', 'p.billing_interval') }} / 100.0
        * s.seats * (1 - s.coupon_pct / 100.0) * a.kept_share as mrr
from {{ ref('stg_subscriptions') }} s
join {{ source('raw', 'plans') }} p on p.plan_id = s.plan_id
join {{ ref('dim_accounts') }} a on a.account_id = s.account_id
