select
    order_date,
    count(*) as orders,
    count(distinct customer_id) as buyers,
    sum(units) as units,
    round(sum(net_usd), 2) as revenue,
    round(avg(net_usd), 2) as average_order_value
from {{ ref('fct_orders') }}
where status not in ({{ var('lost_statuses') }})
group by order_date
