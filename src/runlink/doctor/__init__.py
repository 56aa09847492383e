"""Checks the set-up."""
