models:
  - name: orders
    description: One row for each completed order.
    config:
      meta: {owner: data-platform, tier: 1}
    columns:
      - name: order_id
        data_tests: [unique, not_null]

  - name: daily_revenue
    description: Revenue after discounts, by the day of the order.
    config:
      meta: {owner: finance, tier: 0}
    columns:
      - name: day
        data_tests: [unique]
      - name: revenue
        description: The sum of completed orders, after discounts.
        data_tests: [not_null]

  - name: customers
    description: One row for each customer, with what they have paid so far.
    config:
      meta: {owner: growth, tier: 2}

exposures:
  - name: revenue_dashboard
    label: Revenue dashboard
    type: dashboard
    description: Daily revenue, as finance reports it.
    url: https://bi.example.com/dashboards/revenue
    owner: {name: finance-analytics, email: finance-analytics@example.com}
    depends_on:
      - ref('daily_revenue')
