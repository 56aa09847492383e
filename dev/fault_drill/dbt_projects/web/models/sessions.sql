with gaps as (
    select *, date_diff('second', lag(event_at) over (partition by visitor_id order by event_at, event_id), event_at) as gap
    from {{ ref('human_events') }}
), numbered as (
    select *, sum(case when gap <= 60 * {{ var('session_gap_minutes') }} then 0 else 1 end)
        over (partition by visitor_id order by event_at, event_id) as visit
    from gaps
)
select
    visitor_id || '-' || visit as session_id,
    visitor_id,
    min(event_at) as started_at,
    arg_min(source, event_at) as source,
    count(*) filter (where event_name = 'page_view') as page_views,
    bool_or(event_name = 'sign_up') as signed_up,
    sum(order_value) as revenue
from numbered
group by visitor_id, visit
