"""Runs a dbt command and records it as it goes."""
