"""What was built from bad data, and how to build it again. Nothing is run."""

from runlink.answers.backfill.model import Backfill, Rerun, Spoiled
from runlink.answers.backfill.plan import backfill

__all__ = ["Backfill", "Rerun", "Spoiled", "backfill"]
