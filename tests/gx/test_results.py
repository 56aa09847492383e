import json
from datetime import date
from decimal import Decimal

import great_expectations.expectations as gxe
import numpy as np
import pandas as pd
import pytest
from great_expectations.expectations.registry import get_expectation_impl, list_registered_expectation_implementations

from tests.support.checkpoints import ORDERS, checkpoint, checks, frame_batch, metrics

FRAME = pd.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "amount": [10.0, 20.0, None, 60.0],
        "email": ["canary-a@x", "canary-b@x", "canary-b@x", None],
        "born": pd.to_datetime(["1931-05-06"] * 4),
    }
)
BETWEEN = {"column": "id", "min_value": 100, "max_value": 200}
EMAILS = {"column": "email", "value_set": ["nobody"]}
PAIR = {"column_A": "id", "column_B": "amount"}
CORE = {
    "column_distinct_values_to_be_in_set": EMAILS,
    "column_distinct_values_to_contain_set": EMAILS,
    "column_distinct_values_to_equal_set": EMAILS,
    "column_kl_divergence_to_be_less_than": {
        "column": "email",
        "partition_object": {"values": ["nobody"], "weights": [1.0]},
        "threshold": 0.1,
    },
    "column_max_to_be_between": {"column": "born", "min_value": pd.Timestamp("2020-01-01")},
    "column_mean_to_be_between": BETWEEN,
    "column_median_to_be_between": BETWEEN,
    "column_min_to_be_between": BETWEEN,
    "column_most_common_value_to_be_in_set": EMAILS,
    "column_pair_values_a_to_be_greater_than_b": PAIR,
    "column_pair_values_to_be_equal": PAIR,
    "column_pair_values_to_be_in_set": {**PAIR, "column_B": "email", "value_pairs_set": [(1, "nobody")]},
    "column_proportion_of_non_null_values_to_be_between": {"column": "email", "min_value": 1},
    "column_proportion_of_unique_values_to_be_between": {"column": "email", "min_value": 1},
    "column_quantile_values_to_be_between": {
        "column": "id",
        "quantile_ranges": {"quantiles": [0.5], "value_ranges": [[100, 200]]},
    },
    "column_stdev_to_be_between": BETWEEN,
    "column_sum_to_be_between": BETWEEN,
    "column_to_exist": {"column": "absent"},
    "column_type_to_be": {"column": "id", "type_": "float64"},
    "column_unique_value_count_to_be_between": BETWEEN,
    "column_value_lengths_to_be_between": {"column": "email", "max_value": 2},
    "column_value_lengths_to_equal": {"column": "email", "value": 2},
    "column_value_z_scores_to_be_less_than": {"column": "id", "threshold": 0.1, "double_sided": True},
    "column_values_to_be_between": BETWEEN,
    "column_values_to_be_dateutil_parseable": {"column": "email"},
    "column_values_to_be_decreasing": {"column": "id"},
    "column_values_to_be_in_set": EMAILS,
    "column_values_to_be_in_type_list": {"column": "id", "type_list": ["float64"]},
    "column_values_to_be_increasing": {"column": "born", "strictly": True},
    "column_values_to_be_json_parseable": {"column": "email"},
    "column_values_to_be_null": {"column": "email"},
    "column_values_to_be_of_type": {"column": "id", "type_": "float64"},
    "column_values_to_be_unique": {"column": "email"},
    "column_values_to_match_json_schema": {"column": "document", "json_schema": {"type": "array"}},
    "column_values_to_match_regex": {"column": "email", "regex": "^z"},
    "column_values_to_match_regex_list": {"column": "email", "regex_list": ["^z"]},
    "column_values_to_match_strftime_format": {"column": "email", "strftime_format": "%Y"},
    "column_values_to_not_be_in_set": {"column": "id", "value_set": [1]},
    "column_values_to_not_be_null": {"column": "email"},
    "column_values_to_not_be_outliers": {"column": "id", "multiplier": 0.01},
    "column_values_to_not_match_regex": {"column": "email", "regex": "@"},
    "column_values_to_not_match_regex_list": {"column": "email", "regex_list": ["@"]},
    "compound_columns_to_be_unique": {"column_list": ["email", "born"]},
    "multicolumn_sum_to_equal": {"column_list": ["id", "amount"], "sum_total": 0},
    "multicolumn_values_to_be_equal": {"column_list": ["id", "amount"]},
    "select_column_values_to_be_unique_within_record": {"column_list": ["id", "same_id"]},
    "table_column_count_to_be_between": {"max_value": 1},
    "table_column_count_to_equal": {"value": 1},
    "table_columns_to_match_ordered_list": {"column_list": ["id"]},
    "table_columns_to_match_set": {"column_set": ["id"]},
    "table_row_count_to_be_between": {"max_value": 1},
    "table_row_count_to_equal": {"value": 1},
}
SQL_ONLY = ("like_pattern", "other_table", "query_results", "unexpected_rows")


@pytest.fixture
def validate(context, task, emitted):
    def run(expectations, frame=FRAME, **options):
        built = checkpoint(context, frame_batch(context), expectations, datasets={"orders": ORDERS}, **options)
        built.run({"dataframe": frame})
        [event] = emitted()
        return event

    return run


def test_every_core_expectation_on_pandas_is_recorded_with_no_row_value(validate):
    registered = [name for name in list_registered_expectation_implementations() if name.startswith("expect_")]
    assert {name for name in registered if not any(word in name for word in SQL_ONLY)} == {f"expect_{n}" for n in CORE}

    event = validate(
        [get_expectation_impl(f"expect_{name}")(**arguments) for name, arguments in CORE.items()],
        FRAME.assign(document='{"canary": 1}', same_id=FRAME["id"]),
    )

    found = {check.assertion.removeprefix("expect_"): check for check in checks(event)}
    assert {name: check.outcome for name, check in found.items()} == dict.fromkeys(CORE, "failed")
    assert [name for name, check in found.items() if not check.actual] == [
        "column_kl_divergence_to_be_less_than",  # GX gives no value for an infinite divergence.
        "column_to_exist",
    ]
    assert "canary" not in json.dumps(event)
    assert "1931" not in json.dumps(event["inputs"])


def test_type_columns_expected_and_actual_are_right_at_each_level(validate):
    event = validate(
        [
            gxe.ExpectTableRowCountToEqual(value=4),
            gxe.ExpectTableColumnsToMatchOrderedList(column_list=["id"]),
            gxe.ExpectColumnValuesToBeBetween(column="amount", min_value=15, mostly=0.9),
            gxe.ExpectColumnPairValuesAToBeGreaterThanB(column_A="amount", column_B="id", mostly=0.5),
            gxe.ExpectCompoundColumnsToBeUnique(column_list=["id", "email"]),
        ]
    )
    assert {
        c.assertion.removeprefix("expect_"): (c.columns, c.outcome, c.expected, c.actual) for c in checks(event)
    } == {
        "table_row_count_to_equal": ((), "passed", "value=4", "4"),
        "table_columns_to_match_ordered_list": (
            (),
            "failed",
            'column_list=["id"]',
            '["id", "amount", "email", "born"]',
        ),
        "column_values_to_be_between": (("amount",), "failed", "min_value=15, mostly=0.9", "1 of 4 rows unexpected"),
        "column_pair_values_a_to_be_greater_than_b": (
            ("amount", "id"),
            "passed",
            "mostly=0.5",
            "1 of 4 rows unexpected",
        ),
        "compound_columns_to_be_unique": (("id", "email"), "passed", None, "0 of 4 rows unexpected"),
    }


def test_expectation_that_could_not_run_is_errored_and_the_others_are_kept(validate):
    event = validate([gxe.ExpectColumnValuesToNotBeNull(column=column) for column in ("absent", "id")])
    assert [(check.columns, check.outcome, check.message) for check in checks(event)] == [
        (("id",), "passed", None),
        (("absent",), "errored", 'The column "absent" in BatchData does not exist'),
    ]
    assert len(event["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"]) == 1


def test_text_extremes_and_errors_that_quote_a_row_are_withheld(validate):
    event = validate(
        [
            gxe.ExpectColumnMaxToBeBetween(column="email"),
            gxe.ExpectColumnSumToBeBetween(column="email", min_value=1),
            gxe.ExpectColumnMeanToBeBetween(column="email", min_value=1),
        ],
        FRAME.dropna().astype({"email": object}),
    )
    mean = next(check for check in checks(event) if "mean" in check.assertion)
    assert mean.outcome == "errored"
    assert mean.message.startswith("TypeError was raised")
    assert "canary" not in json.dumps(event)


def test_row_values_are_recorded_when_asked_for(validate, monkeypatch):
    monkeypatch.setattr("runlink.core.redaction._maskers", [])  # Airflow's knows other tests' passwords.
    [check] = checks(validate([gxe.ExpectColumnValuesToBeUnique(column="email")], row_values=True))
    assert check.actual == '2 of 4 rows unexpected: ["canary-b@x", "canary-b@x"]'


def test_severity_is_kept_and_only_a_critical_failure_is_failed(validate):
    levels = ["critical", "warning", "info"]
    event = validate([gxe.ExpectTableRowCountToEqual(value=n, severity=level) for n, level in enumerate(levels)])
    assert [(check.name, check.severity, check.outcome) for check in checks(event)] == [
        ("suite.expect_table_row_count_to_equal", "error", "failed"),
        ("suite.expect_table_row_count_to_equal.2", "warn", "warned"),
        ("suite.expect_table_row_count_to_equal.3", "info", "warned"),
    ]


def test_metrics_are_those_that_the_suite_measured_on_all_rows(validate):
    quantiles = {"quantiles": [0.0, 0.5], "value_ranges": [[0, 99], [0, 99]]}
    event = validate(
        [
            gxe.ExpectColumnMinToBeBetween(column="amount", min_value=0),
            gxe.ExpectColumnMaxToBeBetween(column="amount", min_value=0),
            gxe.ExpectColumnSumToBeBetween(column="amount", min_value=0),
            gxe.ExpectColumnQuantileValuesToBeBetween(column="amount", quantile_ranges=quantiles),
            gxe.ExpectColumnValuesToBeBetween(column="amount", min_value=0),
            gxe.ExpectColumnValuesToBeNull(column="id"),
            gxe.ExpectColumnValuesToNotBeNull(column="email"),
            gxe.ExpectColumnUniqueValueCountToBeBetween(column="email", min_value=0),
            gxe.ExpectColumnDistinctValuesToEqualSet(column="email", value_set=["a", "b", "c"]),
            gxe.ExpectColumnMaxToBeBetween(column="id", min_value=0, row_condition="id<3", condition_parser="pandas"),
        ],
        row_values=True,
    )
    assert metrics(event) == {
        "rowCount": 4,
        "columnMetrics": {
            "amount": {"min": 10, "max": 60, "sum": 90, "quantiles": {"0": 10, "0.5": 20}, "nullCount": 1},
            "id": {"nullCount": 0},
            "email": {"nullCount": 1, "distinctCount": 2},
        },
    }


def test_lowest_highest_and_middle_number_are_values_from_a_row(validate):
    quantiles = {"quantiles": [1.0], "value_ranges": [[0, 9]]}
    kinds = (gxe.ExpectColumnMinToBeBetween, gxe.ExpectColumnMaxToBeBetween, gxe.ExpectColumnMedianToBeBetween)
    suite = [kind(column="salary", max_value=9) for kind in kinds]
    suite.append(gxe.ExpectColumnQuantileValuesToBeBetween(column="salary", quantile_ranges=quantiles))
    event = validate(suite, pd.DataFrame({"salary": [31_007, 52_007, 987_007]}))
    assert [(check.outcome, check.actual) for check in checks(event)] == [("failed", "withheld")] * 4
    assert metrics(event) == {}


def test_every_kind_of_value_gives_strict_json(validate):
    columns = {
        "nan": [np.nan],
        "infinite": [np.inf],
        "small": np.array([3], dtype="int8"),
        "single": np.array([0.5], dtype="float32"),
        "decimal": [Decimal("1.5")],
        "flag": [True],
        "day": [date(1931, 5, 6)],
        "absent_time": [pd.NaT],
    }
    highest = [gxe.ExpectColumnMaxToBeBetween(column=name) for name in columns]
    event = validate(highest, pd.DataFrame(columns), row_values=True)
    assert len(checks(event)) == len(columns)
    assert metrics(event)["columnMetrics"] == {"small": {"max": 3}, "single": {"max": 0.5}, "decimal": {"max": 1.5}}


def test_boolean_only_results_keep_their_outcome(validate):
    event = validate([gxe.ExpectColumnValuesToNotBeNull(column="email")], result_format="BOOLEAN_ONLY")
    assert [(check.outcome, check.actual) for check in checks(event)] == [("failed", None)]
    assert metrics(event) == {}


def test_long_value_set_is_cut_short(validate):
    [check] = checks(validate([gxe.ExpectColumnValuesToBeInSet(column="id", value_set=list(range(500)))]))
    assert check.expected.endswith("18, 19, and 480 more]")
