"""When deadlines fall, and how they stand against the times at which a dataset was written and was wrong."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from runlink.core.errors import RunlinkError

Verdict = Literal["met", "late", "missed", "pending"]

MAX_DEADLINES = 60_000
_LARGEST_CLOCK_CHANGE = timedelta(hours=2)
_EARLY = 0.25
"""The first part of a period. A version that comes then, and usually does not, is the last period's, running late."""


def deadlines(cron: str, zone: str, since: datetime, until: datetime, before: int) -> list[datetime]:
    """Those of a period, with `before` earlier ones and one later one.

    As with cron itself, a time that the clocks skip falls just as long after the change, and one that they repeat
    counts the first time only, unless the deadline is due every hour.
    """
    from croniter import croniter

    place = ZoneInfo(zone)
    start = since.astimezone(place).replace(tzinfo=None) - _LARGEST_CLOCK_CHANGE
    end = until.astimezone(place).replace(tzinfo=None) + _LARGEST_CLOCK_CHANGE
    clock = croniter(cron, start, ret_type=datetime, max_years_between_matches=8)
    on_the_wall: list[datetime] = [clock.get_prev() for _ in range(before + 1)][::-1]
    while on_the_wall[-1] <= end:
        on_the_wall.append(clock.get_next())
        if len(on_the_wall) > MAX_DEADLINES:
            raise RunlinkError(f"{cron!r} has over {MAX_DEADLINES:,} deadlines in that period. Use a later --since.")
    hourly = clock.expanded[1] == ["*"]
    found = sorted({instant for time in on_the_wall for instant in _instants(time, place, hourly)})
    return found[max(0, bisect_left(found, since) - before) : bisect_right(found, until) + 1]


def _instants(wall: datetime, place: ZoneInfo, both: bool) -> set[datetime]:
    first, second = (wall.replace(tzinfo=place, fold=fold).astimezone(UTC) for fold in (0, 1))
    return {first, second} if both and second > first else {first}


class Judgement(NamedTuple):
    deadline: datetime | None
    status: Verdict
    needs_after: datetime
    """A version must be newer than this to count."""
    ready_at: datetime | None


class Timeline:
    def __init__(self, tables: Sequence[list[datetime]], wrong: Sequence[tuple[datetime, datetime]]) -> None:
        """`tables` has the version times, in order, of each table that the dataset is or shows."""
        self._tables = tables
        self._wrong = wrong
        self._changes = sorted({*(time for times in tables for time in times), *(end for _, end in wrong)})

    def written(self, at: datetime) -> datetime | None:
        """The age of the data at a time is that of its oldest part."""
        places = [(times, bisect_right(times, at)) for times in self._tables]
        return min(times[n - 1] for times, n in places) if places and all(n for _, n in places) else None

    def good(self, at: datetime) -> datetime | None:
        """As `written`, unless the data was wrong then."""
        return None if any(since <= at < until for since, until in self._wrong) else self.written(at)

    def ready_by(self, deadlines: list[datetime], at: datetime) -> Iterator[Judgement]:
        """Each deadline but the first."""
        floor = deadlines[0]
        for n, deadline in enumerate(deadlines[1:], 1):
            following = deadlines[n + 1] if n + 1 < len(deadlines) else at
            written = self.good(min(deadline, at))
            if written and written > floor:
                yield Judgement(deadline, "met", floor, written)
                floor = deadline
                continue
            times = self._changes[
                bisect_right(self._changes, deadline) : bisect_right(self._changes, min(following, at))
            ]
            ready = next((time for time in times if (self.good(time) or floor) > floor), None)
            yield Judgement(deadline, "pending" if deadline > at else "late" if ready else "missed", floor, ready)
            slipped = ready and n > 1 and self._slipped(ready, deadlines[n - 2], deadlines[n - 1], deadline, following)
            floor = ready if ready and slipped else deadline

    def _slipped(self, ready: datetime, start: datetime, last: datetime, missed: datetime, end: datetime) -> bool:
        """Whether a version came early in the period after a miss, where the one that met the last deadline did not."""
        usual = self.written(last)
        return bool(usual and usual - start > (last - start) * _EARLY and ready - missed < (end - missed) * _EARLY)

    def max_age(self, age: timedelta, at: datetime) -> Iterator[Judgement]:
        """Each good version sets a deadline for the next."""
        arrivals: dict[datetime, datetime] = {}
        for time in self._changes[: bisect_right(self._changes, at)]:
            if written := self.good(time):
                arrivals.setdefault(written, time)
        for earlier, later in pairwise(arrivals):
            yield Judgement(
                earlier + age, "met" if arrivals[later] <= earlier + age else "late", earlier, arrivals[later]
            )
        last = max(arrivals, default=None)
        if last is None or last + age < at:
            yield Judgement(last and last + age, "missed", at - age, None)
        else:
            yield Judgement(
                last + age, "met" if self.good(at) else "pending", at - age, last if self.good(at) else None
            )
