"""The listener under a real scheduler, with LocalExecutor."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import psutil
import psycopg
import pytest

from dev.cluster import run_path, running_airflow
from tests.support.backend import Backend
from tests.support.cli import exported
from tests.support.runs import closed_runs, commit, runs_of
from tests.support.spec import assert_valid

CONF = {"email": "canary-conf@example.test"}
CALLER = {"parentJobNamespace": "ci", "parentJobName": "deploy", "parentRunId": "01a2cfb2-8749-7085-a76f-3774f7df7f1a"}
KILLED = "The task ended without reporting an error: its process was killed, lost or never started."


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("listener")
    dags = shutil.copytree(Path(__file__).parent / "dags/listener", folder / "dags")
    sha, database = commit(dags), postgres.new_database()
    subprocess.run(["git", "-C", dags, "remote", "add", "origin", "https://me:canary-git@git.test/dags"], check=True)
    with psycopg.connect(postgres.url(database)) as connection:
        connection.execute("create table orders (email text primary key, amount int)")
        connection.execute("insert into orders values ('canary-row', 1)")
        connection.execute("create table totals (total int); create table audit (amount int)")
    with Backend() as backend, socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        env = {
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__METRICS__STATSD_ON": "true",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": str(statsd.getsockname()[1]),
            "AIRFLOW__METRICS__METRICS_ALLOW_LIST": "^runlink",
            "AIRFLOW__OPENLINEAGE__EXTRACTORS": "legacy_extractor.LegacyExtractor",
            "AIRFLOW__RUNLINK__ENVIRONMENT": "staging",
            "AIRFLOW__RUNLINK__EXTRACTION_TIMEOUT": "8",
            "AIRFLOW__RUNLINK__TRANSPORT_CONN_ID": "lineage",
            "AIRFLOW_CONN_LINEAGE": f"http://:canary-api-key@127.0.0.1:{backend.port}",
            "AIRFLOW_CONN_WAREHOUSE": postgres.url(database),
            "AIRFLOW_VAR_API_SECRET": "canary-variable",
        }
        backend.script = [503]
        with running_airflow(folder / "airflow", dags, env) as airflow:
            airflow.start("triggerer", "--skip-serve-logs")
            started = {name: airflow.trigger(name, conf=CONF) for name in ("endings", "data", "secrets", "children")}
            airflow.trigger("triggers")
            airflow.trigger("called", conf={"openlineage": CALLER})
            yield SimpleNamespace(
                airflow=airflow,
                backend=backend,
                statsd=statsd,
                dags=dags,
                sha=sha,
                started=started,
                table=f"postgres://localhost:{postgres.port}#{database}.public.{{}}".format,
                runs=lambda job, count=1: closed_runs(airflow, backend.events.copy, job, count),
            )


def begin(site, dag_id):
    """Trigger a DAG, and wait until the command of its task `work` runs."""
    run_id = site.airflow.trigger(dag_id)

    def is_running():
        with suppress(FileNotFoundError):
            return "Output:" in site.airflow.task_log(dag_id, run_id, "work")

    site.airflow.until(is_running, f"the start of {dag_id}")
    return run_id


def clear(site, dag_id, run_id):
    body = {"dry_run": False, "only_failed": False, "dag_run_id": run_id}
    site.airflow.api("POST", f"dags/{dag_id}/clearTaskInstances", body)


def test_every_event_says_where_and_what_ran(site):
    [dag], [task, _] = site.runs("endings"), site.runs("endings.exits_1", 2)
    assert (task.parent, task.root) == (dag.run_id, dag.run_id)
    assert "parent" not in dag.facets
    for event in dag.events + task.events:
        run, job = event["run"]["facets"], event["job"]["facets"]
        assert run["runlink_airflow"]["dagRunId"] == site.started["endings"]
        assert run["processing_engine"]["name"] == "Airflow"
        assert run["tags"]["tags"][0]["value"] == "staging"
        assert run["nominalTime"]["nominalStartTime"]
        assert {"name": "data-eng"} in job["ownership"]["owners"]
        source = job["sourceCodeLocation"]
        assert (source["version"], source["url"], source["path"]) == (site.sha, "https://git.test/dags", "endings.py")
    assert dag.ending == ("failed", False, "A task failed.")


@pytest.mark.parametrize(
    ("task", "ending"),
    [
        ("skips_itself", ("skipped", False, "The task skipped itself.")),
        ("after_skip", ("skipped", False, "A branch or an upstream skip left it out.")),
        ("not_taken", ("skipped", False, "A branch or an upstream skip left it out.")),
        ("after_failure", ("skipped", False, "An upstream task failed.")),
        ("killed", ("failed", False, KILLED)),
        ("taken", ("succeeded", False, None)),
        ("branch", ("succeeded", True, None)),
        ("pokes", ("succeeded", True, None)),
        ("defers", ("succeeded", True, None)),
        ("ends_from_trigger", ("succeeded", True, None)),
        ("bad_template", ("failed", False, "UndefinedError: 'nothing' is undefined")),
    ],
)
def test_each_ending_closes_the_try_with_its_reason(site, task, ending):
    [run] = site.runs(f"endings.{task}")
    assert run.ending == ending
    assert run.parent == site.runs("endings")[0].run_id
    assert run.facets["sourceCodeLocation"]["version"] == site.sha


def test_run_that_a_killed_task_had_open_fails_with_it(site):
    assert site.runs("killed_inside")[0].ending == ("failed", False, "Its task ended while it ran.")
    assert site.runs("finished_first")[0].types == ["START", "COMPLETE"]


def test_timeout_is_a_failure(site):
    assert site.runs("endings.too_slow")[0].ending[2].startswith("AirflowTaskTimeout")


def test_task_that_never_ran_has_its_own_owner(site):
    assert site.runs("endings.after_failure")[0].facets["ownership"]["owners"] == [{"name": "finance"}]


def test_task_ended_by_its_trigger_keeps_its_outputs(site):
    assert site.runs("endings.ends_from_trigger")[0].datasets("outputs") == ["s3://reports#waited.csv"]


def test_each_try_is_a_run_and_airflow_keeps_both(site):
    assert [run.types for run in site.runs("endings.exits_1", 2)] == [["START", "FAIL"]] * 2
    flaky = site.runs("endings.flaky", 2)
    assert [run.ending for run in flaky] == [("failed", False, "ValueError: not yet"), ("succeeded", True, None)]
    assert [run.place.get("retriesOnFailure") for run in flaky] == [True, None]
    tries = site.airflow.api("GET", f"{run_path('endings', site.started['endings'])}/taskInstances/flaky/tries")
    assert [each["state"] for each in tries["task_instances"]] == ["failed", "success"]


def test_each_map_index_is_a_run(site):
    runs = site.runs("endings.mapped", 3)
    assert {run.place["mapIndex"]: run.ending[0] for run in runs} == {0: "succeeded", 1: "failed", 2: "succeeded"}
    assert len({run.parent for run in runs}) == 1


def causes(run):
    return [each["run"]["runId"] for each in run.facets["jobDependencies"]["upstream"]]


def test_asset_scheduled_run_links_to_the_try_that_wrote_the_asset(site):
    assert causes(site.runs("on_asset")[0]) == [site.runs("endings.flaky", 2)[1].run_id]


@pytest.mark.parametrize("name", ["triggered", "also_triggered"])
def test_triggered_run_links_to_its_trigger_and_keeps_its_conf(site, name):
    assert causes(site.runs(name)[0]) == [site.runs(f"triggers.{name}")[0].run_id]
    assert not site.airflow.api("GET", run_path(name, "same"))["conf"]


def test_conf_can_name_a_parent(site):
    [dag], [task] = site.runs("called"), site.runs("called.work")
    assert (dag.parent, task.parent, task.root) == (CALLER["parentRunId"], dag.run_id, CALLER["parentRunId"])


def test_sql_operator_names_its_tables_and_columns(site):
    [run] = site.runs("data.sql")
    assert (run.datasets("inputs"), run.datasets("outputs")) == ([site.table("orders")], [site.table("totals")])
    assert [each["name"] for each in run.closing["inputs"][0]["facets"]["schema"]["fields"]] == ["email", "amount"]
    assert run.facets["sql"]["query"] == "insert into totals select sum(amount) from orders where email <> '***'"


def test_sql_run_through_a_hook_names_its_tables(site):
    [run] = site.runs("data.hook")
    assert (run.datasets("inputs"), run.datasets("outputs")) == ([site.table("orders")], [site.table("audit")])


def test_what_a_task_touched_before_it_deferred_is_kept(site):
    [run] = site.runs("data.waits")
    [progress] = [event for event in run.events if event["eventType"] == "RUNNING"]
    assert [entry["name"].rpartition(".")[2] for entry in progress["inputs"] + progress["outputs"]] == [
        "totals",
        "audit",
    ]


def test_files_opened_through_object_storage_are_datasets(site):
    [run], folder = site.runs("data.files"), site.airflow.folder.resolve()
    assert (run.datasets("inputs"), run.datasets("outputs")) == ([f"file#{folder}/in.txt"], [f"file#{folder}/out.txt"])


def test_assets_and_aliases_are_datasets(site):
    [run] = site.runs("data.assets")
    assert run.datasets("inputs") == ["airflow-asset#just-a-name", "postgres://localhost:5432#shop.public.orders"]
    assert run.datasets("outputs") == ["https://host.test#/export", "s3://lake#part-1"]


def test_custom_extractor_is_used_and_its_names_are_made_standard(site):
    [run] = site.runs("data.legacy")
    assert run.datasets("inputs") == ["mysql://db:3306#crm.leads"]
    assert run.datasets("outputs") == ["snowflake://acme#DB.S.LEADS"]


@pytest.mark.parametrize(
    ("task", "message", "outputs"),
    [
        ("broken", "RuntimeError: no lineage today", ["s3://lake#kept"]),
        ("slow", "TimeoutError: No answer within extraction_timeout, 8 s.", []),
    ],
)
def test_failed_extraction_is_recorded_and_costs_nothing_else(site, task, message, outputs):
    [run] = site.runs(f"data.{task}")
    assert [error["errorMessage"] for error in run.facets["extractionError"]["errors"]] == [message]
    assert (run.ending[0], run.datasets("outputs")) == ("succeeded", outputs)


def test_try_ends_when_airflow_says_however_long_its_extraction_takes(site):
    [run] = site.runs("data.slow")
    airflows = site.airflow.api("GET", f"{run_path('data', site.started['data'])}/taskInstances/slow")
    assert datetime.fromisoformat(run.closing["eventTime"]) == datetime.fromisoformat(airflows["end_date"])


def test_files_past_airflows_limit_are_reported_as_a_gap(site):
    [error] = site.runs("data.many_files")[0].facets["extractionError"]["errors"]
    assert error["errorMessage"] == "Airflow kept only the first 100 files of this task."


@pytest.mark.parametrize("task", ["inherits", "own_env"])
def test_child_process_lands_under_its_task(site, task):
    [child] = site.runs(f"{task}_child")
    assert (child.parent, child.root) == (site.runs(f"children.{task}")[0].run_id, site.runs("children")[0].run_id)


def test_dbt_ol_in_a_bash_task_lands_under_it(site):
    [task], [dag], [command] = site.runs("children.dbt_ol"), site.runs("children"), site.runs("dbt-run-tiny")
    assert (task.ending[0], command.parent, command.root) == ("succeeded", task.run_id, dag.run_id)


def test_macros_give_the_run_to_pods_and_spark(site):
    [task], [dag] = site.runs("children.submits"), site.runs("children")
    given = json.loads((site.airflow.folder / "submitted.json").read_text())
    parent = json.loads(given.pop("OPENLINEAGE_CONTEXT"))["parent"]
    assert (parent["run"]["runId"], parent["root"]["run"]["runId"]) == (task.run_id, dag.run_id)
    assert given == {
        "OPENLINEAGE_PARENT_ID": f"default/children.submits/{task.run_id}",
        "OPENLINEAGE_ROOT_PARENT_ID": f"default/children/{dag.run_id}",
        "spark.openlineage.parentJobNamespace": "default",
        "spark.openlineage.parentJobName": "children.submits",
        "spark.openlineage.parentRunId": task.run_id,
        "spark.openlineage.rootParentJobNamespace": "default",
        "spark.openlineage.rootParentJobName": "children",
        "spark.openlineage.rootParentRunId": dag.run_id,
    }


def test_errors_keep_their_sense_without_their_secrets(site):
    [raises], [shell], [row] = (site.runs(f"secrets.{task}") for task in ("raises", "shell", "duplicate_row"))
    assert raises.ending[2] == "ValueError: cannot use ('***', '***', '***') with *** at https://***@host.test/"
    assert shell.ending[2] == "CalledProcessError: Command *** returned non-zero exit status 3."
    assert "Key (email)=(***) already exists." in row.ending[2]
    assert all(len(json.dumps(event)) < 4000 for event in raises.events)


def test_task_marked_as_a_success_wrote_nothing(site):
    run_id = begin(site, "task_marked")
    site.airflow.api("PATCH", f"{run_path('task_marked', run_id)}/taskInstances/work", {"new_state": "success"})
    assert site.runs("task_marked.work")[0].ending == ("succeeded", False, "Marked as succeeded by hand.")


def test_dag_run_marked_as_failed_closes_with_its_tasks(site):
    site.airflow.api("PATCH", run_path("dag_marked", begin(site, "dag_marked")), {"state": "failed"})
    assert site.runs("dag_marked")[0].ending == ("failed", False, "Marked as failed by hand.")
    assert site.runs("dag_marked.work")[0].ending == ("failed", False, "Marked as failed by hand.")
    assert site.runs("dag_marked.next")[0].ending[0] == "skipped"


def test_clearing_a_running_task_aborts_it_and_its_dag_run(site):
    clear(site, "cleared_running", begin(site, "cleared_running"))
    dags, tries = site.runs("cleared_running", 2), site.runs("cleared_running.work", 2)
    assert [run.ending[0] for run in dags] == [run.ending[0] for run in tries] == ["aborted", "succeeded"]
    assert [run.parent for run in tries] == [run.run_id for run in dags]


def test_clearing_a_failure_keeps_it_in_history_and_follows_a_new_commit(site):
    run_id, shas = site.airflow.trigger("cleared_after_failure"), [site.sha]
    for count in (1, 2):
        site.runs("cleared_after_failure", count), site.runs("cleared_after_failure.next", count)
        shas.append(commit(site.dags))
        clear(site, "cleared_after_failure", run_id)
    dags, tries, nexts = (site.runs(f"cleared_after_failure{task}", 3) for task in ("", ".work", ".next"))
    assert [run.ending[0] for run in dags] == [run.ending[0] for run in tries] == ["failed", "failed", "succeeded"]
    assert [run.ending[0] for run in nexts] == ["skipped", "skipped", "succeeded"]
    for runs in (dags, tries, nexts):
        assert [run.facets["sourceCodeLocation"]["version"] for run in runs] == shas


def test_dag_timeout_closes_its_tasks(site):
    site.airflow.trigger("timed_out")
    assert site.runs("timed_out")[0].ending == ("failed", False, "The DAG run timed out.")
    assert site.runs("timed_out.next")[0].ending == ("skipped", False, "Its DAG run timed out.")
    assert site.runs("timed_out.work")[0].ending[2] == "Its DAG run timed out."


def test_sender_that_dies_is_started_again(site):
    scheduler = psutil.Process(site.airflow.processes["scheduler"].pid)
    [sidecar] = [child for child in scheduler.children() if "-- runlink" in " ".join(child.cmdline())]
    sidecar.kill()
    site.airflow.trigger("called")
    assert site.runs("called.work", 2)[1].ending[0] == "succeeded"


def test_runs_that_end_while_the_scheduler_is_down_are_closed_by_the_next(site):
    failed, deleted = begin(site, "scheduler_killed"), begin(site, "deleted")
    site.airflow.stop("scheduler")
    site.airflow.api("PATCH", run_path("scheduler_killed", failed), {"state": "failed"})
    site.airflow.api("PATCH", run_path("deleted", deleted), {"state": "queued"})
    site.airflow.api("DELETE", run_path("deleted", deleted))
    site.airflow.start_scheduler()
    endings = [site.runs(f"scheduler_killed{task}")[0].ending[0] for task in ("", ".work", ".next")]
    assert endings == ["failed", "failed", "skipped"]
    assert [site.runs(job)[0].ending[0] for job in ("deleted", "deleted.work")] == ["aborted", "aborted"]


def test_transport_takes_its_address_and_key_from_a_connection(site):
    site.runs("endings")
    assert {post.headers["Authorization"] for post in site.backend.posts} == {"Bearer canary-api-key"}


def test_backlog_and_failures_are_airflow_metrics(site):
    site.statsd.settimeout(120)
    wanted = {f"airflow.runlink.{name}" for name in ("store.backlog", "store.delivered", "transport.failures")}
    deadline = time.monotonic() + 120
    while wanted and time.monotonic() < deadline:
        wanted.discard(site.statsd.recv(4096).decode().partition(":")[0])
    assert not wanted


def test_every_run_has_one_start_and_one_end_in_the_store_too(site):
    site.runs("endings"), site.runs("data"), site.runs("secrets"), site.runs("children")
    site.airflow.until(lambda: all(run.closing for run in runs_of(site.backend.events)), "every run's end")
    ours = assert_valid(event for event in site.backend.events if event["producer"].startswith("urn:runlink"))
    stored = runs_of(exported(env=site.airflow.env))
    assert {run.run_id for run in stored} == {run.run_id for run in runs_of(ours)}
    assert [(run.job, run.types) for run in stored if len(run.types) != 2 or "START" not in run.types] == []


def test_no_secret_is_in_events_files_or_runlinks_log_lines(site):
    site.runs("secrets"), site.runs("data")
    assert "canary" not in json.dumps(site.backend.events)
    for path in site.airflow.home.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            assert b"canary" not in path.read_bytes(), path
    logs = [line for path in site.airflow.folder.rglob("*.log") for line in path.read_text().splitlines()]
    assert [line for line in logs if "Runlink" in line and ("canary" in line or "could not record" in line)] == []
    assert [line for line in logs if "cannot reconcile" in line] == []
