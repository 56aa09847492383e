"""Which parts of a dataset each run read, wrote or checked. A part is known by its full name, and the whole by ''."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import Generic, TypeVar

import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy.engine import Connection

from runlink.core.names import Dataset
from runlink.store.reads.names import Names
from runlink.store.reads.versions import Observation, Versions, Write
from runlink.store.reads.windows import NEVER, Window
from runlink.store.run_state import RunState, stored_states
from runlink.store.tables import partitioned
from runlink.warehouses.parts import folder_of_file, part_name

_T = TypeVar("_T")
WHOLE = frozenset([""])

_PARTITIONED = sa.select(partitioned.c.id)
_TIME = attrgetter("at")


class ByPart(Generic[_T]):
    """Finds items by how their parts nest. Each list keeps the order given."""

    def __init__(self, items: Iterable[tuple[str, _T]]) -> None:
        self._at: dict[str, list[_T]] = {}
        self._inside: dict[str, list[_T]] = {}
        for part, item in items:
            self._at.setdefault(part, []).append(item)
            for holder in _holders(part):
                self._inside.setdefault(holder, []).append(item)

    def holding(self, part: str) -> list[list[_T]]:
        """Those of the part, and of all that it lies in."""
        return [self._at[holder] for holder in _holders(part) if holder in self._at]

    def overlapping(self, parts: Iterable[str]) -> list[list[_T]]:
        return [found for part in parts for found in (*self.holding(part), self._inside.get(part, []))]


class Partitions:
    def __init__(self, connection: Connection, names: Names, versions: Versions) -> None:
        self._connection = connection
        self._names = names
        self._versions = versions
        self._states: dict[str, RunState] = {}
        self._writes: dict[Dataset, ByPart[Write]] = {}

    @cached_property
    def datasets(self) -> set[Dataset]:
        """Those of which a part has been written or checked. For any other, parts do not matter."""
        return set(self._names.of_keys(self._connection.execute(_PARTITIONED).scalars().all()).values())

    def load(self, run_ids: Iterable[str]) -> None:
        """So that `written` and `read` need no query for each run."""
        if new := {run_id for run_id in run_ids if run_id not in self._states}:
            self._states |= {run_id: RunState() for run_id in new} | stored_states(self._connection, new)
            self.load(step for run_id in new for step in self._states[run_id].steps)

    def written(self, write: Write) -> frozenset[str]:
        return self._parts(write.run_id, write.dataset, written=True)

    def read(self, write: Write, source: Dataset) -> frozenset[str]:
        """What its run read of a source, by way of scratch tables too."""
        return self._parts(write.run_id, source, written=False)

    def last(self, dataset: Dataset, parts: Iterable[str], at: datetime) -> Write | None:
        """The last version up to a time that changed any of these parts."""
        found = self._written(dataset).overlapping(parts)
        return max((it[n - 1] for it in found if (n := bisect_right(it, at, key=_TIME))), key=_TIME, default=None)

    def rewritten(self, dataset: Dataset, part: str, after: datetime) -> datetime:
        """When the part was next replaced, or `NEVER`. A run that writes a folder's part files replaces the folder."""
        found = self._written(dataset).holding(f"{part}/" if part else "")
        return min((_first_replacing(writes, after) for writes in found), default=NEVER)

    def checks(self, window: Window) -> list[tuple[str, Observation]]:
        """Oldest first, each with the part that it saw, which is also its checks' `batch` if they have none."""
        found, keys = self._versions.observations([window], "checks")[window], self._names.keys([window.dataset])
        if window.dataset not in self.datasets:
            return [("", seen) for seen in found]
        self.load(seen.run_id for seen in found)
        return [
            (it.part, _with_batch(seen, it.part))
            for seen in found
            for it in sorted(self._states[seen.run_id].observations, key=attrgetter("part"))
            if it.facet_id == seen.facet_key and it.dataset_id in keys
        ]

    def _parts(self, run_id: str, dataset: Dataset, *, written: bool) -> frozenset[str]:
        if dataset not in self.datasets:
            return WHOLE
        self.load([run_id])
        state, keys = self._states[run_id], self._names.keys([dataset])
        states = [state] if written else [state, *(self._states[step] for step in state.steps)]
        named = (part for it in states for part in it.parts if part.written == written and part.dataset_id in keys)
        return frozenset(part_name(part.name, dataset.name) for part in named) or WHOLE

    def _written(self, dataset: Dataset) -> ByPart[Write]:
        if dataset not in self._writes:
            versions = self._versions.history(dataset)[::-1]
            self.load(it.run_id for it in versions if dataset in self.datasets)
            named = ((part, it) for it in versions for part in self.written(it))
            self._writes[dataset] = ByPart((name, it) for part, it in named for name in {part, folder_of_file(part)})
        return self._writes[dataset]


def overlap(some: Iterable[str], others: Iterable[str]) -> bool:
    return any(ByPart((part, True) for part in some).overlapping(others))


def _with_batch(seen: Observation, part: str) -> Observation:
    return seen._replace(checks=[replace(check, batch=check.batch or part or None) for check in seen.checks])


def _first_replacing(writes: list[Write], after: datetime) -> datetime:
    later = range(bisect_right(writes, after, key=_TIME), len(writes))
    return next((writes[n].at for n in later if not writes[n].keeps_rows), NEVER)


def _holders(part: str) -> set[str]:
    return {"", *accumulate(part.split("/"), "{}/{}".format)}
