select
    s.spend_date,
    c.channel,
    sum(s.clicks) as clicks,
    sum(s.cost) * (1 + {{ var('agency_fee') }}) as spend
from {{ ref('stg_ad_spend') }} s
join {{ ref('dim_campaigns') }} c on c.campaign_id = s.campaign_id
group by 1, 2
