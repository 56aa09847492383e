import os
import subprocess
import sys
from datetime import UTC, datetime

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
import pytest
from great_expectations.checkpoint import UpdateDataDocsAction

from runlink.core.context import RunContext, RunRef, inside_run, new_run_id
from runlink.core.times import now
from runlink.gx import LineageAction
from tests.support.checkpoints import ORDERS, checkpoint, checks, frame_batch, metrics, names, validation

ROWS = {"dataframe": pd.DataFrame({"id": [1, 2]})}
NAMED = {"orders": ORDERS}
BUILD = {"namespace": "default", "job": "dbt.shop", "run_id": new_run_id(now()), "root_run_id": new_run_id(now())}
RUN_SAVED = """
import sys, great_expectations as gx, pandas as pd, runlink.gx
context = gx.get_context(mode="file", project_root_dir=sys.argv[1])
context.checkpoints.get("suite").run({"dataframe": pd.DataFrame({"id": [1, 2]})})
"""


def rows(count, **options):
    return [gxe.ExpectTableRowCountToEqual(value=count, **options)]


def test_results_are_a_note_on_the_current_run_at_the_time_the_data_was_read(context, task, emitted):
    before = now()
    logical_date = gx.RunIdentifier(run_time=datetime(2020, 1, 1, tzinfo=UTC))
    checkpoint(context, frame_batch(context), rows(2), datasets=NAMED).run(ROWS, run_id=logical_date)
    [event] = emitted()
    assert (event["eventType"], RunRef.from_json(event), names(event)) == ("OTHER", task.run, [ORDERS])
    assert before <= datetime.fromisoformat(event["eventTime"]) <= now()


def test_saved_checkpoint_joins_the_run_that_a_new_process_inherits(tmp_path, task, emitted):
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    checkpoint(context, frame_batch(context), rows(2), datasets=NAMED, attach_to=BUILD)
    saved = (tmp_path / "gx/checkpoints/suite.json").read_text()
    assert not [run_id for run_id in (BUILD["run_id"], BUILD["root_run_id"], task.run.run_id) if run_id in saved]

    later = RunContext(RunRef("default", "shop.later", new_run_id(before := now())))
    env = os.environ | later.to_env() | {"TZ": "Asia/Tokyo"}
    subprocess.run([sys.executable, "-c", RUN_SAVED, tmp_path], env=env, check=True, capture_output=True)

    [event] = emitted()
    assert (RunRef.from_json(event), names(event), checks(event)[0].outcome) == (later.run, [ORDERS], "passed")
    assert before <= datetime.fromisoformat(event["eventTime"]) <= now()


def test_attach_to_notes_the_build_and_only_within_the_task_that_set_it(context, task, emitted):
    built = checkpoint(context, frame_batch(context), rows(3), datasets=NAMED, attach_to=BUILD)
    built.run(ROWS)
    with inside_run(other := RunContext(RunRef("default", "other", new_run_id(now())))):
        built.run(ROWS)
    attached, own = emitted()
    assert (attached["eventType"], attached["run"]) == ("OTHER", {"runId": BUILD["run_id"], "facets": {}})
    assert (attached["job"]["name"], checks(attached)[0].outcome) == ("dbt.shop", "failed")
    assert RunRef.from_json(own) == other.run


def test_malformed_attach_to_falls_back_to_the_task(context, task, emitted, caplog):
    checkpoint(context, frame_batch(context), rows(2), datasets=NAMED, attach_to="build").run(ROWS)
    assert RunRef.from_json(emitted()[0]) == task.run
    assert "Pass the task's .output" in caplog.text


@pytest.mark.parametrize(
    ("expectations", "closing"),
    [
        (rows(2), "COMPLETE"),
        (rows(3, severity="warning"), "COMPLETE"),
        (rows(3), "FAIL"),
        ([gxe.ExpectColumnValuesToNotBeNull(column="absent")], "FAIL"),
    ],
)
def test_outside_airflow_the_checkpoint_is_a_run_that_fails_on_a_critical_result(
    context, emitted, expectations, closing
):
    checkpoint(context, frame_batch(context), expectations, datasets=NAMED).run(ROWS)
    events = emitted()
    assert [event["eventType"] for event in events] == ["START", "OTHER", closing]
    [run] = {RunRef.from_json(event) for event in events}
    assert (run.job, names(events[1])) == ("checkpoint.suite", [ORDERS])


def test_own_run_has_the_projects_commit_and_links_to_data_docs(tmp_path, emitted):
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "Start", "--allow-empty"], check=True)
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    actions = [LineageAction(datasets=NAMED), UpdateDataDocsAction(name="docs")]
    checkpoint(context, frame_batch(context), rows(2), actions=actions).run(ROWS)

    start, note, _ = emitted()
    sha = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert start["job"]["facets"]["sourceCodeLocation"]["version"] == sha
    [page] = tmp_path.glob("gx/uncommitted/data_docs/local_site/validations/**/*.html")
    assert checks(note)[0].url == f"file://{page}"


def test_several_suites_and_checkpoints_on_one_table_all_survive(context, task, emitted):
    batch = frame_batch(context)
    suites = [validation(context, batch, rows(2), "first"), validation(context, batch, rows(3), "second")]
    gx.Checkpoint(name="both", validation_definitions=suites, actions=[LineageAction(datasets=NAMED)]).run(ROWS)
    highest = [gxe.ExpectColumnMaxToBeBetween(column="id", max_value=2)]
    checkpoint(context, batch, highest, "third", datasets=NAMED).run(ROWS)

    _, last = emitted()
    assert {c.suite: c.outcome for c in checks(last)} == {"first": "passed", "second": "failed", "third": "passed"}


def test_metrics_of_an_earlier_checkpoint_do_not_pass_for_those_of_later_data(context, task, emitted):
    batch = frame_batch(context)
    checkpoint(context, batch, rows(2), "before", datasets=NAMED).run(ROWS)
    total = [gxe.ExpectColumnSumToBeBetween(column="id", max_value=2)]
    checkpoint(context, batch, total, "after", datasets=NAMED).run({"dataframe": pd.DataFrame({"id": [1]})})
    assert list(map(metrics, emitted())) == [
        {"rowCount": 2, "columnMetrics": {}},
        {"columnMetrics": {"id": {"sum": 1}}},
    ]


def test_failure_is_not_repeated_once_it_has_been_checked_again(context, task, emitted):
    built = checkpoint(context, frame_batch(context), rows(1), datasets=NAMED)
    built.run(ROWS)
    built.run({"dataframe": pd.DataFrame({"id": [1]})})
    assert [[check.outcome for check in checks(event)] for event in emitted()] == [["failed"], ["passed"]]


def test_action_never_raises_into_the_checkpoint(context, task, tmp_path, monkeypatch, caplog):
    (tmp_path / "airflow.cfg").write_text("[runlink]\nnot a setting\n")
    monkeypatch.setenv("AIRFLOW_CONFIG", str(tmp_path / "airflow.cfg"))
    assert checkpoint(context, frame_batch(context), rows(2), datasets=NAMED).run(ROWS).success
    assert "could not record the results" in caplog.text
