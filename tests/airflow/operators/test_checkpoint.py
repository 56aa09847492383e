import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext
from typing import Literal

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
import pytest
from great_expectations.checkpoint import ValidationAction

from runlink.airflow.operators import CheckpointLineageOperator
from runlink.airflow.operators.checkpoint import CheckpointFailedError
from runlink.core.context import RunRef
from runlink.core.errors import RunlinkError
from tests.gx.conftest import emitted, task  # noqa: F401
from tests.support.checkpoints import ORDERS, checkpoint, checks, frame_batch, names

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("task")


class BrokenAction(ValidationAction):
    type: Literal["broken"] = "broken"

    def run(self, checkpoint_result, action_context=None):
        raise ConnectionError


def run(context=None, **arguments):
    operator = CheckpointLineageOperator(task_id="check", **arguments)
    operator.render_template_fields(context or {})
    return operator.execute({})


def run_on_frame(severity="critical", built=None, **arguments):
    def build(context):
        wrong = [gxe.ExpectTableRowCountToEqual(value=9, severity=severity)]
        return checkpoint(context, frame_batch(context), wrong, **(built or {}))

    return run({"table": ORDERS}, checkpoint=build, dataframe=lambda: pd.DataFrame({"id": [1]}), **arguments)


def test_saved_checkpoint_runs_on_a_templated_slice_and_is_left_unchanged(tmp_path, task, emitted):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(
            "create table orders (day date); insert into orders values ('2026-01-05'), ('2027-01-05')"
        )
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    source = context.data_sources.add_sqlite("shop", connection_string=f"sqlite:///{tmp_path}/shop.db")
    batch = source.add_table_asset("orders").add_batch_definition_yearly("yearly", column="day")
    checkpoint(context, batch, [gxe.ExpectTableRowCountToEqual(value={"$PARAMETER": "rows"})], actions=[])
    saved = (tmp_path / "gx/checkpoints/suite.json").read_text()

    returned = run(
        {"year": 2026},
        checkpoint="suite",
        project_dir=tmp_path,
        batch_parameters={"year": "{{ year }}"},
        expectation_parameters={"rows": 1},
    )

    [event] = emitted()
    assert returned == {"success": True, "unmet": {"critical": 0, "warning": 0, "info": 0}}
    assert RunRef.from_json(event) == task.run
    assert [(check.outcome, check.expected, check.batch) for check in checks(event)] == [
        ("passed", "value=1", "day.year=2026")
    ]
    assert (tmp_path / "gx/checkpoints/suite.json").read_text() == saved
    with pytest.raises(RunlinkError, match=r"no checkpoint 'typo'\. It has: suite"):
        run(checkpoint="typo", project_dir=tmp_path)


@pytest.mark.parametrize(
    ("severity", "fail_on", "fails"),
    [
        ("critical", "critical", True),
        ("warning", "critical", False),
        ("warning", "warning", True),
        ("info", "warning", False),
        ("critical", "never", False),
    ],
)
def test_task_fails_at_the_chosen_severity_after_recording_once(emitted, severity, fail_on, fails):
    with pytest.raises(CheckpointFailedError, match=f"1 {severity}") if fails else nullcontext():
        run_on_frame(severity, fail_on=fail_on, datasets={"orders": "{{ table }}"})
    [event] = emitted()
    assert (names(event), checks(event)[0].actual) == ([ORDERS], "1")


def test_options_of_the_checkpoints_own_action_are_kept(emitted):
    run_on_frame(built={"datasets": {"orders": ORDERS}}, fail_on="never")
    assert names(emitted()[0]) == [ORDERS]


def test_results_are_recorded_before_another_action_raises(emitted):
    with pytest.raises(ConnectionError):
        run_on_frame(built={"actions": [BrokenAction(name="notify")]}, datasets={"orders": ORDERS})
    assert checks(emitted()[0])[0].outcome == "failed"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checkpoint": "orders"}, "set project_dir"),
        ({"checkpoint": "orders", "project_dir": "absent"}, "absent holds no GX project"),
        ({"checkpoint": lambda context: None}, "returned NoneType"),
        ({"checkpoint": print, "fail_on": "error"}, "Use one of: critical, warning, info, never"),
    ],
)
def test_bad_arguments_name_the_fix(arguments, message):
    with pytest.raises(RunlinkError, match=message):
        run(**arguments)


def test_defining_the_task_does_not_import_gx():
    program = """
import sys
from runlink.airflow.operators import CheckpointLineageOperator
CheckpointLineageOperator(task_id="check", checkpoint=print)
print("great_expectations" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("False\n")


def test_a_password_in_a_saved_connection_string_is_not_logged(tmp_path, caplog):
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    context.data_sources.add_sqlite("shop", connection_string=f"sqlite:///{tmp_path}/canary-password.db")
    caplog.clear()
    with caplog.at_level("INFO"), pytest.raises(RunlinkError, match="has no checkpoint"):
        run(checkpoint="absent", project_dir=tmp_path)
    assert "canary-password" not in caplog.text
