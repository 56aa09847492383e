"""When checks and runs failed, in rows so small that a year of hourly failures is quick to read."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.engine import Connection

from runlink.core.checks import Check, read_checks
from runlink.store.keys import from_micros
from runlink.store.reads.facets import facet_bodies
from runlink.store.reads.names import Names
from runlink.store.reads.versions import SPOILED
from runlink.store.reads.windows import Window, Windows
from runlink.store.run_state import MEASURED
from runlink.store.tables import FAILED

_IN_WINDOW = "dataset_id = asked.id AND at BETWEEN asked.low AND asked.high"
_VERSIONS = "FROM runlink_writes WHERE dataset_id = asked.id AND written = 1"
_FAILURES = f"""SELECT asked.n, o.at, (SELECT max(at) {_VERSIONS} AND at <= o.at),
    (SELECT min(at) {_VERSIONS} AND at > o.at),
    (SELECT min(at) FROM runlink_observations WHERE dataset_id = asked.id AND at > o.at AND kind NOT IN {MEASURED})
    FROM asked CROSS JOIN runlink_observations o WHERE {_IN_WINDOW} AND kind = 'failed'"""
_RESULTS = f"""SELECT asked.n, min(at), facet_id FROM asked CROSS JOIN runlink_observations
    WHERE {_IN_WINDOW} AND kind NOT IN {MEASURED} GROUP BY asked.n, facet_id"""
_FAILED_WRITES = f"""SELECT asked.n, at FROM asked CROSS JOIN runlink_writes w
    WHERE {_IN_WINDOW} AND {FAILED} AND {{}}"""


class Streak(NamedTuple):
    """Failures of checks on one dataset, with no sign between them that it was right."""

    first: datetime
    last: datetime
    middle: tuple[datetime, datetime] | None
    """The time between its first and its last version or failure. It need not be read."""
    replaced: datetime | None
    """When the next version was written."""


class Failures:
    def __init__(self, connection: Connection, names: Names) -> None:
        self._connection = connection
        self._windows = Windows(connection, names)

    def streaks(self, windows: Iterable[Window], views: Iterable[object]) -> dict[Window, list[Streak]]:
        """Oldest first. A version of a table stays bad whatever passes later. A view or a source does not."""
        moving, found = set(views), {}
        for window, rows in self._windows.rows(_FAILURES, windows).items():
            ends: list[list[tuple[int, ...]]] = []
            for row in sorted(rows, key=lambda row: row[1]):
                _, at, version, _, _ = row
                _, _, was, replaced, checked = ends[-1][1] if ends else (None,) * 5
                is_fixed = version is not None and window.dataset not in moving
                if ends and version in (was, replaced) and (is_fixed or checked == at):
                    ends[-1][1] = row
                else:
                    ends.append([row, row])
            found[window] = [_streak(*it) for it in ends]
        return found

    def first_results(self, windows: Iterable[Window]) -> dict[Window, list[tuple[datetime, list[Check]]]]:
        """Each distinct set of results once, with the first time that it was reported. Oldest first."""
        found = self._windows.rows(_RESULTS, windows)
        bodies = facet_bodies(self._connection, {row[2] for rows in found.values() for row in rows})
        checks = {key: read_checks(body) for key, body in bodies.items()}
        return {
            window: [(from_micros(at), checks.get(key, [])) for _, at, key in sorted(rows)]
            for window, rows in found.items()
        }

    def failed_writes(self, windows: Iterable[Window], *, partial: bool = False) -> dict[Window, list[datetime]]:
        """When runs failed to write, oldest first; or only when they left the table incomplete."""
        found = self._windows.rows(_FAILED_WRITES.format(SPOILED if partial else "state <> 'emptied'"), windows)
        return {window: list(map(from_micros, sorted(row[1] for row in rows))) for window, rows in found.items()}


def _streak(first: tuple[int, ...], last: tuple[int, ...]) -> Streak:
    (_, began, version, replaced, _), (_, ended, latest, end, _) = first, last
    low, high = (began + 1, ended - 1) if version == latest else (replaced, latest - 1)
    middle = (from_micros(low), from_micros(high)) if low <= high else None
    return Streak(from_micros(began), from_micros(ended), middle, None if end is None else from_micros(end))
