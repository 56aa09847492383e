"""The step after a dbt invocation that measures what it built and read, and emits the figures on its runs."""

import logging
import time
from collections import Counter
from collections.abc import Mapping

import msgspec

from runlink.catalog.file import load_catalog
from runlink.core.events import dataset_entry
from runlink.core.facets import Json
from runlink.core.figures import FILE, OMISSIONS, Figures, Omission, figures_facet, metrics_facet, save_figures
from runlink.core.redaction import redact
from runlink.core.settings import Settings
from runlink.dbt.artifacts import Node
from runlink.dbt.build_flags import is_cut_short, is_refreshed
from runlink.dbt.events import has_run
from runlink.dbt.measuring.connection import CLOSING_SECONDS, Connection
from runlink.dbt.measuring.tables import Marks, Tables, seed_hash, spelled_out
from runlink.dbt.outcomes import ending
from runlink.dbt.project_cache import cache_name
from runlink.dbt.running.recorder import Recorder
from runlink.dbt.running.summary import Summary
from runlink.dbt.storage import Storage
from runlink.delivery.emit import emit
from runlink.measure.measurement import Measurement
from runlink.measure.reader import NotRead
from runlink.measure.table_figures import unmeasured
from runlink.measure.tables import Remembered, Table

log = logging.getLogger(__name__)

SHARE_OF_BUILD = 0.1
"""Of its time, and of its bytes."""

_BUILDING_COMMANDS = ("build", "run", "seed", "snapshot", "retry")
_EMITTING_SECONDS = 0.0005
"""Kept back for each table's event."""
_BYTES_READ = ("bytes_billed", "bytes_processed")


class _Cache(msgspec.Struct):
    """It lies beside the artifacts, so that a build of some models knows their parents."""

    tables: dict[str, Remembered] = {}
    pii_digest: str = ""
    private: dict[str, Marks] = {}


def allowed_seconds(least: float, building: float) -> float:
    return max(least, SHARE_OF_BUILD * building)


class Measuring:
    def __init__(self, recorder: Recorder, summary: Summary, settings: Settings, storage: Storage) -> None:
        self._recorder = recorder
        self._project = recorder.project
        self._summary = summary
        self._settings = settings
        self._storage = storage
        self._cache_name = cache_name(f"{self._project.name}-measured", self._project.target_name)

    def run(self, connection: Connection, seconds: float) -> None:
        summary, target_dir = self._summary, self._recorder.site.target_dir
        if summary.command not in _BUILDING_COMMANDS:
            return
        (target_dir / FILE).unlink(missing_ok=True)
        # Without dbt's results it is not known whether the build was `--empty`.
        if self._settings.measure and summary.flags and summary.project and not summary.interrupted:
            figures = self._measure(carriers, connection, seconds) if (carriers := self._carriers()) else {}
            save_figures(target_dir, figures, summary.project.manifest.metadata.invocation_id)

    def _carriers(self) -> dict[str, Node]:
        """For each table to measure, the node whose run carries its figures: its own, or the first to read it."""
        project, results, found = self._project, self._summary.results, {}
        spans = {key: span for key, result in results.items() if key in project.nodes and (span := result.span())}
        for key in sorted(spans, key=spans.__getitem__):
            node, result = project.nodes[key], results[key]
            if not (node.is_table and has_run(node)) or ending(result).outcome == "skipped":
                continue
            if ending(result).wrote:
                found[key] = node
            for parent in project.parents(node):
                if parent.kind in ("source", "seed") and not is_cut_short(self._summary.flags):
                    found.setdefault(parent.unique_id, node)
        return found

    def _measure(self, carriers: Mapping[str, Node], connection: Connection, seconds: float) -> dict[str, Figures]:
        began = time.monotonic()
        deadline = began + seconds - CLOSING_SECONDS - len(carriers) * _EMITTING_SECONDS
        obstacle = self._obstacle(has_time=deadline > began)
        with connection:
            if not obstacle:
                connection.start()  # dbt takes seconds to start, so the planning goes on meanwhile.
            planned = Tables(self._project, self._recorder.lineage, load_catalog(self._settings.catalog))
            cache = self._read_cache(planned.pii_digest)
            cache.private = planned.private_columns(cache.private)
            tables = planned.to_measure(carriers, cache.private)
            for table in tables:
                node = self._project.nodes[table.key]
                if node.kind == "seed" and carriers[table.key] is node:
                    table.seed_hash = seed_hash(node, self._recorder.site.project_dir)
                table.full_refresh = is_refreshed(node, self._summary.flags)
                table.omitted = table.omitted or obstacle
            figures = self._query(tables, cache.tables, connection, deadline)
        emit([self._event(self._project.nodes[key], carriers[key], found) for key, found in figures.items()])
        self._update_cache(cache, list(figures))
        _report(figures, time.monotonic() - began)
        return figures

    def _obstacle(self, *, has_time: bool) -> Omission | None:
        """Why no table of this invocation can be measured."""
        if is_cut_short(self._summary.flags):
            return "empty"
        if not self._project.manifest.metadata.is_python:
            return "no_plugin"
        return None if has_time else "time"

    def _query(
        self, tables: list[Table], known: dict[str, Remembered], connection: Connection, deadline: float
    ) -> dict[str, Figures]:
        if all(table.omitted for table in tables):
            return {table.key: unmeasured(table, table.omitted) for table in tables}
        project, most_bytes = self._project, self._most_bytes() if self._project.warehouse.bills_by_bytes else None
        measurement = Measurement(connection, project.dialect, known, deadline, most_bytes, spelled_out(project))
        try:
            return measurement.run(tables, connection.threads(deadline - time.monotonic()))
        except NotRead as error:
            if error.omission == "unreadable":
                log.warning("Runlink could not query through dbt: %s", redact(str(error)))
            return {table.key: unmeasured(table, table.omitted or error.omission) for table in tables}

    def _most_bytes(self) -> int:
        responses = (result.adapter_response or {} for result in self._summary.results.values())
        read = sum(next((int(it[name]) for name in _BYTES_READ if it.get(name)), 0) for it in responses)
        return int(SHARE_OF_BUILD * read)

    def _event(self, node: Node, carrier: Node, figures: Figures) -> Json:
        """Dated when the table was written or first read, so that the figures belong to that version."""
        dataset, span = self._project.dataset(node), self._summary.results[carrier.unique_id].span()
        assert span is not None
        if carrier is node:
            entry = dataset_entry(dataset, metrics_facet(figures), wrote=figures_facet(figures))
            return self._recorder.events.noted(carrier, span[1], outputs=[entry])
        entry = dataset_entry(dataset, metrics_facet(figures), read=figures_facet(figures))
        return self._recorder.events.noted(carrier, span[0], inputs=[entry])

    def _read_cache(self, pii_digest: str) -> _Cache:
        """Without the private columns if the PII tags have changed."""
        saved = self._storage.load(self._cache_name, _Cache) or _Cache()
        return saved if saved.pii_digest == pii_digest else _Cache(saved.tables, pii_digest)

    def _update_cache(self, ours: _Cache, keys: list[str]) -> None:
        """For these tables only: another task may have built others meanwhile. Deleted nodes are dropped."""
        saved, nodes = self._read_cache(ours.pii_digest), self._project.nodes
        saved.tables |= {key: ours.tables[key] for key in keys if key in ours.tables}
        saved.private |= {key: ours.private[key] for key in keys}
        tables = {key: it for key, it in saved.tables.items() if key in nodes}
        private = {key: it for key, it in saved.private.items() if key in nodes}
        self._storage.save(self._cache_name, _Cache(tables, ours.pii_digest, private))


def _report(figures: Mapping[str, Figures], seconds: float) -> None:
    omitted = Counter(found.not_measured for found in figures.values() if found.not_measured)
    log.info("Runlink measured %d of %d tables in %.1f s.", len(figures) - omitted.total(), len(figures), seconds)
    for why, count in omitted.items():
        level = logging.INFO if why in ("off", "empty", "no_plugin") else logging.WARNING
        log.log(level, "Not measured, because %s: %d of %d tables.", OMISSIONS[why], count, len(figures))
