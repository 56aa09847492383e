"""Events from the artifacts of an invocation that is over."""

import os
from collections.abc import Iterator
from pathlib import Path

from runlink.core import facets
from runlink.core.context import RunRef, derive_run_id, nested
from runlink.core.errors import RunlinkError
from runlink.core.facets import Json
from runlink.core.git import resolve_source
from runlink.core.redaction import add_masker
from runlink.core.settings import Settings
from runlink.core.times import as_utc
from runlink.dbt.artifacts import Metadata
from runlink.dbt.checks import tests_by_subject
from runlink.dbt.column_lineage import trace_project
from runlink.dbt.events import Events, has_run, is_declared
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.origin import Origin, invocation_job, recorded_origin
from runlink.dbt.outcomes import is_failure
from runlink.dbt.project import Columns, Project, load_project, target_folder
from runlink.dbt.project_cache import ProjectCache
from runlink.dbt.storage import Storage
from runlink.dbt.target import Execution, read_execution
from runlink.dbt.variables import last_variables


def artifact_events(folder: Path, namespace: str | None, settings: Settings) -> Iterator[Json]:
    """Runs for what was executed, and declarations for the rest. The same artifacts always give the same runs."""
    folder = target_folder(folder)
    project = load_project(folder, namespace or "")
    metadata = project.manifest.metadata
    execution = read_execution(folder, project.manifest)
    recorded = recorded_origin(execution.env if execution else metadata.env)
    project.namespace = namespace or (recorded.namespace if recorded else "")
    if not project.namespace:
        raise RunlinkError(
            "These artifacts do not say which warehouse they describe. "
            "Give its namespace, such as --namespace postgres://db:5432 or --namespace bigquery."
        )
    origin = recorded or _own_origin(folder, project, execution, settings)
    results = execution.results if execution else {}
    secrets = Secrets(os.environ, last_variables(folder), {})
    secrets.learn(project, folder, folder.resolve().parent, is_dbts_env=False)
    add_masker(secrets.mask)
    for key, result in results.items():
        if node := project.nodes.get(key):
            node.compiled_code = node.code or result.compiled_code  # An interrupted dbt saves only its results.
            if is_failure(result):  # Its error may quote a value, which only its SQL shows to be one.
                secrets.sql(node, node.code)
    traced = trace_project(project, known=_learnt_by_the_run(project, settings) if recorded else None)
    command, checkout = execution and execution.command, None if recorded else _project_dir(folder)
    flags = execution.flags if execution else {}
    events = Events(project, origin, command, settings.environment, secrets, checkout, flags)

    opening, closing = (
        _invocation_run(origin, metadata, execution, settings.environment) if execution and not recorded else ([], [])
    )
    yield from opening
    for key, node in project.nodes.items():
        if execution and key in results and has_run(node):
            start, end = results[key].span() or (execution.ended_at, execution.ended_at)
            yield events.started(node, start)
            yield events.closed(node, results[key], traced.get(key), end)
        elif is_declared(node):
            yield events.declaration(node, traced.get(key))
    if execution:
        for key, tests in tests_by_subject(project, execution.command).items():
            yield from events.checks(project.nodes[key], tests, results, execution.ended_at)
    yield from events.node_list()
    yield from closing


def _learnt_by_the_run(project: Project, settings: Settings) -> dict[str, Columns]:
    """Without these columns, the events would say less than those of the run itself, and might replace them."""
    untraceable = (node for key, node in project.nodes.items() if not node.code and key not in project.columns)
    return ProjectCache(Storage(settings.artifacts), project).columns_of_all(untraceable)


def _project_dir(folder: Path) -> Path | None:
    """A folder that was copied elsewhere says nothing of the checkout that it now lies in."""
    above = folder.resolve().parent
    return above if (above / "dbt_project.yml").is_file() else None


def _own_origin(folder: Path, project: Project, execution: Execution | None, settings: Settings) -> Origin:
    metadata = project.manifest.metadata
    job = invocation_job(project.name, execution.command if execution else "parse")
    run_id = derive_run_id(metadata.generated_at, f"{metadata.invocation_id}")
    is_placed = _project_dir(folder) or settings.git_sha
    source = resolve_source(folder.resolve().parent, settings.git_sha) if is_placed else None
    return Origin(nested(RunRef(settings.namespace, job, run_id)), source, project.namespace)


def _invocation_run(
    origin: Origin, metadata: Metadata, execution: Execution, environment: str | None
) -> tuple[list[Json], list[Json]]:
    run = origin.own_run(metadata.dbt_version, environment)
    run.run_facets |= facets.custom("runlink_dbt", invocationId=metadata.invocation_id, command=execution.command)
    times = [as_utc(metadata.generated_at), as_utc(execution.ended_at)]
    times += (time for result in execution.results.values() for time in result.span() or ())
    failures = ", ".join(key for key, result in execution.results.items() if is_failure(result))
    reason = f"These failed: {failures}" if failures else None
    closing = run.closed(max(times), "failed" if failures else "succeeded", reason, wrote=False)
    return [run.started(min(times))], [closing]
