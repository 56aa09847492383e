# One of everything that dbt can build, check or get wrong. `--vars '{mended: true}'` mends the broken model.
name: kitchen
profile: kitchen
flags:
  send_anonymous_usage_stats: false
on-run-start:
  - select 1
models:
  kitchen:
    +materialized: table
