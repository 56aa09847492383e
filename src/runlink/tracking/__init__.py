"""Lets plain Python declare a run."""
