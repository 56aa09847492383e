"""What keeps a walk through history, one level at a time, from costing more as it gets deeper."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from runlink.core.names import Dataset
from runlink.store.reads.edges.queries import Side
from runlink.store.reads.versions import Versions

_SHALLOW = 4
_NARROW = 16
_LEAST_AHEAD = 64


class Step(Protocol):
    @property
    def dataset(self) -> Dataset: ...

    @property
    def parent(self) -> Step | None:
        """The step, one level back, that led to it."""


class Progress:
    def __init__(self, versions: Versions, side: Side) -> None:
        self._versions = versions
        self._side = side
        self._depth = 0
        self._first_met: dict[Dataset, int] = {}
        self._foreseen: set[Dataset] = set()

    def enter(self, level: Collection[Dataset]) -> set[Dataset]:
        """Go on to a level. Returns the datasets to load ahead, so that a chain does not cost queries at each step.

        They are never many more than have been met, which bounds the waste when the walk stops early.
        """
        self._depth += 1
        for dataset in level:
            self._first_met.setdefault(dataset, self._depth)
        if self._depth <= _SHALLOW or len(level) > _NARROW or self._foreseen.issuperset(level):
            return set()
        reachable = self._versions.ever_reached(level, self._side, 3 * len(self._first_met) + _LEAST_AHEAD)
        ahead = reachable.union(level) - self._foreseen
        self._foreseen |= ahead
        return ahead

    def closes_loop(self, dataset: Dataset, step: Step | None, *, levels_back: int = 0) -> bool:
        """Whether a dataset is on the way to this step, which is of the current level or `levels_back` before it."""
        for _ in range(self._first_met.get(dataset, self._depth + 1), self._depth + 1 - levels_back):
            if step is None or step.dataset == dataset:
                return step is not None
            step = step.parent
        return False
