"""Turns dbt's artifacts into events."""
