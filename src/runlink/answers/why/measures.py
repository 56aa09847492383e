"""Findings in row counts, null rates and other recorded measures."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime

from runlink.answers.why.comparison import MAX_CHANGES, Pair
from runlink.answers.why.drift import HISTORY, Drift, Measure, first_drift, is_steady
from runlink.answers.why.model import Finding
from runlink.core.facets import Json
from runlink.core.names import Dataset
from runlink.lineage.history import History
from runlink.quality.taint.faults import lapse_before
from runlink.store.reads.versions import Observation
from runlink.store.reads.windows import TICK, Window

_Key = tuple[str, str]
"""A measure and its column, which is empty for the whole dataset."""

_ROWS, _NULLS = "row count", "null rate"
_NAMES = {"rowCount": _ROWS, "distinctCount": "distinct count", "nullCount": "null count", "fileCount": "file count"}
_COUNT = Measure(least_step=2)
_EXTREME = Measure(least_factor=3)
_MEASURES = {
    **dict.fromkeys(("rows written", "count", *_NAMES.values()), _COUNT),
    **dict.fromkeys(("min", "max", "bytes"), _EXTREME),
    _NULLS: Measure(least_step=0.02),
}


class Measures:
    def __init__(self, history: History, pairs: list[Pair], at: datetime, *, known_wrong: bool, mended: bool) -> None:
        """When the data is known to be wrong, a change that is too small to raise an alarm is still worth a look.

        When it has been `mended` since the good version, a drift that is over belonged to the wrong one.
        """
        self.findings: list[Finding] = []
        self.steady: dict[Dataset, set[str]] = {}
        """The kinds of measure that were taken of each dataset, and all found ordinary."""
        moved = [pair for pair in pairs if pair.good and (pair.after or not pair.bad.is_table)]
        ends = history.versions.replaced((pair.dataset, pair.after[-1].at) for pair in moved if pair.after)
        windows = {
            pair: Window(
                pair.dataset, (pair.before + pair.after)[0].at, min(at, ends[pair.dataset, pair.after[-1].at] - TICK)
            )
            if pair.after
            else Window(pair.dataset, _weeks_before(pair.good_read_at or pair.read_at), pair.read_at)
            for pair in moved
        }
        observations = history.versions.observations(windows.values(), "metrics")
        for pair, window in windows.items():
            series = _series(pair, observations[window])
            found, self.steady[pair.dataset] = _judge(pair, series, hints=known_wrong, lasting_only=mended)
            # What gives no hint raises no alarm, so most datasets are judged once.
            if found and known_wrong and (strict := _judge(pair, series, hints=False))[0]:
                found, self.steady[pair.dataset] = strict
            if found:
                self.findings.append(found)


def _judge(
    pair: Pair, series: dict[_Key, dict[datetime, float]], *, hints: bool, lasting_only: bool = False
) -> tuple[Finding | None, set[str]]:
    good_at = pair.after[0].at - TICK if pair.after else pair.good_read_at or pair.read_at
    drifts: dict[_Key, tuple[datetime, Drift]] = {}
    steady: dict[str, bool] = {}
    for key, values in series.items():
        points = sorted(values.items())
        split = bisect_right(points, (good_at, math.inf))
        if earlier := points[:split][-HISTORY:] if split < len(points) else None:
            later = points[split:][-MAX_CHANGES:]
            drift = first_drift(earlier, later, _MEASURES.get(key[0], Measure()), hints=hints)
            if drift and (drift.lasts or not lasting_only):
                drifts[key] = later[drift.position][0], drift
            steady[_family(key)] = steady.get(_family(key), True) and not drift and is_steady(earlier, later)
    ordinary = {family for family, held in steady.items() if held}
    if not drifts:
        return None, ordinary
    # When the rows change, every sum and count does.
    keys = sorted(drifts, key=lambda key: (bool(key[1]), key[0] != _NULLS, key))
    began = min(time for time, _ in drifts.values())
    more = f" (and {len(keys) - 1} more)" if len(keys) > 1 else ""
    finding = Finding(
        "drift",
        pair.dataset,
        0.75 if not hints and any(drift.lasts for _, drift in drifts.values()) else 0.3,
        _describe(keys[0], drifts[keys[0]][1]) + more,
        next((version for version in pair.after if version.at == began), pair.bad.version),
        frozenset(column.lower() for _, column in keys) if keys[0][1] else None,
        at=began,
        shows_harm=not hints,
        metrics=frozenset(map(_family, drifts)),
    )
    return finding, ordinary


def _weeks_before(time: datetime) -> datetime:
    return lapse_before(lapse_before(lapse_before(time)))


def _family(key: _Key) -> str:
    return _ROWS if key[0] == "rows written" else key[0]


def _series(pair: Pair, observations: list[Observation]) -> dict[_Key, dict[datetime, float]]:
    """A value for each version; where there are no new versions, for each time that it was measured."""
    versions = [*pair.before, *pair.after] if pair.after else []
    times = [version.at for version in versions]
    series = {("rows written", ""): {v.at: float(v.row_count) for v in versions if v.row_count is not None}}
    for seen in observations:
        version = versions[bisect_right(times, seen.at) - 1] if versions else None
        if not (version and seen.own and seen.run_id != version.run_id):
            for key, value in measured_values(seen.metrics, version.row_count if version else None):
                series.setdefault(key, {})[version.at if version else seen.at] = value
    return series


def measured_values(metrics: Json, written: int | None) -> Iterator[tuple[_Key, float]]:
    """The numbers of a `dataQualityMetrics` facet, with null counts as rates."""
    whole = dict(_numbers(metrics))
    yield from (((_NAMES.get(name, name), ""), value) for name, value in whole.items())
    columns = metrics.get("columnMetrics")
    for column, measured in columns.items() if isinstance(columns, dict) else ():
        numbers = dict(_numbers(measured))
        rows = whole.get("rowCount") or numbers.get("count") or written
        if rows and "nullCount" in numbers:
            yield (_NULLS, column), numbers.pop("nullCount") / rows
        yield from (((_NAMES.get(name, name), column), value) for name, value in numbers.items())
        quantiles = _numbers(measured.get("quantiles")) if isinstance(measured, dict) else ()
        yield from (((f"quantile {share}", column), value) for share, value in quantiles)


def _numbers(holder: object) -> Iterator[tuple[str, float]]:
    for name, value in holder.items() if isinstance(holder, dict) else ():
        if type(value) in (int, float) and (value == 0 or 1e-50 < abs(value) < 1e50):
            yield name, float(value)


def _describe(key: _Key, drift: Drift) -> str:
    measure, column = key
    if measure == _NULLS:
        return f"{measure} of {column} is {drift.value:.1%}, against a usual {max(0, drift.expected):.1%}"
    value, expected = (f"{n:,.0f}" if abs(n) >= 100 else f"{n:.3g}" for n in (drift.value, drift.expected))
    change = f" ({drift.value / drift.expected - 1:+.0%})" if drift.expected > 0 else ""
    return f"{measure}{column and f' of {column}'} is {value}, against a usual {expected}{change}"
