"""Findings in checks: those that failed, and those that are themselves new or edited."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from runlink.answers.why.comparison import Pair
from runlink.answers.why.model import Finding
from runlink.core.checks import Check
from runlink.core.wording import check_name, checks_text
from runlink.lineage.history import History
from runlink.quality.status import checks_of, shown_check
from runlink.quality.taint.faults import identity, lapse_before
from runlink.store.reads.versions import Observation
from runlink.store.reads.windows import Window


def check_findings(history: History, pairs: list[Pair], at: datetime) -> Iterator[Finding]:
    moved = [pair for pair in pairs if pair.bad is not pair.good or pair.bad.fault]
    results = checks_of(history, (pair.bad for pair in moved), at)
    unhappy = [pair for pair in moved if any(check.outcome in ("failed", "warned") for check in results[pair.bad])]
    earlier = checks_of(history, (pair.good for pair in unhappy if pair.good), at)
    visible = history.runs.get(run_id for pair in unhappy for run_id in results[pair.bad].values())
    for pair in unhappy:
        usual = {(identity(check), check.outcome) for check in (earlier[pair.good] if pair.good else ())}
        groups: dict[tuple[bool, bool], dict[Check, str]] = {}
        for check, run_id in results[pair.bad].items():
            failed = check.outcome == "failed" and pair.bad.fault is not None and not pair.bad.fault.unusual
            if failed or (check.outcome == "warned" and (identity(check), "warned") not in usual):
                key = check.assertion == "freshness", failed
                groups.setdefault(key, {})[shown_check(check, run_id in visible)] = run_id
        for (stale, failed), found in groups.items():
            yield _check_finding(pair, found, stale=stale, failed=failed)
    yield from _kept_failure(history, pairs)


def _kept_failure(history: History, pairs: list[Pair]) -> Iterator[Finding]:
    """The check failed on data that an earlier version took in, and whose rows are still there."""
    fault = pairs[0].bad.cause if pairs else None
    there = [pair.bad.fault for pair in pairs if fault and pair.dataset == fault.dataset]
    if fault and fault.failures and there and not any(it and it.failures for it in there):
        visible = history.runs.get(fault.failures.values())
        checks = [shown_check(check, run_id in visible) for check, run_id in fault.failures.items()]
        yield Finding("check", fault.dataset, 0.65, checks_text(checks), fault.write, at=fault.since, shows_harm=True)


def _check_finding(pair: Pair, found: dict[Check, str], *, stale: bool, failed: bool) -> Finding:
    checks = list(found)
    named = frozenset(column.lower() for check in checks for column in check.columns)
    write = (pair.bad.fault and pair.bad.fault.write) or pair.bad.version
    return Finding(
        "stale_source" if stale else "check",
        pair.dataset,
        (0.85 if failed else 0.6) if stale else (0.65 if failed else 0.2),
        checks_text(checks),
        write,
        named if all(check.columns for check in checks) else None,
        run_id=None if write else found[checks[0]],
        at=pair.after[0].at if pair.after else pair.bad.fault.since if pair.bad.fault else None,
        shows_harm=failed,
    )


def check_change_findings(history: History, pairs: list[Pair]) -> Iterator[Finding]:
    """A check that is new, or expects something else, can fail on data that is as ever."""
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
