select
    h.campaign_id,
    h.is_brand,
    c.channel
from {{ ref('campaign_history') }} h
join {{ ref('channels') }} c on c.source = h.network
where h.dbt_valid_to is null
