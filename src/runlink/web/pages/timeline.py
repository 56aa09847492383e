"""Flattens a run's tree into rows with bars. Of a large tree, what went wrong is kept."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from runlink.answers.runs import RunTree
from runlink.core.checks import Check
from runlink.core.times import now

MAX_ROWS = 200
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
    total: int
    length: timedelta
    failures: list[RunTree]
    """The failed runs with no failed run under them."""
    checks: dict[tuple[str, str] | None, list[Check]]
    """By the namespace and name of their dataset."""


def timeline(top: RunTree, most: int = MAX_ROWS) -> Timeline:
    flat = list(_flatten(top, 0, None))
    start = min(run.started_at for run, _, _ in flat)
    end = max(run.ended_at or run.started_at for run, _, _ in flat) if top.ended_at else max(now(), start)
    length = (end - start) or timedelta(microseconds=1)
    checks: dict[tuple[str, str] | None, dict[Check, None]] = {}
    troubled: set[str | None] = set()
    unhappy = set()
    for run, _, _ in flat:
        for dataset, check in _checks(run):
            checks.setdefault(dataset, {})[check] = None
            if check.outcome != "passed":
                unhappy.add(dataset)
            if check.outcome == "failed":
                troubled.add(run.run_id)
    for run, _, _ in reversed(flat):
        if run.run_id in troubled or run.outcome in ("failed", "aborted"):
            troubled |= {run.run_id, run.parent_run_id}
    kept = {run.run_id for run, _, _ in sorted(flat, key=lambda it: (it[0].run_id not in troubled, it[1]))[:most]}
    rows = []
    for run, depth, parent in flat:
        if run.run_id in kept:
            width = max(100 * (((run.ended_at or end) - run.started_at) / length), _LEAST_WIDTH)
            left = max(min(100 * ((run.started_at - start) / length), 100 - width), 0)
            label = run.job.removeprefix(f"{parent.job}.") if parent else run.job
            counts = Counter[str](check.outcome for _, check in _checks(run))
            rows.append(Row(run, depth, label, round(left, 2), round(width, 2), counts))
    failed = [run for run, _, _ in flat if run.outcome == "failed"]
    passed_on = {run.parent_run_id for run in failed}
    worst_first = sorted(checks, key=lambda key: key not in unhappy)
    return Timeline(
        rows,
        len(flat),
        end - start,
        [run for run in failed if run.run_id not in passed_on],
        {key: list(checks[key]) for key in worst_first},
    )


def _flatten(run: RunTree, depth: int, parent: RunTree | None) -> Iterator[tuple[RunTree, int, RunTree | None]]:
    yield run, depth, parent
    for child in run.children:
        yield from _flatten(child, depth + 1, run)


def _checks(run: RunTree) -> list[tuple[tuple[str, str] | None, Check]]:
    found: list[tuple[tuple[str, str] | None, Check]] = [(None, check) for check in run.other_checks]
    return [((it.namespace, it.name), check) for it in run.checked for check in it.checks] + found
