"""The package as users get it: from a wheel or a git URL, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from dev.cluster import Cluster
from dev.story import CHECKOUT, Shop
from tests.support.cli import exported, runlink_json
from tests.support.needs import missing, program


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments), "--no-build-isolation"], check=True)


def install(requirement, folder):
    uv("pip", "install", "--no-deps", "--no-cache", "--python", sys.executable, "--target", folder, requirement)
    return folder


def files_in(package):
    return {path.relative_to(package) for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder / "dist", CHECKOUT)
    return install(next((folder / "dist").glob("*.whl")), folder / "site")


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    program("git")
    if not (CHECKOUT / ".git").exists():
        missing("this is not a git checkout")
    return install(f"git+{CHECKOUT.as_uri()}", tmp_path_factory.mktemp("git"))


def test_wheel_holds_every_file_of_the_package(from_wheel):
    assert files_in(from_wheel / "runlink") == files_in(CHECKOUT / "src" / "runlink")


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_example_dag_is_one_tree_under_dags_test(source, request, tmp_path):
    site, shop = request.getfixturevalue(source), Shop(tmp_path)
    airflow = Cluster(tmp_path / "airflow", shop.dags, shop.env | {"PYTHONPATH": str(site)})
    where = [sys.executable, "-c", "import runlink; print(runlink.__file__)"]
    assert Path(subprocess.check_output(where, env=airflow.env, cwd=tmp_path, text=True)).is_relative_to(site)
    airflow.migrate()

    airflow.cli("dags", "test", "shop")

    runs = {run["job"]: run for run in runlink_json("runs", env=airflow.env)}
    assert {run["root_run_id"] for run in runs.values()} == {runs["shop"]["run_id"]}
    assert {run["outcome"] for run in runs.values()} == {"succeeded"}
    assert runs["model.shop.daily_revenue"]["parent_run_id"] == runs["shop.build"]["run_id"]
    assert (runs["shop.build"]["git_sha"], runs["model.shop.orders"]["git_sha"]) == (shop.dag_sha, shop.good_sha)
    checked = runlink_json("show", runs["shop.validate"]["run_id"], env=airflow.env)["checked"]
    assert [table["name"] for table in checked] == ["shop.analytics.daily_revenue"]
    assert len(exported(env=airflow.env)) >= 2 * len(runs)
