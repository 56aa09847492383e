"""The app inside a real API server, under a URL prefix, with the FAB auth manager."""

import json
import re
import subprocess
import sys
from functools import cache

import httpx
import pytest
from fastapi import Response
from fastapi.testclient import TestClient

from dev.cluster import Cluster
from runlink.airflow.ui.mount import AddSlash
from runlink.core import facets
from runlink.core.checks import Check
from tests.support.history import Story, at, entry

DAGS = """
from airflow.sdk import DAG
open_dag, secret_dag = DAG("open", schedule=None), DAG("secret", schedule=None)
"""
USERS = """
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

RUNS, CODE, LOGS = ["DAG Runs", "Task Instances"], ["DAG Code"], ["Task Logs"]
READS = {
    "admin": ["DAGs", "Plugins", *RUNS, *CODE, *LOGS],
    "viewer": ["DAG:open", *RUNS, *CODE, *LOGS],
    "no_code": ["DAGs", *RUNS, *LOGS],
    "no_logs": ["DAGs", *RUNS, *CODE],
    "no_runs": ["DAGs", *CODE],
    "no_dags": [*RUNS, *CODE, *LOGS],
}
with get_application_builder() as builder:
    security = builder.sm
    for name, resources in READS.items():
        role = security.add_role(name)
        edits = [("can_edit", "DAG:open")] if name == "no_code" else []
        for permission in [*(("can_read", resource) for resource in resources), *edits]:
            security.add_permission_to_role(role, security.create_permission(*permission))
        security.add_user(name, name, name, f"{name}@example.com", role, name)
"""
EDITS = """
from airflow.plugins_manager import AirflowPlugin
from fastapi import Depends, FastAPI
from runlink.airflow.ui.viewers import airflow_viewer

app = FastAPI()

@app.get("/")
def edits(viewer=Depends(airflow_viewer)):
    return [viewer.may_edit_dag(dag_id) for dag_id in ("open", "secret", None)]

class Plugin(AirflowPlugin):
    name = "edits"
    fastapi_apps = [{"app": app, "url_prefix": "/edits", "name": "edits"}]
"""
SETTINGS = {
    "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
    "AIRFLOW__FAB__AUTH_RATE_LIMITED": "false",
    "AIRFLOW__FAB__UPDATE_FAB_PERMS": "false",
    "RUNLINK_TOKEN": "writes",
}
API = "/runlink/api/v1"


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    (folder / "dags").mkdir()
    (folder / "dags/two.py").write_text(DAGS)
    (folder / "airflow/plugins").mkdir(parents=True)
    (folder / "airflow/plugins/edits.py").write_text(EDITS)
    cluster = Cluster(folder / "airflow", folder / "dags", SETTINGS)
    cluster.env["AIRFLOW__API__BASE_URL"] += "/team/"
    client = httpx.Client(base_url=cluster.env["AIRFLOW__API__BASE_URL"], timeout=120, trust_env=False)
    try:
        cluster.migrate()
        cluster.cli("fab-db", "migrate")
        subprocess.run([sys.executable, "-c", USERS], env=cluster.env, check=True)
        cluster.start("api-server", "-H", "127.0.0.1", "-p", str(cluster.port))
        cluster.cli("dags", "reserialize")
        cluster.until(cluster.is_up, "the API server")
        story = Story()
        for dag_id in ("open", "secret", "deleted"):
            check = Check("between", "failed", actual=f"value_{dag_id}")
            read, sql = entry(f"in_{len(dag_id)}", checks=[check]), facets.sql(f"select code_{dag_id}")
            dag, error = story.dag(dag_id, at(0)), f"error_{dag_id}"
            story.run(
                f"{dag_id}.task", at(1), [read], ["a/b"], parent=dag, job_facets=sql, outcome="failed", reason=error
            )
        assert post(client, story.events, bearer("writes")).json()["status"] == "success"
        yield client
    finally:
        client.close()
        cluster.close()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@cache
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


@pytest.mark.parametrize(
    ("user", "dags", "parts"),
    [
        ("admin", "open secret deleted", "code error value"),
        ("viewer", "open", "code error value"),
        ("no_code", "open secret deleted", "error value"),
        ("no_logs", "open secret deleted", "code"),
        ("no_runs", "open secret deleted", ""),
    ],
)
def test_user_sees_the_names_code_and_logs_that_airflow_would_show_them(airflow, user, dags, parts):
    routes = ["jobs", "namespaces/postgres%3A%2F%2Fdb%3A5432/datasets", "answers/upstream?dataset=a/b", "search?q=task"]
    text = "".join(get(airflow, route, user).raise_for_status().text for route in routes)
    assert set(re.findall(r"(\w+)\.task", text)) == set(dags.split())
    shown = set(re.findall("(code|error|value)_(open|secret|deleted)", text))
    assert shown == {(part, dag) for part in parts.split() for dag in dags.split()}
    assert get(airflow, "export", user).status_code == (200 if user == "admin" else 403)
    assert bool(get(airflow, "answers/runs", user).json()) == (user != "no_runs")


def test_user_who_may_read_no_dag_is_refused(airflow):
    assert get(airflow, "namespaces", "no_dags").status_code == 403


def test_right_to_edit_is_airflows(airflow):
    edits = [airflow.get("/edits/", headers=bearer(log_in(airflow, user))).json() for user in ("no_code", "viewer")]
    assert edits == [[True, False, False], [False, False, False]]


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
