select
    order_id,
    sum(quantity) as units,
    sum(quantity * unit_price) as gross_amount
from {{ ref('stg_order_items') }}
group by order_id
