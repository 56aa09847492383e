"""The app inside a real API server, under a URL prefix."""

import json
import subprocess
import sys

import httpx
import pytest
from fastapi import Response
from fastapi.testclient import TestClient

from dev.cluster import Cluster
from runlink.airflow.ui.mount import AddSlash
from tests.support.history import Story, at

DAGS = """
from airflow.sdk import DAG
open_dag, secret_dag = DAG("open", schedule=None), DAG("secret", schedule=None)
"""
# Airflow's simple manager has no rights for single DAGs.
AUTH_MANAGER = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class Manager(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        return user.username == "admin" or bool(details and details.id == "open")
"""
API = "/runlink/api/v1"


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    (folder / "dags").mkdir()
    (folder / "dags/two.py").write_text(DAGS)
    (folder / "one_dag.py").write_text(AUTH_MANAGER)
    settings = {"PYTHONPATH": str(folder), "AIRFLOW__CORE__AUTH_MANAGER": "one_dag.Manager", "RUNLINK_TOKEN": "writes"}
    cluster = Cluster(folder / "airflow", folder / "dags", settings)
    cluster.env["AIRFLOW__API__BASE_URL"] += "/team/"
    client = httpx.Client(base_url=cluster.env["AIRFLOW__API__BASE_URL"], timeout=120, trust_env=False)
    try:
        cluster.migrate()
        cluster.start("api-server", "-H", "127.0.0.1", "-p", str(cluster.port))
        cluster.cli("dags", "reserialize")
        cluster.until(cluster.is_up, "the API server")
        story = Story()
        for dag_id in ("open", "secret", "deleted"):
            story.run(f"{dag_id}.task", at(1), writes=["a/b"], parent=story.dag(dag_id, at(0)))
        assert post(client, story.events, bearer("writes")).json()["status"] == "success"
        yield client
    finally:
        client.close()
        cluster.close()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def log_in(airflow, user):
    return airflow.post("/auth/token", json={"username": user, "password": user}).json()["access_token"]


def post(airflow, events, headers=None):
    return airflow.post(f"{API}/lineage/batch", json=events, headers=headers)


def get(airflow, route, user):
    return airflow.get(f"{API}/{route}", headers=bearer(log_in(airflow, user)))


def test_reading_needs_a_login_as_a_header_or_a_cookie(airflow):
    runs = f"{API}/answers/runs"
    assert (airflow.get(runs).status_code, airflow.get(runs, headers=bearer("writes")).status_code) == (401, 403)
    assert len(airflow.get(runs, headers={"Cookie": f"_token={log_in(airflow, 'admin')}"}).json()) == 6


def test_user_sees_only_the_runs_of_dags_they_may_read(airflow):
    assert {run["job"] for run in get(airflow, "answers/runs", "viewer").json()} == {"open", "open.task"}
    assert get(airflow, "export", "viewer").status_code == 403
    assert len(get(airflow, "export", "admin").text.splitlines()) == 12


def test_writing_needs_the_token_and_no_login_will_do(airflow):
    assert post(airflow, []).status_code == post(airflow, [], bearer(log_in(airflow, "admin"))).status_code == 401


def test_navigation_docs_and_encoded_names_follow_the_prefix(airflow):
    plugins = airflow.get("/api/v2/plugins", headers=bearer(log_in(airflow, "admin"))).json()["plugins"]
    [plugin] = [each for each in plugins if each["name"] == "runlink"]
    assert plugin["external_views"][0]["href"] == "/team/runlink/"
    assert "/team/runlink/openapi.json" in airflow.get("/runlink/docs").text
    assert get(airflow, "namespaces/postgres%3A%2F%2Fdb%3A5432/datasets/a%2Fb", "admin").json()["name"] == "a/b"


@pytest.mark.parametrize(("path", "status"), [("/runlink", 307), ("/runlinks", 204), ("/runlink/", 204)])
def test_the_prefix_with_no_slash_leads_to_the_pages(path, status):
    answer = TestClient(AddSlash(Response(status_code=204)), follow_redirects=False).get(path)
    assert (answer.status_code, answer.headers.get("location")) == (status, "/runlink/" if status == 307 else None)


def test_loading_the_plugin_imports_neither_the_app_nor_the_store():
    script = "import json, sys, runlink.airflow.plugin; print(json.dumps(list(sys.modules)))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    loaded = json.loads(done.stdout.splitlines()[-1])
    assert [name for name in loaded if name.startswith(("runlink.web", "runlink.store", "fastapi_offline"))] == []
