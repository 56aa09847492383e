"""Measures the tables of a finished dbt invocation, over dbt's own connection."""
