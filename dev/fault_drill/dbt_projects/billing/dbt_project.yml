name: billing
profile: warehouse
vars:
  report_days: 70
  partner_share: 0.3
models:
  billing:
    +materialized: table
