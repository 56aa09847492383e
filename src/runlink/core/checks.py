"""Check results of any tool, to facets and back.

`dataQualityAssertions` can only say true or false, so a check that never judged the data (errored or skipped)
travels in `runlink_checks`. No backend can then mistake it for bad data.
"""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from runlink.core import facets
from runlink.core.facets import Json
from runlink.core.redaction import redact

CheckOutcome = Literal["passed", "failed", "warned", "errored", "skipped"]

_MILD_SEVERITIES = {"warn", "warning", "info"}


class Check(msgspec.Struct, frozen=True):
    assertion: str
    """The kind of check, such as `not_null`."""
    outcome: CheckOutcome
    name: str | None = None
    """Tells this check from the others on its dataset."""
    columns: tuple[str, ...] = ()
    severity: str = "error"
    expected: str | None = None
    actual: str | None = None
    message: str | None = None
    tool: str | None = None
    suite: str | None = None
    batch: str | None = None
    """The slice that was checked, when not the whole dataset."""
    url: str | None = None


def check_facets(checks: Iterable[Check], repeats: Iterable[Check] = ()) -> Json:
    """The input facets that carry these checks. `repeats` were in an earlier event, and may have seen older data."""
    judged: list[Json] = []
    unjudged: list[Json] = []
    for check, repeated in [*((check, True) for check in repeats), *((check, None) for check in checks)]:
        if check.outcome in ("errored", "skipped"):
            unjudged.append(_assertion(check, repeated) | {"outcome": check.outcome})
        else:
            judged.append(_assertion(check, repeated) | {"success": check.outcome == "passed"})
    return (facets.standard("DataQualityAssertionsDatasetFacet", assertions=judged) if judged else {}) | (
        facets.custom("runlink_checks", assertions=unjudged) if unjudged else {}
    )


def run_check_facet(checks: Iterable[Check]) -> Json:
    """The run facet for checks that belong to no known dataset."""
    statuses = {"passed": "pass", "failed": "fail", "warned": "fail", "errored": "error", "skipped": "skip"}
    tests = []
    for check in checks:
        entry = _assertion(check)
        entry.pop("column", None)
        kind = entry.pop("assertion")
        tests.append(entry | {"name": check.name or kind, "type": kind, "status": statuses[check.outcome]})
    return facets.standard("TestRunFacet", tests=tests) if tests else {}


def read_checks(facet: Any, *, repeats: bool = False) -> list[Check]:
    """The checks in a `dataQualityAssertions`, `runlink_checks` or `test` facet of any producer."""
    entries = (facet.get("assertions") or facet.get("tests")) if isinstance(facet, dict) else None
    if not isinstance(entries, list):
        return []
    return [_check(e) for e in entries if isinstance(e, dict) and (repeats or not _params(e).get("repeated"))]


def _assertion(check: Check, repeated: bool | None = None) -> Json:
    params = facets.present(
        columns=list(check.columns) or None,
        tool=check.tool,
        suite=check.suite,
        batch=check.batch,
        url=check.url,
        repeated=repeated,
    )
    return facets.present(
        assertion=check.assertion,
        name=check.name,
        column=check.columns[0] if check.columns else None,
        severity="warn" if check.outcome == "warned" and check.severity not in _MILD_SEVERITIES else check.severity,
        expected=check.expected and redact(check.expected),
        actual=check.actual and redact(check.actual),
        description=check.message and redact(check.message)[: facets.MAX_ERROR_LENGTH],
        params=params or None,
    )


def _params(entry: Json) -> Json:
    params = entry.get("params")
    return params if isinstance(params, dict) else {}


def _check(entry: Json) -> Check:
    params = _params(entry)
    columns = params["columns"] if isinstance(params.get("columns"), list) else [entry.get("column")]
    severity = str(entry.get("severity") or "error").lower()
    return Check(
        assertion=str(entry.get("assertion") or entry.get("type") or "check"),
        outcome=_outcome(entry, severity),
        name=_text(entry.get("name")),
        columns=tuple(str(column) for column in columns if column),
        severity=severity,
        expected=_text(entry.get("expected")),
        actual=_text(entry.get("actual")),
        message=_text(entry.get("description")),
        tool=_text(params.get("tool")),
        suite=_text(params.get("suite")),
        batch=_text(params.get("batch")),
        url=_text(params.get("url")),
    )


def _outcome(entry: Json, severity: str) -> CheckOutcome:
    match str(entry.get("success", entry.get("outcome", entry.get("status")))).lower():
        case "true" | "pass":
            return "passed"
        case "false" | "fail":
            return "warned" if severity in _MILD_SEVERITIES else "failed"
        case "warn":
            return "warned"
        case "skipped" | "skip":
            return "skipped"
        case _:
            return "errored"


def _text(value: Any) -> str | None:
    return None if value is None else str(value)
