select
    event_name as step,
    count(*) as events,
    count(distinct visitor_id) as visitors
from {{ ref('human_events') }}
where event_date between current_date - 28 and current_date - 1
group by event_name
