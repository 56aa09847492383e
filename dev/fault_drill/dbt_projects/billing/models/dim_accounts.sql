select
    account_id,
    kind,
    case when kind = 'partner' then 1 - {{ var('partner_share') }} else 1 end as kept_share
from {{ source('raw', 'accounts') }}
where kind <> 'internal'
