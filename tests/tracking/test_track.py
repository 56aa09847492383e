import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlink import track
from runlink.core.columns import read_lineage
from runlink.core.context import RunContext, RunRef
from runlink.delivery.outbox import Outbox
from tests.support.cli import exported, runlink_json
from tests.support.spec import assert_valid

ORDERS, RATES, TOTALS = (f"postgres://db:5432#shop.public.{name}" for name in ("orders", "rates", "totals"))


@pytest.fixture
def taken(home):
    def take():
        outbox = Outbox(home)
        parcel = outbox.take()
        outbox.acknowledge(parcel)
        return assert_valid(map(json.loads, parcel.events))

    return take


def names(datasets):
    return [f"{each['namespace']}#{each['name']}" for each in datasets]


def sources(event):
    facets = event["outputs"][0]["facets"]
    lineage = read_lineage(facets["columnLineage"], facets.get("runlink_untraced"))
    fields = {column: [(str(each.dataset), each.column) for each in found] for column, found in lineage.fields.items()}
    return fields, lineage.unknown


def test_script_outside_airflow_lands_in_the_store_with_its_own_commit(home, tmp_path):
    repo = tmp_path / "repo"
    repo.mkdir()
    (repo / "load.py").write_text(
        "from runlink import track\n"
        f"with track('load', inputs=['{ORDERS}'], outputs=['{TOTALS}']) as run:\n"
        f"    run.add_output('{TOTALS}', rows=3)\n"
    )
    git = ["git", "-C", repo, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "load"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    subprocess.run([sys.executable, repo / "load.py"], check=True, cwd=tmp_path)

    (run,) = runlink_json("runs")
    sha = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert (run["job"], run["outcome"], run["git_sha"], run["parent_run_id"]) == ("load", "succeeded", sha, None)
    closing = exported()[-1]
    assert closing["job"]["facets"]["sourceCodeLocation"]["path"] == "load.py"
    assert closing["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 3


def test_datasets_are_named_as_every_other_producer_names_them(taken, tmp_path, monkeypatch):
    from airflow.sdk import Asset, ObjectStoragePath

    monkeypatch.chdir(tmp_path)
    inputs = [
        "postgresql://me:canary@127.0.0.1#shop.public.orders",
        "postgres://db/shop/public/rates",
        "s3a://lake/raw/day=1/?sig=canary",
        "data/in.csv",
        Path("a#b.csv"),
        Asset("gs://lake/asset"),
        ObjectStoragePath("s3://conn@lake/object"),
    ]
    with track("job", inputs, outputs=TOTALS):
        pass
    start, _ = taken()
    assert names(start["inputs"]) == [
        "postgres://localhost:5432#shop.public.orders",
        RATES,
        "s3://lake#raw/day=1",
        f"file#{tmp_path}/data/in.csv",
        f"file#{tmp_path}/a#b.csv",
        "gs://lake#asset",
        "s3://lake#object",
    ]
    assert names(start["outputs"]) == [TOTALS]


def test_runs_nest_under_the_task_and_each_other(taken, monkeypatch):
    dag = RunRef("default", "dag", "01a2cfb1-6809-79fc-9b26-c35eee0632ca")
    task = RunRef("default", "dag.task", "01a2cfb1-6809-79fc-9b26-c35eee0632cb")
    for name, value in RunContext(task, dag, dag).to_env().items():
        monkeypatch.setenv(name, value)
    with track("outer") as outer, track("inner") as inner:
        assert inner.env["OPENLINEAGE_PARENT_ID"] == f"default/inner/{inner.run_id}"
    with track("after"):
        pass
    parents = {event["job"]["name"]: event["run"]["facets"]["parent"] for event in taken()}
    found = {job: parent["run"]["runId"] for job, parent in parents.items()}
    assert found == {"outer": task.run_id, "inner": outer.run_id, "after": task.run_id}
    assert {parent["root"]["run"]["runId"] for parent in parents.values()} == {dag.run_id}


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (ValueError("at postgres://me:canary@db"), "failed"),
        (SystemExit(3), "failed"),
        (SystemExit(0), "succeeded"),
        (KeyboardInterrupt(), "aborted"),
        ("skip", "skipped"),
    ],
)
def test_exception_closes_the_run_and_is_raised_as_usual(taken, error, outcome):
    if error == "skip":
        # Airflow 3.1 has it in the older place only.
        modules = map(import_module, ("airflow.sdk.exceptions", "airflow.exceptions"))
        error = next(each for each in modules if hasattr(each, "AirflowSkipException")).AirflowSkipException("no rows")
    with pytest.raises(BaseException) as raised, track("job", outputs=[TOTALS]):
        raise error
    _, closing = taken()
    assert raised.value is error
    assert closing["run"]["facets"]["runlink_outcome"]["outcome"] == outcome
    assert "canary" not in json.dumps(closing)


def test_column_sources_can_be_written_in_each_way(taken):
    columns = {
        "total": ["orders.amount", (RATES, "rate")],
        "day": [("public.orders", "created_at")],
        "note": ("s3://lake/notes.csv", "text"),
        "pair": ("orders.a", "fx.b"),
        "full": f"{RATES}.currency",
        "constant": [],
    }
    with track("job", [ORDERS, RATES, "/in/fx.csv"], [TOTALS], columns=columns):
        pass
    closing = taken()[-1]
    assert sources(closing) == (
        {
            "total": [(ORDERS, "amount"), (RATES, "rate")],
            "day": [(ORDERS, "created_at")],
            "note": [("s3://lake#notes.csv", "text")],
            "pair": [(ORDERS, "a"), ("file#/in/fx.csv", "b")],
            "full": [(RATES, "currency")],
            "constant": [],
        },
        [],
    )
    assert names(closing["inputs"])[-1] == "s3://lake#notes.csv"


def test_bare_column_belongs_to_the_only_input_even_one_added_later(taken):
    with track("job") as run:
        run.add_output(TOTALS, columns={"total": "amount"}, schema={"total": "numeric"}, rows=-1)
        run.add_input(ORDERS)
    closing = taken()[-1]
    assert sources(closing) == ({"total": [(ORDERS, "amount")]}, [])
    assert closing["outputs"][0]["facets"]["schema"]["fields"] == [{"name": "total", "type": "numeric"}]
    assert "outputFacets" not in closing["outputs"][0]


def test_mistakes_are_recorded_as_gaps_and_fail_nothing(taken, caplog):
    with track("job", [ORDERS, RATES, None], [TOTALS], columns={"total": "amount"}) as run:
        run.add_output(TOTALS, rows="many")
    closing = taken()[-1]
    assert (closing["eventType"], names(closing["inputs"])) == ("COMPLETE", [ORDERS, RATES])
    assert sources(closing) == ({"total": []}, ["total"])
    assert closing["run"]["facets"]["extractionError"]["failedTasks"] == 3
    assert "cannot tell which input has 'amount'" in caplog.text


ANYTHING = st.recursive(
    st.none() | st.integers() | st.text("ab#/.:@~\0 ", max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


@settings(max_examples=60)
@given(inputs=ANYTHING, output=ANYTHING, columns=ANYTHING)
def test_no_declaration_fails_the_block_or_spoils_the_run(taken, inputs, output, columns):
    with track("job", inputs, TOTALS, columns=columns) as run:
        run.add_output(output, rows=output, columns=columns, schema=columns)
    assert [event["eventType"] for event in taken()] == ["START", "COMPLETE"]
