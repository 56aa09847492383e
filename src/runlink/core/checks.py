"""Check results of any tool, to facets and back.

`dataQualityAssertions` can only say true or false, so a check that never judged the data (errored or skipped)
travels in `runlink_checks`. No backend can then mistake it for bad data.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal, get_args

import msgspec

from runlink.core import facets
from runlink.core.facets import Json
from runlink.core.redaction import redact

CheckOutcome = Literal["failed", "errored", "warned", "passed", "skipped"]
WORST_FIRST: tuple[CheckOutcome, ...] = get_args(CheckOutcome)

_MILD_SEVERITIES = {"warn", "warning", "info"}
_OUTCOMES: dict[str, CheckOutcome] = {
    "true": "passed",
    "pass": "passed",
    "false": "failed",
    "fail": "failed",
    "warn": "warned",
    "skipped": "skipped",
    "skip": "skipped",
}


class Check(msgspec.Struct, frozen=True, gc=False):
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


class Cover(msgspec.Struct, frozen=True, gc=False):
    """A check, with its newest outcome. The dataset cache holds these."""

    name: str
    outcome: CheckOutcome
    columns: tuple[str, ...]
    tool: str | None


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


def read_checks(facet: Json | bytes | None, *, repeats: bool = False) -> list[Check]:
    """The checks in a `dataQualityAssertions`, `runlink_checks` or `test` facet of any producer, or in its JSON."""
    return [
        Check(
            assertion=str(entry.assertion or entry.type or "check"),
            outcome=_outcome(entry),
            name=_text(entry.name),
            columns=_columns(entry, params),
            severity=str(entry.severity or "error").lower(),
            expected=_text(entry.expected),
            actual=_text(entry.actual),
            message=_text(entry.description),
            tool=_text(params.tool),
            suite=_text(params.suite),
            batch=_text(params.batch),
            url=_text(params.url),
        )
        for entry, params in _entries(facet, repeats)
    ]


def newest_covers(results: Sequence[list[Check]]) -> list[Cover]:
    """The last result of each check, given those of some facets, oldest first. One facet repeats no check."""
    newest = {(it.tool, it.name, it.columns, it.suite, it.assertion): it for it in chain.from_iterable(results)}
    checks = results[0] if len(results) == 1 else newest.values()
    return [Cover(it.name or it.assertion, it.outcome, it.columns, it.tool or None) for it in checks]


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


# Any producer may have written these, and one odd value must not hide a failed check.
_Stray = str | float | bool | list[Any] | None


class _Params(msgspec.Struct, gc=False):
    columns: Any = None
    tool: Any = None
    suite: Any = None
    batch: Any = None
    url: Any = None
    repeated: Any = None


class _Entry(msgspec.Struct, gc=False):
    assertion: Any = None
    type: Any = None
    name: Any = None
    column: Any = None
    severity: Any = None
    success: Any = None
    outcome: Any = None
    status: Any = None
    expected: Any = None
    actual: Any = None
    description: Any = None
    params: _Params | _Stray = None


class _Facet(msgspec.Struct, gc=False):
    assertions: list[_Entry | _Stray] | None = None
    tests: list[_Entry | _Stray] | None = None
    deleted: Any = msgspec.field(default=None, name="_deleted")


_NO_PARAMS = _Params()
_decode = msgspec.json.Decoder(_Facet).decode


def _entries(facet: Json | bytes | None, repeats: bool) -> Iterator[tuple[_Entry, _Params]]:
    try:
        read = _decode(facet) if isinstance(facet, bytes) else msgspec.convert(facet, _Facet)
    except (msgspec.DecodeError, RecursionError):
        return
    for entry in () if read.deleted is True else read.assertions or read.tests or ():
        if isinstance(entry, _Entry):
            params = entry.params if isinstance(entry.params, _Params) else _NO_PARAMS
            if repeats or not params.repeated:
                yield entry, params


def _columns(entry: _Entry, params: _Params) -> tuple[str, ...]:
    if entry.column and isinstance(entry.column, str) and params.columns in (None, [entry.column]):
        return (entry.column,)
    return tuple(map(str, filter(None, params.columns if isinstance(params.columns, list) else [entry.column])))


def _outcome(entry: _Entry) -> CheckOutcome:
    if entry.success is True:
        return "passed"
    verdict = entry.outcome or entry.status if entry.success is None else entry.success
    outcome = _OUTCOMES.get(str(verdict).lower(), "errored")
    return "warned" if outcome == "failed" and str(entry.severity).lower() in _MILD_SEVERITIES else outcome


def _text(value: Any) -> str | None:
    return None if value is None else str(value)
