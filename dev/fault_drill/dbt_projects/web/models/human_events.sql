{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='event_date') }}
select event_id, visitor_id, event_at, cast(event_at as date) as event_date, event_name, source, order_value
from {{ ref('stg_events') }}
where user_agent not in (select user_agent from {{ ref('bots') }})
{% if is_incremental() %}
    and event_at >= current_date - 4
{% endif %}
