"""Turns Great Expectations results into events."""
