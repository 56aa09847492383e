select
    customers.customer_id,
    customers.email,
    customers.region,
    coalesce(sum(orders.paid_amount), 0) as lifetime_value
from {{ ref('stg_customers') }} as customers
left join {{ ref('orders') }} as orders on orders.customer_id = customers.customer_id
group by customers.customer_id, customers.email, customers.region
