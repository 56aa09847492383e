"""Tells owners of incidents that reach tier 0, a dashboard or a deadline, and of schema breaks."""

from runlink.alerts.dispatch import Notice, alerts

__all__ = ["Notice", "alerts"]
