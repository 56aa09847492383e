# Runlink's catalog: what dbt does not say of the shop.
owners:
  finance: {email: finance@example.com}

datasets:
  - match: analytics.daily_revenue
    sla: {max_age: 26h}
