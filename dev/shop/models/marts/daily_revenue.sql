select
    ordered_on as day,
    count(order_id) as orders,
    sum(discount_amount) as discounts,
    sum(net_amount) as revenue
from {{ ref('orders') }}
group by ordered_on
