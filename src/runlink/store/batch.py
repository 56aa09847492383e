"""Folds a batch of events into what they say, with no database at hand."""

from typing import Any

import msgspec

from runlink.core.checks import read_checks
from runlink.core.names import dataset
from runlink.store import meanings
from runlink.store.decode import DatasetEntry, Event, Facets, JobEntry
from runlink.store.keys import Job, codecs, dataset_key, digest, ending, job_key
from runlink.store.meanings import read
from runlink.store.run_state import CHECKED, ENDINGS, READ, Observation, RunState, keep_newest

DECLARATION = "declared:"
"""Starts the made-up run ID of a job or dataset event."""

_CLOSING = {"COMPLETE": "written", "FAIL": "failed", "ABORT": "aborted"}
_QUALITY = {"dataQualityAssertions", "runlink_checks", "dataQualityMetrics", "dataQuality"}
_WORST_FIRST = ["failed", "warned", "errored", "passed", "skipped"]
_OF_A_WRITE = {"schema", "columnLineage", "runlink_untraced"}
_NO_FACETS: Facets = {}


class Batch:
    def __init__(self) -> None:
        self.events: dict[tuple[int, int], tuple[int, int, str | None, bytes]] = {}
        self.facets: dict[int, tuple[str, msgspec.Raw]] = {}
        self.jobs: dict[Job, int] = {}
        self.datasets: dict[int, tuple[int, str, str, str]] = {}
        self.links: set[tuple[int, int]] = set()
        self.latest: dict[tuple[int, str], tuple[int, int]] = {}
        self.schemas: set[tuple[int, int, int]] = set()
        self.runs: dict[str, RunState] = {}
        self._dataset_keys: dict[tuple[str, str], int] = {}
        self._meanings: dict[tuple[int, type], Any] = {}
        self._quality_kinds: dict[int, str] = {}

    def add(self, event: Event) -> None:
        body, frame, at, kind = event
        key = digest(body)
        run_id = frame.run.run_id.lower() if frame.run else f"{DECLARATION}{at}:{key}"
        self.events[at, key] = (at, key, run_id, codecs.compress(body))
        state = self.runs.get(run_id) or self.runs.setdefault(run_id, RunState())
        state.first_at, state.last_at = min(state.first_at, at), max(state.last_at, at)
        # Facets of a START and a COMPLETE that share a time still have an order.
        stamp = 4 * at + (0 if kind == "START" else 2 if kind in _CLOSING else 1)
        if frame.run:
            self._add_run(state, frame.run.facets or _NO_FACETS, kind, at, stamp)
        if frame.job:
            self._add_job(state, frame.job, stamp)
            for entry in frame.inputs or ():
                self._add_input(state, entry, event, stamp)
            for entry in frame.outputs or ():
                self._add_output(state, entry, self._add_dataset(state, entry, event, stamp), stamp)
        elif frame.dataset:
            self._add_dataset_event(state, frame.dataset, event, stamp)

    def _add_run(self, state: RunState, facets: Facets, kind: str, at: int, stamp: int) -> None:
        ids = self._keep_facets(state.run_facets, facets, stamp)
        if parent := self._meaning(ids.get("parent", ids.get("parentRun")), meanings.Parent):
            keep_newest(state.facts, "parent", (stamp, _run_id(parent.run.run_id)))
            if parent.root:
                keep_newest(state.facts, "root", (stamp, _run_id(parent.root.run.run_id)))
        if airflow := self._meaning(ids.get("runlink_airflow"), meanings.AirflowRun):
            keep_newest(state.facts, "dag", (stamp, airflow.dag_id))
        if kind == "START":
            state.start_at = min(state.start_at, at)
        elif kind in _CLOSING:
            detail = self._meaning(ids.get("runlink_outcome"), meanings.Ending)
            state.endings.add((at, ENDINGS.index(_ending(kind, detail))))

    def _add_job(self, state: RunState, entry: JobEntry, stamp: int) -> None:
        job = Job(entry.namespace, entry.name)
        key = self.jobs.get(job) or self.jobs.setdefault(job, job_key(job))
        state.job = max(state.job, (stamp, key))
        ids = self._keep_facets(state.job_facets, entry.facets or _NO_FACETS, stamp)
        for name, facet_id in ids.items():
            keep_newest(self.latest, (key, name), (stamp, facet_id))
        if (code := self._meaning(ids.get("sourceCodeLocation"), meanings.SourceCode)) and code.version:
            keep_newest(state.facts, "sha", (stamp, code.version))
        if kind := self._meaning(ids.get("jobType"), meanings.JobType):
            if kind.processing_type.upper() == "STREAMING":
                keep_newest(state.facts, "streaming", (0, "yes"))
            if kind.integration == "AIRFLOW" and kind.job_type == "DAG":
                keep_newest(state.facts, "dag", (0, job.name))
        if lineage := self._meaning(ids.get("lineage"), meanings.JobLineage):
            for stated in lineage.entries:
                if stated.type == "DATASET" and stated.namespace and stated.name:
                    self._add_stated_lineage(state, self._key(stated.namespace, stated.name), stated, stamp)
                else:
                    for source in self._stated_keys(stated):
                        state.inputs[source] = state.inputs.get(source, 0) | READ

    def _add_input(self, state: RunState, entry: DatasetEntry, event: Event, stamp: int) -> None:
        key = self._add_dataset(state, entry, event, stamp)
        use = READ
        if not (_QUALITY.isdisjoint(entry.facets or ()) and _QUALITY.isdisjoint(entry.input_facets or ())):
            use = CHECKED if event.kind == "OTHER" else READ | CHECKED
        state.inputs[key] = state.inputs.get(key, 0) | use

    def _add_output(self, state: RunState, entry: DatasetEntry, key: int, stamp: int) -> None:
        details = state.outputs.setdefault(key, {})
        facets = (entry.facets or _NO_FACETS) | (entry.output_facets or _NO_FACETS)
        for name in _OF_A_WRITE.intersection(facets):
            keep_newest(details, name, (stamp, self._facet_id(name, facets[name])))
        if (counts := read(facets.get("outputStatistics"), meanings.Statistics)) and counts.row_count is not None:
            keep_newest(details, "rows", (stamp, counts.row_count))
        if stated := read(facets.get("lineage"), meanings.LineageEntry):
            self._add_stated_lineage(state, key, stated, stamp)
        if change := read(facets.get("lifecycleStateChange"), meanings.Lifecycle):
            keep_newest(details, "dropped", (stamp, int(change.lifecycle_state_change == "DROP")))
            # An edge, not a second name: the old name is often used again, as when tables are swapped.
            if change.lifecycle_state_change == "RENAME" and (old := change.previous_identifier):
                keep_newest(state.stated_inputs, key, (stamp, (self._key(old.namespace, old.name),)))

    def _add_dataset_event(self, state: RunState, entry: DatasetEntry, event: Event, stamp: int) -> None:
        key = self._add_dataset(state, entry, event, stamp)
        if {"lineage", "lifecycleStateChange"}.intersection(entry.facets or ()):
            _, namespace, name, _ = self.datasets[key]
            self._add_job(state, JobEntry(namespace, name[-600:]), stamp)  # An edge needs a job.
            self._add_output(state, entry, key, stamp)

    def _add_dataset(self, state: RunState, entry: DatasetEntry, event: Event, stamp: int) -> int:
        key = self._key(entry.namespace, entry.name)
        for facets in (entry.facets, entry.input_facets, entry.output_facets):
            for name, raw in facets.items() if facets else ():
                facet_id = self._facet_id(name, raw)
                keep_newest(self.latest, (key, name.replace("\0", "")), (stamp, facet_id))
                if name in _QUALITY:
                    seen_at = None if event.kind in _CLOSING else event.at
                    state.observations.add(Observation(key, facet_id, self._quality_kind(name, facet_id), seen_at))
                elif name == "schema":
                    self.schemas.add((key, event.at, facet_id))
                elif name == "symlinks" and (symlinks := self._meaning(facet_id, meanings.Symlinks)):
                    for other in {self._key(link.namespace, link.name) for link in symlinks.identifiers} - {key}:
                        self.links |= {(key, other), (other, key)}
        return key

    def _add_stated_lineage(self, state: RunState, key: int, stated: meanings.LineageEntry, stamp: int) -> None:
        details = state.outputs.setdefault(key, {})
        if stated.inputs is not None or stated.fields:
            keep_newest(state.stated_inputs, key, (stamp, self._stated_keys(stated)))
        if stated.fields:
            facet = msgspec.Raw(msgspec.json.encode(meanings.as_column_lineage(stated)))
            keep_newest(details, "columnLineage", (stamp, self._facet_id("columnLineage", facet)))

    def _stated_keys(self, stated: meanings.LineageEntry) -> tuple[int, ...]:
        sources = [*(stated.inputs or ()), *(source for field in stated.fields.values() for source in field.inputs)]
        keys = {self._key(s.namespace, s.name) for s in sources if s.type == "DATASET" and s.namespace and s.name}
        return tuple(sorted(keys))

    def _key(self, namespace: str, name: str) -> int:
        key = self._dataset_keys.get((namespace, name))
        if key is None:
            named = dataset(namespace.replace("\0", ""), name.replace("\0", ""))
            key = self._dataset_keys[namespace, name] = dataset_key(named)
            self.datasets[key] = (key, *named, ending(named.name))
        return key

    def _keep_facets(self, kept: dict[str, tuple[int, int]], facets: Facets, stamp: int) -> dict[str, int]:
        ids = {name: self._facet_id(name, raw) for name, raw in facets.items()}
        for name, facet_id in ids.items():
            keep_newest(kept, name, (stamp, facet_id))
        return ids

    def _facet_id(self, name: str, raw: msgspec.Raw) -> int:
        facet_id = digest(memoryview(raw))
        if facet_id not in self.facets:
            self.facets[facet_id] = (name, raw)
        return facet_id

    def _meaning(self, facet_id: int | None, shape: type[meanings.T]) -> meanings.T | None:
        if facet_id is None:
            return None
        if (facet_id, shape) not in self._meanings:
            self._meanings[facet_id, shape] = read(self.facets[facet_id][1], shape)
        found: meanings.T | None = self._meanings[facet_id, shape]
        return found

    def _quality_kind(self, name: str, facet_id: int) -> str:
        if name in ("dataQualityMetrics", "dataQuality"):
            return "metrics"
        if facet_id not in self._quality_kinds:
            outcomes = {check.outcome for check in read_checks(read(self.facets[facet_id][1], dict))}
            self._quality_kinds[facet_id] = min(outcomes, key=_WORST_FIRST.index, default="skipped")
        return self._quality_kinds[facet_id]


def _run_id(text: str) -> str:
    return text.lower().replace("\0", "")


def _ending(kind: str, detail: meanings.Ending | None) -> str:
    if detail is not None:
        if kind == "COMPLETE" and not detail.wrote:
            return "unchanged"
        if kind == "FAIL" and detail.partial:
            return "partial"
        if kind == "ABORT" and detail.outcome == "skipped":
            return "skipped"
    return _CLOSING[kind]
