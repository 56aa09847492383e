sources:
  - name: raw
    tables: [{name: events}, {name: ad_spend}, {name: campaigns}]
models:
  - name: sessions
    description: One row for each visit.
    columns: [{name: session_id, data_tests: [unique, not_null]}]
  - name: channel_spend
    columns: [{name: channel, data_tests: [not_null]}]
  - name: marketing_daily
    columns: [{name: day, data_tests: [not_null]}]
exposures:
  - name: growth_dashboard
    type: dashboard
    owner: {name: Growth, email: growth@example.com}
    depends_on: [ref('marketing_daily'), ref('funnel_28d')]
