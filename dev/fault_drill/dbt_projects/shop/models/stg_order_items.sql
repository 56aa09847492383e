{{ config(materialized='view') }}
select
    item_id,
    order_id,
    product_id,
    quantity,
    {{ from_cents('unit_price_cents') }} as unit_price
from {{ source('raw', 'order_items') }}
