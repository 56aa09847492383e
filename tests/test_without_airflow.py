"""The package alone, and beside an Airflow or a Cosmos that it does not know."""

import os
import subprocess
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dev.story import CHECKOUT
from tests.support.cli import runlink
from tests.support.dbt import write_files

# Refuses the packages named in its arguments, then imports every module that claims not to need them.
IMPORT_ALL = """
import importlib, pkgutil, sys
sys.modules |= dict.fromkeys(sys.argv[1:])
import runlink
def walk(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if found.name.rpartition(".")[2] not in ("airflow", "gx", "mcp", "dbt_runlink", "kafka", "env"):
            module = importlib.import_module(found.name)
            found.ispkg and walk(module)
walk(runlink)
"""


def installed_with(requirements, found):
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found[name] = distribution(name)
            installed_with(found[name].requires or (), found)
    return found


def test_package_alone_is_small_and_has_all_that_it_imports():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    alone = installed_with(project["dependencies"], {})
    assert not [name for name in alone if "airflow" in name]
    assert sum(file.size or 0 for each in alone.values() for file in each.files if file.suffix != ".pyc") < 125e6

    absent = [
        package
        for package, names in packages_distributions().items()
        if not {*alone, project["name"], "sqlglotc"} & set(map(canonicalize_name, names)) and package.isidentifier()
    ]
    assert "airflow" in absent
    subprocess.run([sys.executable, "-c", IMPORT_ALL, *absent], check=True)


def test_old_airflow_and_unknown_cosmos_are_named(tmp_path, home):
    files = {
        "airflow/__init__.py": "__version__ = '2.10.5'",
        "airflow/plugins_manager.py": "AirflowPlugin = object",
        "astronomer_cosmos-2.0.0.dist-info/METADATA": "Name: astronomer-cosmos\nVersion: 2.0.0",
    }
    env = os.environ | {"PYTHONPATH": str(write_files(tmp_path / "site", files))}
    too_old = "Runlink needs Airflow 3.1.1 or later, and this is 2.10.5."
    for module in ("plugin", "operators"):
        done = subprocess.run([sys.executable, "-c", f"import runlink.airflow.{module}"], env=env, capture_output=True)
        assert too_old in done.stderr.decode()
    subprocess.run([sys.executable, "-c", "import runlink.airflow.provider"], env=env, check=True)

    said = " ".join(runlink("doctor", env=env, code=1).stdout.split())
    assert too_old in said
    assert "Runlink understands Cosmos 1.10 to 1.15, and this is 2.0.0." in said
