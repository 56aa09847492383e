select
    c.customer_id,
    c.country,
    k.region,
    k.vat_rate,
    c.signed_up_at
from {{ source('raw', 'customers') }} c
join {{ ref('countries') }} k on k.country = c.country
where not c.is_test
