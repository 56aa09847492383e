{{ config(materialized='view') }}
select
    spend_date,
    campaign_id,
    clicks,
    cost_micros / 1e6 as cost
from {{ source('raw', 'ad_spend') }}
