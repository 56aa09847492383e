"""Events from the artifacts of an invocation that is over."""

import os
from collections.abc import Iterator
from pathlib import Path

from runlink.core import facets
from runlink.core.context import RunContext, RunRef, derive_run_id, nested
from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.git import resolve_source
from runlink.core.redaction import add_masker
from runlink.core.settings import Settings
from runlink.core.times import as_utc
from runlink.dbt.artifacts import Results
from runlink.dbt.checks import tests_by_subject
from runlink.dbt.column_lineage import trace_project
from runlink.dbt.events import Events, has_run, is_declared
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.origin import Origin, invocation_job, recorded_origin
from runlink.dbt.outcomes import is_failure
from runlink.dbt.project import Columns, Project, load_project, target_folder
from runlink.dbt.project_cache import ProjectCache
from runlink.dbt.storage import Storage
from runlink.dbt.target import read_execution
from runlink.dbt.variables import last_variables


def artifact_events(folder: Path, namespace: str | None, settings: Settings) -> Iterator[Json]:
    """Runs for what was executed, and declarations for the rest. The same artifacts always give the same runs."""
    folder = target_folder(folder)
    project = load_project(folder, namespace or "")
    executed = read_execution(folder, project.manifest)
    # After a partial parse, the manifest has the variables of an earlier invocation.
    recorded = recorded_origin((executed or project.manifest).metadata.env)
    project.namespace = namespace or (recorded.namespace if recorded else "")
    if not project.namespace:
        raise RunlinkError(
            "These artifacts do not say which warehouse they describe. "
            "Give its namespace, such as --namespace postgres://db:5432 or --namespace bigquery."
        )
    command, results, flags = (executed.command, executed.by_node(), executed.args) if executed else (None, {}, {})
    secrets = Secrets(os.environ, last_variables(folder), {})
    secrets.learn(project, folder, above := folder.resolve().parent, is_dbts_env=False)
    add_masker(secrets.mask)
    for key, result in results.items():
        if node := project.nodes.get(key):
            node.compiled_code = node.code or result.compiled_code  # An interrupted dbt saves only its results.
            if is_failure(result):  # Its error may quote a value, which only its SQL shows to be one.
                secrets.sql(node, node.code)
    traced = trace_project(project, known=_learnt_by_the_run(project, settings) if recorded else None)
    # A folder that was copied elsewhere says nothing of the checkout that it now lies in.
    checkout = above if not recorded and (above / "dbt_project.yml").is_file() else None
    source = resolve_source(above, settings.git_sha) if checkout or settings.git_sha else None
    origin = recorded or Origin(_own_context(project, command or "parse", settings), source, project.namespace)
    events = Events(project, origin, command, settings.environment, secrets, checkout, flags or {})

    own_run = _own_run(origin, project, executed, settings.environment) if executed and not recorded else []
    yield from own_run[:1]
    for key, node in project.nodes.items():
        if executed and key in results and has_run(node):
            start, end = results[key].span() or (executed.metadata.generated_at,) * 2
            yield events.started(node, start)
            yield events.closed(node, results[key], traced.get(key), end)
        elif is_declared(node):
            yield events.declaration(node, traced.get(key))
    if executed:
        for key, tests in tests_by_subject(project, executed.command).items():
            yield from events.checks(project.nodes[key], tests, results, executed.metadata.generated_at)
    yield from events.node_list()
    yield from own_run[1:]


def _learnt_by_the_run(project: Project, settings: Settings) -> dict[str, Columns]:
    """Without these columns, the events would say less than those of the run itself, and might replace them."""
    untraceable = (node for key, node in project.nodes.items() if not node.code and key not in project.columns)
    return ProjectCache(Storage(settings.artifacts), project).columns_of_all(untraceable)


def _own_context(project: Project, command: str, settings: Settings) -> RunContext:
    metadata = project.manifest.metadata
    run_id = derive_run_id(metadata.generated_at, f"{metadata.invocation_id}")
    return nested(RunRef(settings.namespace, invocation_job(project.name, command), run_id))


def _own_run(origin: Origin, project: Project, executed: Results, environment: str | None) -> list[Json]:
    """The opening and the closing event of an invocation that nobody recorded."""
    metadata = project.manifest.metadata
    run = origin.own_run(metadata.dbt_version, environment)
    run.run_facets |= facets.custom("runlink_dbt", invocationId=metadata.invocation_id, command=executed.command)
    times = [as_utc(metadata.generated_at), as_utc(executed.metadata.generated_at)]
    times += (time for result in executed.results for time in result.span() or ())
    failures = ", ".join(key for key, result in executed.by_node().items() if is_failure(result))
    reason = f"These failed: {failures}" if failures else None
    return [run.started(min(times)), run.closed(max(times), "failed" if failures else "succeeded", reason, wrote=False)]
