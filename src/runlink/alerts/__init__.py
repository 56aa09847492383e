"""Tells owners of missed deadlines, bad tier-0 data and breaking schema changes, once for each cause."""

from runlink.alerts.dispatch import Notice, alerts

__all__ = ["Notice", "alerts"]
