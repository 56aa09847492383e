sources:
  - name: raw
    tables: [{name: orders}, {name: order_items}, {name: customers}, {name: products}, {name: fx_rates}]
models:
  - name: dim_customers
    columns: [{name: customer_id, data_tests: [unique]}]
  - name: fct_orders
    description: One row for each order.
    columns: [{name: order_id, data_tests: [unique, not_null]}]
  - name: daily_revenue
    columns: [{name: order_date, data_tests: [unique, not_null]}]
exposures:
  - name: trading_dashboard
    type: dashboard
    owner: {name: Trading, email: trading@example.com}
    depends_on: [ref('daily_revenue'), ref('category_margin')]
