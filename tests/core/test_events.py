from datetime import UTC, datetime, timedelta, timezone

import pytest

from runlink.core import facets
from runlink.core.context import RunContext, RunRef
from runlink.core.events import Run, dataset_entry, dataset_event, job_event
from runlink.core.git import Source
from runlink.core.names import Dataset
from tests.support.spec import assert_valid

AT = datetime(2027, 1, 1, 9, tzinfo=timezone(timedelta(hours=9)))
DAG, TASK, MODEL = (RunRef("prod", job, f"0190a000-0000-7000-8000-00000000000{n}") for n, job in enumerate("dtm"))
TABLE = Dataset("postgres://db:5432", "shop.public.orders")


def test_run_carries_its_parent_root_facets_and_datasets():
    run = Run(
        RunContext(DAG).child(TASK).child(MODEL),
        facets.nominal_time(AT) | facets.engine("dbt", "1.11") | facets.environment("prod"),
        facets.job_type("DBT", "MODEL")
        | facets.job_owners(["finance"])
        | facets.sql("select 1")
        | facets.source_code(Source("a" * 40, "https://example.com/shop")),
        outputs=[dataset_entry(TABLE, facets.schema({"id": "int", "note": None}, {"id": "The key."}))],
    )
    start, note = assert_valid([run.started(AT), run.noted(AT)])
    parent = start["run"]["facets"]["parent"]
    assert (start["eventType"], note["eventType"]) == ("START", "OTHER")
    assert start["eventTime"] == "2027-01-01T00:00:00+00:00"
    assert (parent["job"]["name"], parent["root"]["job"]["name"]) == ("t", "d")
    fields = start["outputs"][0]["facets"]["schema"]["fields"]
    assert fields == [{"name": "id", "type": "int", "description": "The key."}, {"name": "note", "type": "UNKNOWN"}]


@pytest.mark.parametrize(
    ("outcome", "kind", "wrote"),
    [
        ("succeeded", "COMPLETE", True),
        ("failed", "FAIL", False),
        ("skipped", "ABORT", False),
        ("aborted", "ABORT", False),
    ],
)
def test_outcome_decides_the_closing_event(outcome, kind, wrote):
    (event,) = assert_valid([Run(RunContext(DAG)).closed(AT, outcome, "at https://me:canary@host")])
    found = event["run"]["facets"]
    reason = found["errorMessage"]["message"] if outcome == "failed" else found["runlink_outcome"]["reason"]
    assert (event["eventType"], found["runlink_outcome"]["wrote"], reason) == (kind, wrote, "at https://***@host")
    assert "parent" not in found


def test_job_and_dataset_events_have_no_run():
    at = datetime(2027, 1, 1, tzinfo=UTC)
    job, dataset = assert_valid(
        [job_event("prod", "j", at, {}, [dataset_entry(TABLE)], []), dataset_event(TABLE, at, {})]
    )
    assert "run" not in job
    assert job["inputs"] == [dataset["dataset"]] == [TABLE._asdict()]
