"""Repairs to the events of producers that depart from the spec."""
