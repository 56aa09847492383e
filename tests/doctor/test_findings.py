import json

import pytest
from click.testing import CliRunner

from dev.cluster import free_port
from runlink.airflow.provider import OPTIONS
from runlink.cli.commands.doctor import doctor
from runlink.delivery.emit import emit
from runlink.doctor import findings, host
from runlink.doctor.findings import examine
from tests.delivery.sample import drain, pair
from tests.support.backend import Backend
from tests.support.history import Story, at, entry

SHA = "ab" * 20


@pytest.fixture(autouse=True)
def airflow_home(home, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    (tmp_path / "dags/.git").mkdir(parents=True)
    (tmp_path / "dags/.git/HEAD").write_text(SHA)
    return tmp_path


def faults():
    found = [finding for finding in examine() if finding.status not in ("ok", "note")]
    assert all(finding.fix for finding in found)
    return [f"{finding.status} {finding.check}: {finding.detail} {finding.fix}" for finding in found]


def command(*arguments, code):
    """In this process, which looks for Airflow's private names only once."""
    done = CliRunner().invoke(doctor, arguments)
    assert done.exit_code == code, done.output
    return done.output


def test_healthy_set_up_passes_and_is_left_untouched(home, monkeypatch):
    with Backend() as backend:
        monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport())
        found = json.loads(command("--json", code=0))
    checks = ["settings", "home", "store", "transport", "backlog", "alerts", "git SHA", "listeners"]
    expected = dict.fromkeys(checks, "ok") | {"backlog": "note", "alerts": "note"}
    assert [(finding["check"], finding["status"]) for finding in found] == list(expected.items())
    assert SHA in found[6]["detail"]
    assert (home.exists(), backend.posts) == (False, [])


def test_problem_exits_1_and_shows_its_fix_but_no_password(monkeypatch):
    monkeypatch.setenv("RUNLINK_STORE", f"postgresql://me:canary@127.0.0.1:{free_port()}/lineage")
    shown = command(code=1)
    assert "Fix: Check the `store` setting, and that what it names is up." in shown
    assert "canary" not in shown


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RUNLINK_TRANSPOT": "{}"}, "Rename it to `transport`"),
        ({"RUNLINK_STOR": "none"}, "Rename it to `store`"),
        ({"RUNLINK_ALERT_URL": "jsno://127.0.0.1/hook"}, "problem alerts: Apprise does not accept `alert_url`"),
        ({"RUNLINK_ALERT_URL": "json://127.0.0.1/hook"}, "no table is known to be tier 0"),
        ({"RUNLINK_DISABLED": "true"}, "problem settings: Runlink is disabled"),
        ({"RUNLINK_OUTBOX_LIMIT_MB": "1GB"}, "whole number of megabytes"),
        ({"RUNLINK_MEASURE_SECONDS": "1m"}, "whole number of seconds"),
        ({"RUNLINK_STORE": "none"}, "problem store: Events go nowhere"),
        ({"RUNLINK_STORE": "mysql://db/lineage"}, "not a database URL"),
        ({"RUNLINK_TRANSPORT": "http://marquez:5000"}, "problem transport: The `transport` setting is not JSON"),
        ({"RUNLINK_TRANSPORT": json.dumps({"type": "http"})}, "`url`"),
        ({"RUNLINK_TRANSPORT": json.dumps({"type": "http", "url": "marquez:5000"})}, "must start with http://"),
        ({"AIRFLOW__CORE__DAGS_FOLDER": "/no/checkout"}, "warning git SHA: /no/checkout is in no git checkout"),
        ({"OPENLINEAGE_URL": "x"}, "warning listeners: The official OpenLineage listener is on too"),
        ({"AIRFLOW__OPENLINEAGE__TRANSPORT": "x", "RUNLINK_NAMESPACE": "other"}, "runs are doubled"),
    ],
)
def test_each_fault_is_named(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (fault,) = faults()
    assert expected in fault


def test_disabled_official_listener_and_git_bundle_are_fine(airflow_home):
    (airflow_home / "airflow.cfg").write_text(
        "[core]\ndags_folder = /no/checkout\n"
        '[dag_processor]\ndag_bundle_config_list = [\n  {"classpath": "x.GitDagBundle"}\n  ]\n'
        '[openlineage]\ntransport = {"type": "console"}\ndisabled = True\n'
    )
    assert faults() == []


def test_without_airflow_only_recording_and_delivery_are_checked(monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", "/no/checkout")
    monkeypatch.setattr(host, "_version", lambda _: None)
    assert [finding.check for finding in examine()] == ["settings", "home", "store", "backlog", "alerts"]


def test_alerts_that_can_reach_someone_are_fine(home, monkeypatch):
    monkeypatch.setenv("RUNLINK_ALERT_URL", "json://127.0.0.1/hook")
    home.mkdir()
    (home / "catalog.yml").write_text("datasets: [{match: revenue, tier: 0}]")
    assert [(it.status, it.detail) for it in examine() if it.check == "alerts"] == [("ok", "go to `alert_url`")]


def test_a_tier_that_only_events_give_is_enough_for_alerts(sqlite_store, monkeypatch):
    monkeypatch.setenv("RUNLINK_ALERT_URL", "json://127.0.0.1/hook")
    assert [it.status for it in examine() if it.check == "alerts"] == ["warning"]
    story = Story()
    story.run("build", at(1), [], [entry("revenue", tags={"tier": 0})])
    story.save(sqlite_store)
    assert [it.status for it in examine() if it.check == "alerts"] == ["ok"]


def test_every_setting_is_known():
    assert OPTIONS.keys() == findings._KEYS


def test_cosmos_that_is_not_understood_is_named(monkeypatch):
    monkeypatch.setattr(host, "version", lambda _: "2.0.0")
    (fault,) = faults()
    assert "Runlink understands Cosmos 1.10 to 1.15, and this is 2.0.0" in fault


def test_home_that_cannot_be_written_is_a_problem(home):
    home.write_text("a file")
    assert "is not a writable folder" in faults()[0]


def test_wrong_token_for_a_server_is_a_problem(monkeypatch):
    with Backend(batches=True) as server:
        monkeypatch.setenv("RUNLINK_STORE", server.url)
        server.script = [401]
        assert "Check the token" in faults()[0]


def test_backlog_says_why_it_waits(monkeypatch):
    monkeypatch.setenv("RUNLINK_STORE", "none")
    with Backend() as backend:
        monkeypatch.setenv("RUNLINK_TRANSPORT", backend.transport())
        emit(pair())
        assert "No sender is running" in faults()[0]
        backend.script = [400, 403]
        drain()
        stuck, refused = faults()
    assert stuck.startswith("problem backlog: 1 events") and "answered 403" in stuck
    assert "--dead-letters" in refused
    monkeypatch.delenv("RUNLINK_TRANSPORT")
    monkeypatch.delenv("RUNLINK_STORE")
    assert "transport, which is no longer set" in faults()[0]
