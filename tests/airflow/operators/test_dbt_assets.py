"""Large builds, with a stand-in for Airflow's answers. test_dbt.py has a small one on a real scheduler."""

from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import ErrorType
from airflow.sdk.execution_time.comms import AssetResult, ErrorResponse

from runlink.airflow.operators import dbt_assets
from runlink.core.context import RunContext, RunRef
from runlink.dbt.artifacts import Result
from runlink.dbt.origin import Origin
from runlink.dbt.project import load_project
from runlink.dbt.running.summary import Summary
from tests.support.manifests import write_target


@pytest.fixture
def announce(tmp_path, monkeypatch):
    write_target(tmp_path, {f"m{n:03}": "select 1 as n" for n in range(200)})
    project = load_project(tmp_path, "postgres://db:5432")
    origin = Origin(RunContext(RunRef("default", "dag.dbt", "run")), None, project.namespace)
    summary = Summary("build", origin, 0, False, None, project, {key: Result(key, "success") for key in project.nodes})

    def run(wanted, extras, early=()):
        asked = []

        def answer(question):
            name = question.uri.rpartition("/")[2]
            asked.append(name)
            if name not in extras:
                return ErrorResponse(error=ErrorType.ASSET_NOT_FOUND)
            return AssetResult(name=name, uri=question.uri, group="asset", extra=extras[name])

        monkeypatch.setattr(dbt_assets.supervisor, "_ask", lambda kind, **fields: answer(SimpleNamespace(**fields)))
        added = {}
        events = SimpleNamespace(add=lambda asset, extra: added.update({extra["unique_id"][-4:]: asset}))
        announcer = dbt_assets.Announcer(wanted)
        announcer.look_up(project, (key for key in project.nodes if key[-4:] in early))
        assert asked == list(early)
        announcer.announce(summary, events)
        assert len(asked) == len(set(asked))
        return added

    return run


def test_large_build_announces_few_tables_but_each_that_a_dag_defines(announce):
    created = announce(["m001"], {})["m001"].extra
    assert list(announce(True, {"m000": {}, "m001": created})) == ["m000", *(f"m{n}" for n in range(150, 200))]


def test_patterns_announce_all_that_match(announce):
    assert list(announce(["m0*"], {})) == [f"m{n:03}" for n in range(100)]


def test_table_looked_up_during_the_build_keeps_its_dags_name(announce):
    assert announce(True, {"m003": {}}, early=["m002", "m003"])["m003"].name == "m003"


def test_dag_may_spell_the_uri_as_the_project_does(tmp_path, monkeypatch):
    project = load_project(write_target(tmp_path, {"Orders": "select 1"}, adapter="sqlserver"), "mssql://sql:1433")
    defined = SimpleNamespace(name="orders", uri="mssql://sql:1433/db/analytics/Orders", extra={})
    monkeypatch.setattr(dbt_assets.supervisor, "asset_at", lambda uri: defined if uri == defined.uri else None)
    origin = Origin(RunContext(RunRef("default", "dag.dbt", "run")), None, project.namespace)
    summary = Summary("build", origin, 0, False, None, project, {key: Result(key, "success") for key in project.nodes})
    added = []
    dbt_assets.Announcer(True).announce(summary, SimpleNamespace(add=lambda asset, extra: added.append(asset.uri)))
    assert added == [defined.uri]
