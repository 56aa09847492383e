select
    product_id,
    category,
    cost_cents * 0.01 as unit_cost
from {{ ref('product_history') }}
where dbt_valid_to is null
