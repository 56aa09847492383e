import pytest

from runlink.airflow._compat import supervisor
from tests.support.backend import Backend


def test_older_airflow_is_asked_nothing_in_mid_task_while_its_api_server_is_down(monkeypatch):
    monkeypatch.setattr(supervisor, "airflow_version", "3.2.0")
    with Backend() as server:
        monkeypatch.setenv("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", f"{server.url}/execution/")
        supervisor.require_api_server()
    with pytest.raises(OSError, match="refused"):
        supervisor.require_api_server()
