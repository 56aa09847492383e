select orders.id, orders.amount * rates.rate as converted
from {{ ref('orders') }} as orders, raw.rates as rates
