select
    id as order_id,
    customer_id,
    ordered_on,
    status,
    channel,
    gross_amount,
    discount_amount,
    gross_amount - discount_amount as net_amount
from {{ source('raw', 'orders') }}
