"""The CI gate: what a change to a dbt project reaches, and whether it may be merged."""
