import pytest

from runlink.airflow.task import channel
from tests.support.backend import Backend


def test_older_airflow_is_asked_nothing_in_the_background_while_its_api_server_is_down(monkeypatch):
    monkeypatch.setattr(channel, "airflow_version", "3.2.0")
    with Backend() as server:
        monkeypatch.setenv("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", f"{server.url}/execution/")
        channel.require_api_server()
    with pytest.raises(OSError, match="refused"):
        channel.require_api_server()
