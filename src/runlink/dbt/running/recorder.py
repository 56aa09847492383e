"""Records an invocation's nodes as they finish, so that little is left to do when dbt exits."""

import csv
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from runlink.core.columns import ColumnLineage
from runlink.core.errors import RunlinkError
from runlink.core.settings import Settings
from runlink.core.times import as_utc, now
from runlink.dbt.artifacts import Node, Result, read_manifest
from runlink.dbt.checks import tests_by_subject
from runlink.dbt.column_lineage import ModelLineage, trace_project
from runlink.dbt.descriptions import dataset_facets
from runlink.dbt.events import Events, has_run, is_declared
from runlink.dbt.masking.secrets import Secrets
from runlink.dbt.origin import Origin
from runlink.dbt.outcomes import EXECUTING_COMMANDS, ending
from runlink.dbt.project import Columns, Project
from runlink.dbt.project_cache import ProjectCache
from runlink.dbt.running.command import Site
from runlink.dbt.running.summary import Summary
from runlink.dbt.storage import Storage
from runlink.delivery.emit import emit

Ask = Callable[[list[Node]], Mapping[str, Columns]]
"""Asks the warehouse for the columns of these nodes."""


class Recorder:
    def __init__(
        self, project: Project, site: Site, origin: Origin, settings: Settings, storage: Storage, secrets: Secrets
    ) -> None:
        self.project = project
        self.site = site
        self.lineage: dict[str, ColumnLineage] = {}
        """Of the nodes recorded so far."""
        self.cache = ProjectCache(storage, project)
        self._destination = settings.namespace, settings.store, settings.transport
        self._changed = set(project.columns)
        project.columns |= self._seed_columns()
        command = site.command.name
        self.events = Events(project, origin, command, settings.environment, secrets, site.project_dir, site.flags)
        project.columns = self.cache.columns_of_all(project.nodes.values()) | project.columns
        self._deferred: Mapping[str, Node] = {}
        with suppress(RunlinkError):  # dbt will explain.
            self._deferred = read_manifest(site.deferred).nodes if site.deferred else {}
        self._unchecked = tests_by_subject(project, command)
        self._opened: set[str] = set()
        self._closed: set[str] = set()
        self._held: set[str] = set()
        # A deferring target lacks most tables, and dashboards do not read it.
        self._declarable = [] if self._deferred else list(filter(is_declared, project.nodes.values()))
        self._changed.update(node.unique_id for node in self._declarable if self._is_redefined(node))

    def catch_up(self, started: Mapping[str, datetime], finished: Mapping[str, Result]) -> None:
        """Record what the log has shown so far, but hold back nodes of which more will be known at the end."""
        self._open(started, finished)
        ready = [node for node in self._unclosed(finished) if node.unique_id not in self._held]
        traced = self._trace(ready)
        for node in self.project.in_build_order(ready):
            if self._must_wait(node, finished[node.unique_id], traced.get(node.unique_id)):
                self._held.add(node.unique_id)
        self._close([node for node in ready if node.unique_id not in self._held], finished, traced, now())
        complete = [key for key, tests in self._unchecked.items() if all(test in finished for test in tests)]
        # The log lacks the age of a source, so freshness waits for sources.json.
        self._check([key for key in complete if not (key.startswith("source.") and key in finished)], finished, now())

    def finish(self, summary: Summary, started: Mapping[str, datetime], ask: Ask) -> None:
        """Record the rest, and declare the parts of the graph that are new or have changed."""
        for key, final in summary.project.nodes.items() if summary.project else ():
            if key not in self._closed and (node := self.project.nodes.get(key)):
                node.compiled_code = final.code or node.code  # The manifest of the invocation's start has none.
        if summary.command in EXECUTING_COMMANDS:
            at, reason = now(), summary.error()
            results = {key: Result(key, "error", reason) for key in started} | dict(summary.results)
            self._open(dict.fromkeys(results, at) | dict(started), results)
            ready = self._unclosed(results)
            traced = self._trace(ready)
            can_ask = summary.exit_code >= 0 and not summary.interrupted and self.project.manifest.metadata.is_python
            if can_ask and (wanted := self._worth_asking(results, traced)):
                self._learn_columns(wanted, ask(wanted))
                traced = self._trace(ready)
            self._close(ready, results, traced, at)
            self._check(list(self._unchecked), results, at)
        self._declare()

    def _learn_columns(self, asked: list[Node], answer: Mapping[str, Columns]) -> None:
        for node in asked:
            self.cache.set_columns(node, answer.get(node.unique_id, {}))
        learnt = {node.unique_id: answer[node.unique_id] for node in asked if node.unique_id in answer}
        self.project.columns |= learnt
        self.events.columns |= learnt
        self._changed.update(key for key in learnt if key.startswith("source."))

    def _unclosed(self, results: Mapping[str, Result]) -> list[Node]:
        nodes = (self.project.nodes.get(key) for key in results if key not in self._closed)
        return [node for node in nodes if node and has_run(node)]

    def _open(self, started: Mapping[str, datetime], results: Mapping[str, Result]) -> None:
        batch = []
        for key, at in started.items():
            if key not in self._opened and (node := self.project.nodes.get(key)) and has_run(node):
                span = results[key].span() if key in results else None
                batch.append(self.events.started(node, span[0] if span else at))
        emit(batch)
        self._opened.update(started)

    def _trace(self, nodes: list[Node]) -> dict[str, ModelLineage]:
        for node in nodes:
            node.compiled_code = node.code or self._compiled_file(node)
            self._follow_deferral(node)
            if node.sql and node.unique_id not in self.events.columns:  # What is remembered came from earlier SQL.
                self.project.columns.pop(node.unique_id, None)
        return trace_project(self.project, nodes) if nodes else {}

    def _must_wait(self, node: Node, result: Result, traced: ModelLineage | None) -> bool:
        if node.setting("incremental_strategy") == "microbatch":  # Each batch logs a result under the model's name.
            return True
        if node.kind not in ("model", "snapshot") or not ending(result).wrote:
            return False
        if traced is None:  # Its SQL is only in the final manifest.
            return True
        parents = self.project.parents(node)
        return bool(traced.lineage.unknown) and any(p.unique_id in self._held or self._is_unknown(p) for p in parents)

    def _worth_asking(self, results: Mapping[str, Result], traced: Mapping[str, ModelLineage]) -> list[Node]:
        """Another dbt process takes seconds, so only for columns that lineage or a description is waiting for."""
        nodes, wanted = self.project.nodes, {}
        gaps = {key for key, found in traced.items() if found.lineage.unknown}
        described = {key for key, node in nodes.items() if _has_described_columns(node) and self._is_unknown(node)}
        for key, result in results.items():
            if (described or key in gaps) and key in nodes and has_run(nodes[key]) and ending(result).wrote:
                for parent in filter(self._is_unknown, self.project.parents(nodes[key])):
                    will_be_traced = parent.sql and parent.unique_id in traced
                    if (key in gaps and not will_be_traced) or parent.unique_id in described:
                        wanted[parent.unique_id] = parent
        return list(wanted.values())

    def _is_unknown(self, node: Node) -> bool:
        return node.unique_id not in self.project.columns and self.cache.columns_of(node) is None

    def _close(
        self, nodes: list[Node], results: Mapping[str, Result], traced: Mapping[str, ModelLineage], at: datetime
    ) -> None:
        batch = []
        for node in nodes:
            result, found = results[node.unique_id], traced.get(node.unique_id)
            batch.append(self.events.closed(node, result, found, (result.span() or (at, at))[1]))
            if found and "*" not in found.lineage.unknown and ending(result).wrote:
                self.project.columns[node.unique_id] = found.columns
                self.cache.set_columns(node, found.columns)
                node.compiled_code = node.compiled_sql = None  # Its descendants need only its columns.
            elif node.kind == "seed" and node.unique_id in self.events.columns:
                self.cache.set_columns(node, self.events.columns[node.unique_id])
        emit(batch)
        self.lineage |= {node.unique_id: traced[node.unique_id].lineage for node in nodes if node.unique_id in traced}
        self._closed.update(node.unique_id for node in nodes)

    def _check(self, subjects: Iterable[str], results: Mapping[str, Result], at: datetime) -> None:
        events, nodes = self.events, self.project.nodes
        emit([event for key in subjects for event in events.checks(nodes[key], self._unchecked.pop(key), results, at)])

    def _declare(self) -> None:
        unexecuted = (node for node in self._declarable if node.unique_id not in self._closed)
        due = [node for node in unexecuted if node.unique_id in self._changed or node.code]
        traced = self._trace([node for node in due if node.code])
        emit([self.events.declaration(node, traced.get(node.unique_id)) for node in due])
        node_list = [] if self._deferred else self.events.node_list()
        if self.cache.is_changed("project", ([event["job"] for event in node_list], self._destination)):
            emit(node_list)

    def _is_redefined(self, node: Node) -> bool:
        """Whether its declaration says something new, or to someone new. A new commit alone is no change."""
        datasets = [self.project.dataset(each) for each in (node, *self.project.parents(node))]
        about = dataset_facets(self.project, node, None)
        defined = self.events.semantic_layer.sql(node)
        return self.cache.is_changed(node.unique_id, (datasets, about, defined, *self._destination))

    def _compiled_file(self, node: Node) -> str | None:
        """dbt saves each node's SQL before running it, but the manifest with all of it only at the very end."""
        file, own = Path(node.original_file_path or ""), Path(node.path or "")
        folder = self.site.target_dir / "compiled" / (node.package_name or "")
        path = folder / (file if file.name == own.name else file / own)
        with suppress(OSError, UnicodeDecodeError):
            if path.stat().st_mtime >= as_utc(self.project.manifest.metadata.generated_at).timestamp():
                return path.read_text(encoding="utf-8")
        return None

    def _follow_deferral(self, node: Node) -> None:
        code = node.code or ""
        for parent in self.project.parents(node) if self._deferred else ():
            other = self._deferred.get(parent.unique_id)
            if other and other.relation_name and other.relation_name in code and str(parent.relation_name) not in code:
                self.project.relocate(parent, other)
                self.project.columns.pop(parent.unique_id, None)
                if columns := self.cache.columns_of(other):
                    self.project.columns[parent.unique_id] = columns
                else:
                    parent.compiled_code = other.code

    def _seed_columns(self) -> dict[str, Columns]:
        found: dict[str, Columns] = {}
        for key, node in self.project.nodes.items():
            if node.kind == "seed" and node.package_name == self.project.name and key not in self.project.columns:
                path = self.site.project_dir / (node.original_file_path or "")
                with (
                    suppress(OSError, ValueError, TypeError, csv.Error),
                    path.open(encoding="utf-8-sig", newline="") as file,
                ):
                    found[key] = dict.fromkeys(next(csv.reader(file, delimiter=node.setting("delimiter") or ","), []))
        return found


def _has_described_columns(node: Node) -> bool:
    return node.kind == "source" and any(column.description for column in (node.columns or {}).values())
