"""A write of one part leaves the others as they were, so each part is wrong for its own stretch of time."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from runlink.store.reads.partitions import ByPart
from runlink.store.reads.windows import NEVER


class WrongPart(NamedTuple):
    part: str
    since: datetime
    until: datetime


class WrongParts:
    def __init__(self, spans: Iterable[WrongPart], at: datetime) -> None:
        """What ended after `at` has not ended."""
        self.spans = tuple(it if it.until <= at else it._replace(until=NEVER) for it in spans)
        self.until = max(it.until for it in self.spans)
        self._by_part = ByPart((it.part, it) for it in self.spans)

    def among(self, parts: Iterable[str], time: datetime) -> bool:
        """Whether a reader of these parts got wrong rows."""
        spans = (it for found in self._by_part.overlapping(parts) for it in found)
        return any(is_during(it.since, it.until, time) for it in spans)


def is_during(since: datetime, until: datetime, time: datetime) -> bool:
    return since <= time and (time < until or until == NEVER)
