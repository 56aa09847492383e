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
    counts = {run.run_id: Counter(check.outcome for _, check in _checks(run)) for run, _, _ in flat}
    troubled: set[str | None] = set()
    for run, _, _ in reversed(flat):
        if run.run_id in troubled or run.outcome in ("failed", "aborted") or counts[run.run_id]["failed"]:
            troubled |= {run.run_id, run.parent_run_id}
    kept = {run.run_id for run, _, _ in sorted(flat, key=lambda it: (it[0].run_id not in troubled, it[1]))[:most]}
    rows = []
    for run, depth, parent in flat:
        if run.run_id in kept:
            width = max(100 * (((run.ended_at or end) - run.started_at) / length), _LEAST_WIDTH)
            left = max(min(100 * ((run.started_at - start) / length), 100 - width), 0)
            label = run.job.removeprefix(f"{parent.job}.") if parent else run.job
            rows.append(Row(run, depth, label, round(left, 2), round(width, 2), Counter(counts[run.run_id])))
    checks: dict[tuple[str, str] | None, dict[Check, None]] = {}
    for dataset, check in (found for run, _, _ in flat for found in _checks(run)):
        checks.setdefault(dataset, {})[check] = None
    failed = [run for run, _, _ in flat if run.outcome == "failed"]
    passed_on = {run.parent_run_id for run in failed}
    worst_first = sorted(checks, key=lambda key: all(check.outcome == "passed" for check in checks[key]))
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


def _checks(run: RunTree) -> Iterator[tuple[tuple[str, str] | None, Check]]:
    yield from (((it.namespace, it.name), check) for it in run.checked for check in it.checks)
    yield from ((None, check) for check in run.other_checks)
