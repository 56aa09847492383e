{{ config(materialized='view') }}
select
    event_id,
    visitor_id,
    event_at,
    event_name,
    user_agent,
    {{ clean_source('utm_source') }} as source,
    order_value,
    received_at
from {{ source('raw', 'events') }}
qualify row_number() over (partition by event_id order by received_at) = 1
