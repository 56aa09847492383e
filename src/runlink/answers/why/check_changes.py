"""Findings in the checks themselves: one that is new, or expects something else, can fail on data that is as ever."""

from __future__ import annotations

from collections.abc import Iterator

from runlink.answers.why.comparison import Pair
from runlink.answers.why.model import Finding
from runlink.core.checks import Check
from runlink.core.wording import check_name
from runlink.lineage.history import History
from runlink.quality.taint.faults import lapse_before
from runlink.store.reads.versions import Observation
from runlink.store.reads.windows import Window


def check_change_findings(history: History, pairs: list[Pair]) -> Iterator[Finding]:
    failing = {pair: fault for pair in pairs if (fault := pair.bad.fault) and fault.failures}
    windows = {
        pair: Window(pair.dataset, lapse_before(min(fault.since, pair.old.at if pair.old else fault.since)))
        for pair, fault in failing.items()
    }
    results = history.versions.observations(windows.values(), "checks")
    for pair, fault in failing.items():
        seen = results[windows[pair]]
        visible = history.runs.get(it.run_id for it in seen)
        for check, run_id in fault.failures.items():
            if run_id in visible and (found := _change(check, run_id, [it for it in seen if it.run_id in visible])):
                strength, detail, first = found
                columns = frozenset(name.lower() for name in check.columns) or None
                yield Finding("check_change", pair.dataset, strength, detail, None, columns, first.run_id, first.at)


def _change(check: Check, run_id: str, results: list[Observation]) -> tuple[float, str, Observation] | None:
    """How the check differs from the last one of its kind that passed before it failed."""
    end = max(place for place, it in enumerate(results) if it.run_id == run_id)
    ran = [(seen, it) for seen in results[: end + 1] for it in seen.checks if it.outcome not in ("errored", "skipped")]
    alike = [(seen, it) for seen, it in ran if (it.assertion, it.columns) == (check.assertion, check.columns)]
    same = [(seen, it) for seen, it in alike if it.name == check.name]
    if not same:
        return None
    passed = [(seen, it) for seen, it in same if it.outcome != "failed"]
    first = next((seen for seen, _ in same if not passed or seen.at > passed[-1][0].at), same[-1][0])
    name = check_name(check)
    if passed:
        old = passed[-1][1]
        if old.severity != check.severity and old.outcome == "warned":
            return 0.85, f"{name} used only to warn, and now fails", first
        # Bounds that are worked out in each run differ as a matter of course.
        if old.expected == check.expected or len({it.expected for _, it in passed[-3:]}) > 1:
            return None
        strength = 0.9 if old.actual == check.actual else 0.6
        return strength, f"{name} now expects {(check.expected or '?')[:120]}, not {(old.expected or '?')[:120]}", first
    if not any(seen.at < first.at for seen, _ in ran):
        return None
    if any(seen.at < first.at for seen, _ in alike) and check.assertion != "singular":
        return 0.6, f"{name} has other arguments than when it last passed", first
    return 0.45, f"{name} is a new check, and has never passed", first
