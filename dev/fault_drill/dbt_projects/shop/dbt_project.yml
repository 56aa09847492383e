name: shop
profile: warehouse
vars:
  lookback_days: 8
  lost_statuses: "'cancelled', 'returned'"
models:
  shop:
    +materialized: table
