with paid as (
    select order_id, sum(amount) as paid_amount
    from {{ ref('stg_payments') }}
    group by order_id
)

select
    orders.order_id,
    orders.customer_id,
    orders.ordered_on,
    orders.discount_amount,
    orders.net_amount,
    paid.paid_amount
from {{ ref('stg_orders') }} as orders
left join paid on paid.order_id = orders.order_id
where orders.status = 'completed'
