name: web
profile: warehouse
vars:
  session_gap_minutes: 30
  agency_fee: 0.1
models:
  web:
    +materialized: table
