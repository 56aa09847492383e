"""Turns Great Expectations results into events. Importing this lets GX load a saved checkpoint that has the action."""

from runlink.gx.action import LineageAction

__all__ = ["LineageAction"]
