select
    p.category,
    sum(i.quantity) as units,
    round(sum(i.quantity * i.unit_price), 2) as list_sales,
    round(sum(i.quantity * (i.unit_price - p.unit_cost)), 2) as margin
from {{ ref('stg_order_items') }} i
join {{ ref('dim_products') }} p on p.product_id = i.product_id
group by p.category
