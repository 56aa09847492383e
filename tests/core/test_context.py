from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openlineage.client.uuid import generate_static_uuid

from runlink.core import facets
from runlink.core.context import RunContext, RunRef, current_run, derive_run_id, inside_run, nested, set_process_run
from runlink.core.events import Run

AT = datetime(2027, 1, 1, tzinfo=UTC)
DAG, TASK, CHILD = (RunRef("https://a.test/b", name, derive_run_id(AT, name)) for name in ("dag", "dag.task", "child"))
IN_TASK = RunContext(DAG).child(TASK)
ZONES = st.sampled_from([UTC, timezone(timedelta(hours=9))])


@given(
    st.datetimes(AT.replace(year=1971, tzinfo=None), AT.replace(year=2200, tzinfo=None), timezones=ZONES), st.binary()
)
def test_derived_id_is_openlineage_pythons(instant, key):
    assert derive_run_id(instant, key) == str(generate_static_uuid(instant, key))


@pytest.mark.parametrize("left_out", ["OPENLINEAGE_CONTEXT", "OPENLINEAGE_PARENT_ID"])
def test_child_process_finds_its_parent_and_root_in_either_form(monkeypatch, left_out):
    for name, value in IN_TASK.to_env().items():
        if name != left_out:
            monkeypatch.setenv(name, value)
    assert nested(CHILD) == RunContext(CHILD, TASK, DAG)


@pytest.mark.parametrize("name", ["OPENLINEAGE_CONTEXT", "OPENLINEAGE_PARENT_ID"])
@pytest.mark.parametrize(
    "value", ["{", "[]", '{"parent": 1}', "a/b/not-a-uuid", "[" * 100_000], ids=lambda text: text[:14]
)
def test_malformed_variable_means_no_parent_and_a_warning(monkeypatch, caplog, name, value):
    monkeypatch.setenv(name, value)
    assert nested(CHILD) == RunContext(CHILD)
    assert "malformed" in caplog.text


def test_note_from_a_child_process_keeps_the_runs_engine_which_runs_under_it_do_not_take(monkeypatch):
    engine = facets.engine("Airflow", "3.3.2")
    monkeypatch.setenv("OPENLINEAGE_CONTEXT", RunContext(TASK, engine=engine).to_env()["OPENLINEAGE_CONTEXT"])
    assert Run(current_run()).noted(AT)["run"]["facets"] == engine
    assert "processing_engine" not in Run(nested(CHILD)).started(AT)["run"]["facets"]


def test_block_wins_over_the_task_which_every_thread_shares():
    set_process_run(IN_TASK)
    try:
        with inside_run(IN_TASK.child(CHILD)), ThreadPoolExecutor() as pool:
            assert current_run().run == CHILD
            assert pool.submit(current_run).result() == IN_TASK
        assert current_run() == IN_TASK
    finally:
        set_process_run(None)
    assert current_run() is None
