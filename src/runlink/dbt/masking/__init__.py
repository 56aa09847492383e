"""Keeps secrets out of what is recorded of dbt."""
