"""Judges the figures that producers measured, with no thresholds to set."""
