"""Words what an expectation asked for and what it saw, without repeating a value from a row."""

import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import islice
from numbers import Integral, Real
from typing import Any

from runlink.core.redaction import redact

MAX_TEXT_LENGTH = 1000
MAX_ITEMS = 20

# These observe names of columns and types, which are not data.
_OBSERVE_STRUCTURE = {
    "expect_column_type_to_be",
    "expect_column_values_to_be_in_type_list",
    "expect_column_values_to_be_of_type",
    "expect_table_columns_to_match_ordered_list",
    "expect_table_columns_to_match_set",
}
# The highest salary is somebody's salary, and so is the median.
OBSERVE_A_ROW = {
    "expect_column_max_to_be_between",
    "expect_column_median_to_be_between",
    "expect_column_min_to_be_between",
    "expect_column_quantile_values_to_be_between",
}
# pandas and databases quote the value that they choke on, in no fixed form. These messages are known to hold none.
_HARMLESS_MESSAGE = re.compile(
    "|".join(
        [
            r'The column "[^"\n]*" in BatchData does not exist',
            r'(?:column|relation) "?[\w. ]+"? does not exist',
            r"(?:function|operator) [\w(), ]*does not exist",
            r"no such (?:table|column|function): [\w.]+",
            r"permission denied for \w+ \w+",
            r"canceling statement due to [a-z ]+",
            r"No provider found for [\w.]+ using \w+",
            r"'[<>=]+' not supported between instances of '[\w.]+' and '[\w.]+'",
            r"Column values, min_value, and max_value must either be None or of the same type",
            r"Can only use \.\w+ accessor with \w+ values",
            r"invalid input syntax for type [a-z ]+",
            r"division by zero",
        ]
    )
)
_FIRST_EXCEPTION = re.compile(r"^Traceback .*\n(?: .*\n)+([\w.]+)", re.MULTILINE)


def number(value: Any) -> int | float | None:
    """A finite number of any library as a plain one. Anything else is None."""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal) or not math.isfinite(value):
        return None
    return int(value) if isinstance(value, Integral) else float(value)


def expected_text(arguments: Mapping[str, Any]) -> str | None:
    return _bounded(", ".join(f"{key}={_text(value)}" for key, value in sorted(arguments.items()))) or None


def actual_text(expectation: str, result: Mapping[str, Any], *, row_values: bool) -> str | None:
    observed = result.get("observed_value")
    if observed is not None:
        if row_values or expectation in _OBSERVE_STRUCTURE or _is_statistic(expectation, observed):
            return _bounded(observed if isinstance(observed, str) else _text(observed))
        return f"{len(observed)} withheld" if isinstance(observed, list | set | tuple) else "withheld"
    if (unexpected := number(result.get("unexpected_count"))) is None:
        missing = number(result.get("missing_count"))
        return None if missing is None else f"{missing} missing"
    if (rows := number(result.get("element_count"))) is not None:
        counts = f"{unexpected} of {rows} rows unexpected"
    else:
        missing = number(result.get("missing_count"))
        counts = f"{unexpected} unexpected" + (f", {missing} missing" if missing else "")
    sample = row_values and result.get("partial_unexpected_list")
    return _bounded(f"{counts}: {_text(sample)}") if sample else counts


def error_text(message: str, traceback: str, *, row_values: bool) -> str:
    if row_values:
        return _bounded(message)
    if harmless := _HARMLESS_MESSAGE.search(message):
        return harmless[0]
    kind = _FIRST_EXCEPTION.search(traceback)
    return f"{kind[1] if kind else 'An error'} was raised. Its message may quote a row; see GX's validation result."


def _is_statistic(expectation: str, observed: Any) -> bool:
    if isinstance(observed, Mapping) and observed.keys() == {"self", "other"}:
        return all(_is_statistic(expectation, side) for side in observed.values())
    return expectation not in OBSERVE_A_ROW and isinstance(observed, Real | Decimal) and not isinstance(observed, bool)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + _items([f"{key}: {_text(item)}" for key, item in islice(value.items(), MAX_ITEMS)], value) + "}"
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return "[" + _items([_text(item) for item in value[:MAX_ITEMS]], value) + "]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _items(shown: list[str], whole: Any) -> str:
    return ", ".join([*shown, f"and {len(whole) - len(shown)} more"] if len(whole) > len(shown) else shown)


def _bounded(text: str) -> str:
    # Redact before cutting, or half of a secret could survive.
    return text if len(text) <= MAX_TEXT_LENGTH else redact(text)[: MAX_TEXT_LENGTH - 1] + "…"
