"""The events of one invocation: a run for each node, a run for each table's checks, and declarations."""

import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runlink.core import facets
from runlink.core.checks import Check, check_facets, run_check_facet
from runlink.core.columns import lineage_facets
from runlink.core.context import RunRef, derive_run_id
from runlink.core.events import Outcome, Run, dataset_entry, dataset_event, job_event
from runlink.core.facets import Json
from runlink.core.redaction import redact, redact_code, without_credentials
from runlink.core.times import as_utc
from runlink.dbt.artifacts import Node, Result
from runlink.dbt.build_flags import (
    CUT_SHORT,
    Flags,
    batch_fields,
    builds_every_batch,
    is_cut_short,
    keeps_rows,
    rebuild_method,
)
from runlink.dbt.checks import as_check
from runlink.dbt.column_lineage import ModelLineage
from runlink.dbt.commits.facet import CodeHistory
from runlink.dbt.descriptions import dataset_facets
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.origin import Origin
from runlink.dbt.outcomes import ending, message_of
from runlink.dbt.project import CONSUMERS, Project
from runlink.dbt.semantic_layer import SemanticLayer
from runlink.dbt.templating.templates import raw_code

_MOMENT = timedelta(milliseconds=1)
_NODES_IN_ONE_EVENT = 2000
"""A transport may refuse an event of over a megabyte."""


def has_run(node: Node) -> bool:
    """Whether executing this node is a run of its own."""
    return node.kind in ("operation", "function") or (node.is_table and node.kind != "source")


def is_declared(node: Node) -> bool:
    return node.is_table or node.kind in CONSUMERS


class Events:
    def __init__(
        self,
        project: Project,
        origin: Origin,
        command: str | None,
        environment: str | None,
        secrets: Secrets,
        project_dir: Path | None,
        flags: Flags,
    ) -> None:
        self._project = project
        self._origin = origin
        self._command = command
        self._flags = flags
        self.columns = dict(project.columns)
        """Those fit to publish as a schema. The project may be given remembered ones, which may be out of date."""
        self.semantic_layer = SemanticLayer(project)
        self._secrets = secrets
        self._code = CodeHistory(project, project_dir, origin.source) if project_dir else None
        self._metadata = project.manifest.metadata
        self._shared_facets = facets.environment(environment) | facets.engine("dbt", self._metadata.dbt_version or "")

    def started(self, node: Node, at: datetime) -> Json:
        """Its inputs wait for the closing event: with `--defer`, only the compiled SQL tells which they are."""
        run = self._run(node)
        run.outputs = [dataset_entry(self._project.dataset(node))] if node.is_table else []
        return run.started(at)

    def closed(self, node: Node, result: Result, traced: ModelLineage | None, at: datetime) -> Json:
        end = ending(result)
        if end.wrote and node.kind != "seed" and is_cut_short(self._flags):
            # A microbatch model deletes each batch before it writes it.
            is_emptied = node.is_table and (not keeps_rows(node, self._flags) or rebuild_method(node) == "batches")
            end, result = end._replace(wrote=False, reason=CUT_SHORT, partial=is_emptied), replace(result, message=None)
        run = self._run(node, result.status)
        run.job_facets |= self._definition(node) | (self._code.facet(node) if self._code else {})
        run.run_facets["runlink_dbt"] |= batch_fields(node, result, self._flags)
        run.run_facets |= self._query_id(result)
        if traced and traced.problem:
            run.run_facets |= facets.extraction_errors([("column lineage", redact(traced.problem))])
        if node.is_table:
            run.inputs = self._reads(node, traced)
            # The columns of SQL that failed are not the table's.
            about = (
                self._about(node, traced) if end.outcome == "succeeded" else dataset_facets(self._project, node, None)
            )
            statistics = self._statistics(node, result) | self._write_mode(node, result) if end.wrote else None
            run.outputs = [dataset_entry(self._project.dataset(node), about, wrote=statistics)]
        reason = None if end.wrote else message_of(result) or end.reason
        return run.closed(at, end.outcome, reason, wrote=end.wrote, partial=end.partial)

    def noted(self, node: Node, at: datetime, inputs: Sequence[Json] = (), outputs: Sequence[Json] = ()) -> Json:
        """More facets for the datasets of a node's run."""
        return Run(self._run(node).context, inputs=inputs, outputs=outputs).noted(at)

    def checks(
        self, subject: Node, keys: Sequence[str], results: Mapping[str, Result], otherwise: datetime
    ) -> list[Json]:
        """One run for all of a node's checks among `keys`, so that a backend that keeps one facet shows them all."""
        found = [results[key] for key in keys if key in results]
        if not found:
            return []
        checks = [as_check(self._project.nodes[result.unique_id], result) for result in found]
        if is_cut_short(self._flags):
            checks = [
                replace(it, outcome="skipped", actual=None, message=CUT_SHORT) if _saw_rows(it) else it for it in checks
            ]
        suffix = (
            ".freshness" if found[0].kind == "source" else "" if found[0].unique_id == subject.unique_id else ".tests"
        )
        run = self._run(subject, of_checks=subject.unique_id + suffix)
        write = results.get(subject.unique_id) if has_run(subject) else None
        start, end = _checking_span(found, write.span() if write else None, otherwise)
        if not subject.is_table:
            opening = run.started(start)
            run.run_facets |= run_check_facet(checks)
        else:
            dataset = self._project.dataset(subject)
            run.inputs = [dataset_entry(dataset)]
            opening = run.started(start)
            run.inputs = [dataset_entry(dataset, read=check_facets(checks))]
        return [opening, run.closed(end, *_verdict(checks), wrote=False)]

    def declaration(self, node: Node, traced: ModelLineage | None) -> Json:
        traced = traced or self.semantic_layer.lineage(node)
        at, dataset, about = self._metadata.generated_at, self._project.dataset(node), self._about(node, traced)
        if node.kind == "source":
            return dataset_event(dataset, at, about)
        job_facets = self._job_facets(node, node.kind) | self._definition(node)
        # A consumer has one name in all targets, and a job's last declaration replaces the one before.
        namespace = self._project.target_name if node.kind in CONSUMERS else self._origin.context.run.namespace
        return job_event(
            namespace, node.unique_id, at, job_facets, self._reads(node, traced), [dataset_entry(dataset, about)]
        )

    def node_list(self) -> list[Json]:
        """From it the store can tell that a node was deleted. A disabled one counts, since other vars may enable it."""
        project, nodes = self._project, self._project.nodes
        with suppress(msgspec.MsgspecError):
            disabled = msgspec.json.decode(project.manifest.disabled, type=dict[str, list[Node]])
            nodes = {node.unique_id: node for found in disabled.values() for node in found} | nodes
        built = (node for _, node in sorted(nodes.items()) if is_declared(node) and node.kind != "source")
        listed = [{"job": node.unique_id, **project.dataset(node)._asdict()} for node in built]
        parts = (listed[at : at + _NODES_IN_ONE_EVENT] for at in range(0, len(listed), _NODES_IN_ONE_EVENT))
        about = (facets.job_type("DBT", "PROJECT") | facets.custom("runlink_project", nodes=it) for it in parts)
        job, at = f"dbt.{project.name}", self._metadata.generated_at
        return [job_event(project.target_name, job, at, it, [], []) for it in about]

    def _run(self, node: Node, status: str | None = None, *, of_checks: str | None = None) -> Run:
        """A node's own run, or with `of_checks`, the run of that job."""
        parent, job = self._origin.context, of_checks or node.unique_id
        run_id = derive_run_id(self._metadata.generated_at, f"{self._metadata.invocation_id}/{job}")
        about = facets.custom(
            "runlink_dbt",
            invocationId=self._metadata.invocation_id,
            command=self._command,
            project=self._project.name,
            uniqueId=node.unique_id,
            selector=self._project.selector(node),
            status=status,
            rebuild=rebuild_method(node),
        )
        context = parent.child(RunRef(parent.run.namespace, job, run_id))
        return Run(context, self._shared_facets | about, self._job_facets(node, "test" if of_checks else node.kind))

    def _job_facets(self, node: Node, kind: str) -> Json:
        source = self._origin.source
        if source and node.package_name == self._project.name and node.original_file_path:
            path = posixpath.join(source.path or "", node.original_file_path)
            source = source._replace(path=posixpath.normpath(path))
        return facets.job_type("DBT", kind.upper()) | facets.source_code(source)

    def _definition(self, node: Node) -> Json:
        owners = facets.job_owners(owner["name"] for owner in self._project.owners(node))
        if not (sql := self._secrets.sql(node, node.sql or self.semantic_layer.sql(node))):
            return owners
        found = facets.standard("SQLJobFacet", query=without_credentials(sql), dialect=self._project.dialect)
        if node.kind in ("model", "snapshot") and "{" in (written := raw_code(node)):
            masked = redact_code(self._secrets.mask(written))
            found |= facets.standard("SourceCodeJobFacet", language="sql", sourceCode=masked)
        return owners | found

    def _reads(self, node: Node, traced: ModelLineage | None) -> list[Json]:
        entries = {self._project.dataset(parent): self._input(parent) for parent in self._project.parents(node)}
        for dataset in traced.hard_coded if traced else ():
            entries.setdefault(dataset, dataset_entry(dataset))
        return list(entries.values())

    def _input(self, node: Node) -> Json:
        """A source is never an output, so its description travels where it is read."""
        return dataset_entry(self._project.dataset(node), self._about(node, None) if node.kind == "source" else None)

    def _about(self, node: Node, traced: ModelLineage | None) -> Json:
        if traced is None:
            return dataset_facets(self._project, node, self.columns.get(node.unique_id))
        columns = None if "*" in traced.lineage.unknown else traced.columns
        return dataset_facets(self._project, node, columns) | lineage_facets(traced.lineage)

    def _statistics(self, node: Node, result: Result) -> Json:
        rows = (result.adapter_response or {}).get("rows_affected")
        if not isinstance(rows, int | float) or rows < 0 or node.setting("materialized") == "view":
            return {}
        if rows == 1 and self._project.warehouse.counts_statements and node.kind != "seed":
            return {}
        return facets.standard("OutputStatisticsOutputDatasetFacet", rowCount=int(rows))

    def _write_mode(self, node: Node, result: Result) -> Json:
        keeps = keeps_rows(node, self._flags) and not builds_every_batch(node, result, self._metadata.generated_at)
        return facets.custom("runlink_write", keepsRows=True) if keeps else {}

    def _query_id(self, result: Result) -> Json:
        response = result.adapter_response or {}
        query = response.get("query_id") or response.get("job_id")
        if not query:
            return {}
        if response.get("project_id") and response.get("location"):  # BigQuery's own spelling of a job.
            query = f"{response['project_id']}:{response['location']}.{query}"
        return facets.standard("ExternalQueryRunFacet", externalQueryId=str(query), source=self._project.namespace)


def _checking_span(
    results: Sequence[Result], write: tuple[datetime, datetime] | None, otherwise: datetime
) -> tuple[datetime, datetime]:
    """Checks belong to the version that was current at their start. Unit tests run before the write, yet go with it."""
    spans = [span for result in results if (span := result.span())] or [write or (as_utc(otherwise),) * 2]
    start = min(first for first, _ in spans)
    if write:
        start = max(start, write[1] + _MOMENT)
    return start, max(start, *(last for _, last in spans))


def _saw_rows(check: Check) -> bool:
    return check.assertion != "unit_test" and check.outcome in ("passed", "warned", "failed")


def _verdict(checks: Sequence[Check]) -> tuple[Outcome, str | None]:
    if bad := [f"{check.name} {check.outcome}" for check in checks if check.outcome in ("failed", "errored")]:
        return "failed", ", ".join(bad)
    if all(check.outcome == "skipped" for check in checks):
        return "skipped", "No check ran."
    return "succeeded", None
