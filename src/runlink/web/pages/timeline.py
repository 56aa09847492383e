"""Flattens a run's tree into rows with bars."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from runlink.answers.runs import RunTree
from runlink.core.checks import WORST_FIRST, Check
from runlink.core.times import now

_LEAST_WIDTH = 0.5


class Row(NamedTuple):
    run: RunTree
    depth: int
    label: str
    start: float
    """In percent of the whole, as is the width."""
    width: float
    checks: Counter[str]


class Timeline(NamedTuple):
    rows: list[Row]
    length: timedelta
    failures: list[RunTree]
    """The failed runs with no failed run under them."""
    checks: dict[tuple[str, str] | None, list[Check]]
    """By the namespace and name of their dataset."""


def timeline(top: RunTree) -> Timeline:
    runs = list(top.walk())
    start = min(run.started_at for run in runs)
    end = max(run.ended_at or run.started_at for run in runs) if top.ended_at else max(now(), start)
    length = (end - start) or timedelta(microseconds=1)
    checks: dict[tuple[str, str] | None, dict[Check, None]] = {}

    def rows(run: RunTree, depth: int, label: str) -> Iterator[Row]:
        width = max(100 * (((run.ended_at or end) - run.started_at) / length), _LEAST_WIDTH)
        left = max(min(100 * ((run.started_at - start) / length), 100 - width), 0)
        own = [((it.namespace, it.name), check) for it in run.checked for check in it.checks]
        found = [*own, *((None, check) for check in run.other_checks)]
        for dataset, check in found:
            checks.setdefault(dataset, {})[check] = None
        yield Row(run, depth, label, round(left, 2), round(width, 2), Counter(it.outcome for _, it in found))
        for child in run.children:
            yield from rows(child, depth + 1, child.job.removeprefix(f"{run.job}."))

    flat = list(rows(top, 0, top.job))
    worst_first = sorted(checks, key=lambda key: min(WORST_FIRST.index(it.outcome) for it in checks[key]))
    failures = [it for it in runs if it.outcome == "failed" and all(one.outcome != "failed" for one in it.children)]
    return Timeline(flat, end - start, failures, {key: list(checks[key]) for key in worst_first})
