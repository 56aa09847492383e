"""Whether data can be trusted: a version, many datasets, or everything that is wrong now."""

from runlink.answers.health.problems import Ailing, Health, Problem, health
from runlink.answers.health.status import Cause, Status, Version, statuses, version_statuses

__all__ = ["Ailing", "Cause", "Health", "Problem", "Status", "Version", "health", "statuses", "version_statuses"]
