with customers as (
    select * from {{ source('raw', 'customers') }}
)

select
    customers.id as customer_id,
    customers.email,
    countries.region
from customers
left join {{ ref('countries') }} as countries on countries.country_code = customers.country_code
