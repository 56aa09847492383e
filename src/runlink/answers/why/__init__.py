"""Why a number is wrong: what differs upstream since it was last good, likeliest cause first."""

from runlink.answers.why.model import CodeChange, Suspect, Why
from runlink.answers.why.question import why

__all__ = ["CodeChange", "Suspect", "Why", "why"]
