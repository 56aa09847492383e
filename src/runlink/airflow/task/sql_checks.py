"""What the SQL check operators found, as checks on the tables that they read."""

import re
from dataclasses import replace
from typing import Any

from runlink.core.checks import Check, check_facets, run_check_facet
from runlink.core.events import Run
from runlink.core.facets import Json

_NUMBERS = re.compile(r"(?:True|False|None|Decimal|[-\d.,'()\[\] ])*")


def with_checks(run: Run, results: list[Any]) -> Run:
    """`results` are the operator's `check_results`. They replace the official provider's account of the same."""
    # A branching operator reports its choice with the severity `info`.
    checks = [(result, _check(result)) for result in results if result.severity != "info"]
    inputs = []
    for entry in run.inputs:
        about = {key: facet for key, facet in entry.get("facets", {}).items() if key != "dataQualityAssertions"}
        own = check_facets(check for result, check in checks if _is_about(result, entry))
        inputs.append(entry | {"facets": about, "inputFacets": entry.get("inputFacets", {}) | own})
    unplaced = [check for result, check in checks if not any(_is_about(result, entry) for entry in inputs)]
    others = {key: facet for key, facet in run.run_facets.items() if key != "test"}
    return replace(run, inputs=inputs, run_facets=others | run_check_facet(unplaced))


def _check(result: Any) -> Check:
    return Check(
        result.check_type,
        "passed" if result.success else "failed" if result.severity == "error" else "warned",
        name=result.name,
        columns=(result.column,) if result.column else (),
        severity=result.severity,
        expected=result.expected,
        # Text in a query's result may be a value from a row.
        actual=result.actual if _NUMBERS.fullmatch(result.actual or "") else None,
        tool="airflow",
    )


def _is_about(result: Any, entry: Json) -> bool:
    """A check that names no table is about each one that its query read."""
    named = re.sub(r'["`\[\]]', "", result.table or "").lower()
    return not named or f".{entry['name'].lower()}".endswith(f".{named}")
