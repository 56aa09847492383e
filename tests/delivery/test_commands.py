import pytest

from runlink.core.settings import load_settings
from runlink.delivery import commands
from runlink.delivery.emit import emit
from tests.delivery.sample import pairs, stored
from tests.docs.manual import shell
from tests.support.backend import Reply


@pytest.fixture(autouse=True)
def pod(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")


def test_events_leave_while_the_command_runs_and_an_outage_at_its_end_is_waited_out(backend, capsys):
    with commands.delivering(load_settings(), lambda: False):
        emit(pairs(1))
        backend.wait_for(2)
        backend.script = [401] * 8
        emit(pairs(1))
    assert len(backend.events) == 4
    assert "runlink-events" not in capsys.readouterr().err


def test_what_cannot_be_delivered_is_stored_from_the_log(backend, monkeypatch, capsys, caplog, tmp_path):
    monkeypatch.setattr(commands, "PATIENCE_SECONDS", 0.2)
    backend.fault = lambda _: Reply(401)
    with commands.delivering(load_settings(), lambda: False):
        emit(pairs(400))
    lines = [caplog.messages[-1], *capsys.readouterr().err.splitlines()]
    assert len(lines) > 2
    (tmp_path / "task.log").write_text("".join(f'{{"event": "[base] {line}"}}\n' for line in lines))
    monkeypatch.setenv("RUNLINK_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.delenv("RUNLINK_STORE")
    shell(lines[0].partition("To store them: ")[2], cwd=tmp_path)
    assert stored() == 800
