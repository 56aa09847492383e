"""What a table or a column is, and how it is calculated."""

from runlink.answers.explain.model import Change, Explanation, Source, Step
from runlink.answers.explain.question import explain

__all__ = ["Change", "Explanation", "Source", "Step", "explain"]
