with traffic as (
    select
        cast(s.started_at as date) as day,
        c.channel,
        count(*) as sessions,
        sum(s.page_views) as page_views,
        count(*) filter (where s.signed_up) as sign_ups,
        coalesce(sum(s.revenue), 0) as revenue
    from {{ ref('sessions') }} s
    join {{ ref('channels') }} c on c.source = s.source
    group by 1, 2
)
select t.*, coalesce(p.spend, 0) as spend
from traffic t
left join {{ ref('channel_spend') }} p on p.spend_date = t.day and p.channel = t.channel
where t.day < current_date
