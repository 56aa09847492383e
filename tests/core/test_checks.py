import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlink.core.checks import Check, check_facets, read_checks, run_check_facet
from runlink.core.context import RunContext, RunRef, new_run_id
from runlink.core.events import Run, dataset_entry
from runlink.core.names import dataset
from runlink.core.times import now
from tests.support.spec import assert_valid

CHECKS = [
    Check("unique", "passed", "a", ("id", "day"), expected="0", actual="0", tool="dbt", suite="s", batch="b", url="u"),
    Check("not_null", "failed", "b", ("id",)),
    Check("freshness", "warned", "c", severity="warn"),
    Check("custom", "errored", "d", message="no such column"),
    Check("custom", "skipped", "e"),
]
KEYS = st.sampled_from(["assertions", "tests", "params", "columns", "column", "success", "status", "severity", "name"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


def test_all_five_outcomes_come_back_from_valid_facets():
    on_dataset, on_run = check_facets(CHECKS), run_check_facet(CHECKS)
    context = RunContext(RunRef("default", "job", new_run_id(now())))
    assert_valid([Run(context, on_run, inputs=[dataset_entry(dataset("db", "t"), read=on_dataset)]).noted(now())])
    assert read_checks(on_dataset["dataQualityAssertions"]) == CHECKS[:3]
    assert read_checks(on_dataset["runlink_checks"]) == CHECKS[3:]
    assert read_checks(on_run["test"]) == CHECKS


def test_warning_from_an_error_severity_check_stays_a_warning():
    [check] = read_checks(check_facets([Check("unique", "warned")])["dataQualityAssertions"])
    assert check.outcome == "warned"


def test_secret_in_a_message_is_masked():
    assert "hunter2" not in str(check_facets([Check("custom", "errored", message="postgres://me:hunter2@db/x")]))


@pytest.mark.parametrize(
    ("entry", "outcome"),
    [
        ({"success": False}, "failed"),
        ({"success": False, "severity": "WARNING"}, "warned"),
        ({"status": "warn"}, "warned"),
        ({"status": "invented"}, "errored"),
    ],
)
def test_other_producers_entries_are_read(entry, outcome):
    [check] = read_checks({"assertions": [{"assertion": "unique", "column": "id", **entry}]})
    assert (check.assertion, check.columns, check.outcome) == ("unique", ("id",), outcome)


@given(st.lists(ANY_JSON, max_size=3))
def test_any_object_in_a_facet_is_read_as_one_check(entries):
    assert len(read_checks({"assertions": entries})) == sum(isinstance(entry, dict) for entry in entries)
