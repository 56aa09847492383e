"""An Airflow whose private names have moved."""

import ast
import re
from contextlib import closing
from pathlib import Path

import runlink.airflow
from dev.cluster import Cluster
from tests.support.cli import exported, runlink_json
from tests.support.runs import runs_of

# Airflow itself needs these modules, so they are hidden only from Runlink's look-ups.
MOVED = """
import pkgutil

def resolve_name(name, resolve=pkgutil.resolve_name):
    if name.startswith(("airflow.sdk._shared", "airflow.sdk.lineage", "airflow.lineage")):
        raise ImportError(f"No module named {name.partition(':')[0]}")
    return resolve(name)

pkgutil.resolve_name = resolve_name
"""
PUBLIC = r"airflow(\.(sdk|sdk\.exceptions|exceptions|listeners|plugins_manager))?|airflow\.providers\..*"


def test_tasks_run_nothing_leaves_unmasked_and_doctor_says_what_is_lost(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(MOVED)
    with closing(Cluster(tmp_path, Path(__file__).parents[1] / "dags/alone", {"PYTHONPATH": str(tmp_path)})) as airflow:
        airflow.migrate()
        airflow.cli("dags", "test", "alone", "2026-01-01", check=False)
    results = {run.job: run.ending for run in runs_of(exported(env=airflow.env))}
    assert (results["alone.writes"], results["alone.fails"]) == (("succeeded", True, None), ("failed", False, "***"))
    problems = [it["detail"] for it in runlink_json("doctor", env=airflow.env, code=1) if it["status"] == "problem"]
    assert len(problems) == 2
    assert "airflow.sdk._shared.secrets_masker. Errors" in problems[0]
    assert "that hooks report are not recorded" in problems[1]


def test_only_compat_uses_airflows_private_names():
    def private_names(path):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.ImportFrom(module=str(name)) | ast.alias(name=name) if re.match(r"airflow\b", name):
                    yield from () if re.fullmatch(PUBLIC, name) else [name]
                case ast.Attribute(attr=name, value=ast.Name(id=owner)) if owner not in ("self", "cls"):
                    yield from [name] if re.fullmatch(r"_(?!_|replace|asdict|fields|make)\w+", name) else ()

    paths = [path for path in Path(runlink.airflow.__file__).parent.rglob("*.py") if "_compat" not in path.parts]
    assert [(path.name, name) for path in paths for name in private_names(path)] == []
