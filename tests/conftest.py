import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.needs import corpus_folder
from tests.support.postgres import running_postgres

pytest_plugins = ["tests.support.history"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for _name in [name for name in os.environ if name.startswith(("AIRFLOW", "RUNLINK_", "OPENLINEAGE_"))]:
    if _name != "RUNLINK_CORPUS":
        del os.environ[_name]
os.environ |= {
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "RUNLINK_MEASURE": "false",  # It starts dbt once more. The tests of measuring unset this.
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def pytest_configure(config):
    """Importing Airflow writes into its home, which must not be the developer's."""
    folder = tempfile.TemporaryDirectory(prefix="runlink-airflow-")
    config.add_cleanup(folder.cleanup)
    os.environ["AIRFLOW_HOME"] = folder.name


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty Runlink home, for this process and its children."""
    monkeypatch.setenv("RUNLINK_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def corpus():
    return corpus_folder()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server
