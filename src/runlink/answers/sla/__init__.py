"""Whether each dataset was ready, and good, by its deadlines."""

from runlink.answers.sla.report import Deadline, sla

__all__ = ["Deadline", "sla"]
