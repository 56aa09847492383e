"""dbt's JSON files, decoded only as far as Runlink uses them. `project.py` gives them meaning.

dbt adds, drops and nulls keys without changing a file's version, so nearly every field is optional.
"""

import codecs
import logging
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from runlink.core.errors import RunlinkError
from runlink.core.times import as_utc

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2 * 2**30
OWN_METADATA = "manifest_metadata.json"
"""Beside a manifest that several runs share: the `metadata` of this run's."""
# The kind in a file's schema URL: its oldest and newest known versions.
_VERSIONS = {"manifest": (4, 12), "run-results": (4, 6), "catalog": (1, 1), "sources": (3, 3)}
_SCHEMA_URL = re.compile(r"/dbt/([\w-]+)/v(\d{1,6})")


class Metadata(msgspec.Struct):
    dbt_schema_version: str
    generated_at: datetime
    dbt_version: str | None = None
    invocation_id: str | None = None
    adapter_type: str | None = None
    project_name: str | None = None
    project_id: str | None = None
    env: dict[str, Any] | None = None

    @property
    def is_python(self) -> bool:
        """dbt 2, or Fusion, is another program: it loads no plugin, and `docs generate` gives no catalog."""
        return (self.dbt_version or "1").partition(".")[0] in ("0", "1")


class Column(msgspec.Struct, gc=False):
    """A column as the YAML lists it. The list is often incomplete or out of date."""

    name: str
    description: str | None = None
    data_type: str | None = None
    meta: dict[str, Any] | None = None
    tags: list[str] | str | None = None
    config: dict[str, Any] | None = None


class DependsOn(msgspec.Struct, gc=False):
    nodes: list[str] | None = None
    macros: list[str] | None = None


class Checksum(msgspec.Struct, gc=False):
    checksum: str | None = None


class GenericTest(msgspec.Struct, gc=False):
    name: str
    kwargs: dict[str, Any] | None = None


class Node(msgspec.Struct, gc=False):
    """A model, seed, snapshot, source, test, exposure, metric or any other entry of the manifest's graph."""

    unique_id: str
    name: str
    package_name: str | None = None
    original_file_path: str | None = None
    path: str | None = None
    fqn: list[str] | None = None
    description: str | None = None
    database: str | None = None
    schema: str | None = None
    alias: str | None = None
    identifier: str | None = None
    relation_name: str | None = None
    source_name: str | None = None
    loaded_at_field: str | None = None
    source_meta: dict[str, Any] | None = None
    version: str | float | int | None = None
    latest_version: str | float | int | None = None
    language: str | None = None
    raw_code: str | None = None
    raw_sql: str | None = None
    compiled_code: str | None = None
    compiled_sql: str | None = None
    checksum: Checksum | str | None = None
    depends_on: DependsOn | None = None
    columns: dict[str, Column] | None = None
    config: dict[str, Any] | None = None
    meta: dict[str, Any] | None = None
    tags: list[str] | str | None = None
    group: str | None = None
    # Settings as they stand in the project's files, before a target or a variable is filled in.
    unrendered_config: dict[str, Any] | None = None
    unrendered_database: str | None = None
    unrendered_schema: str | None = None
    # Tests.
    test_metadata: GenericTest | None = None
    column_name: str | None = None
    attached_node: str | None = None
    # Exposures and metrics.
    type: str | None = None
    label: str | None = None
    url: str | None = None
    owner: dict[str, Any] | None = None
    # The semantic layer, whose shapes differ between versions of dbt.
    type_params: Any = None
    filter: Any = None
    query_params: Any = None
    entities: Any = None
    dimensions: Any = None
    measures: Any = None
    defaults: Any = None
    primary_entity: Any = None
    time_granularity: Any = None
    # Metrics before dbt 1.6.
    calculation_method: Any = None
    expression: Any = None
    metric_sql: Any = msgspec.field(name="sql", default=None)
    filters: Any = None
    timestamp: Any = None
    window: Any = None

    @property
    def kind(self) -> str:
        """dbt's resource type, such as `model`, `source` or `unit_test`."""
        return self.unique_id.partition(".")[0]

    @property
    def code(self) -> str | None:
        """The compiled SQL or Python. Only the nodes that an invocation selected have it."""
        return self.compiled_code or self.compiled_sql

    @property
    def sql(self) -> str | None:
        return self.code if self.language in (None, "sql") else None

    @property
    def is_ephemeral(self) -> bool:
        return bool(self.setting("materialized") == "ephemeral")

    @property
    def is_table(self) -> bool:
        """Whether the warehouse has a table or view for this node."""
        return self.kind in ("model", "seed", "snapshot", "source") and not self.is_ephemeral

    @property
    def digest(self) -> str | None:
        """dbt's checksum of the node's file."""
        return self.checksum.checksum if isinstance(self.checksum, Checksum) else self.checksum

    @property
    def needs(self) -> list[str]:
        return (self.depends_on and self.depends_on.nodes) or []

    @property
    def macros(self) -> list[str]:
        return (self.depends_on and self.depends_on.macros) or []

    def setting(self, key: str) -> Any:
        """One value of the node's `config`, such as `grants` or `materialized`."""
        return self.config.get(key) if self.config else None


class Group(msgspec.Struct):
    name: str
    owner: dict[str, Any] | None = None


class Macro(msgspec.Struct, gc=False):
    macro_sql: str = ""
    depends_on: DependsOn | None = None


class Manifest(msgspec.Struct):
    metadata: Metadata
    nodes: dict[str, Node]
    sources: dict[str, Node] | None = None
    exposures: dict[str, Node] | None = None
    metrics: dict[str, Node] | None = None
    semantic_models: dict[str, Node] | None = None
    saved_queries: dict[str, Node] | None = None
    unit_tests: dict[str, Node] | None = None
    functions: dict[str, Node] | None = None
    groups: dict[str, Group] | None = None
    macros: msgspec.Raw = msgspec.Raw(b"{}")
    disabled: msgspec.Raw = msgspec.Raw(b"{}")

    def all_nodes(self) -> dict[str, Node]:
        sections = (self.sources, self.nodes, self.functions, self.unit_tests)
        consumers = (self.semantic_models, self.metrics, self.saved_queries, self.exposures)
        return {key: node for section in sections + consumers for key, node in (section or {}).items()}

    def read_macros(self) -> dict[str, Macro]:
        """Macros are half of a small manifest and seldom needed, so they are decoded on request."""
        try:
            return msgspec.json.decode(self.macros, type=dict[str, Macro] | None) or {}
        except msgspec.MsgspecError as error:
            raise RunlinkError(f"The macros in manifest.json are not as dbt writes them: {error}.") from None


class Timing(msgspec.Struct, gc=False):
    started_at: datetime | None = None
    completed_at: datetime | None = None


class Batches(msgspec.Struct, gc=False):
    """The start and the end, in event time, of each batch of a microbatch model."""

    successful: list[tuple[datetime, datetime]] = []
    failed: list[tuple[datetime, datetime]] = []


class Result(msgspec.Struct, gc=False):
    """One entry of run_results.json or of sources.json."""

    unique_id: str
    status: str | None = None
    message: str | float | None = None
    failures: int | None = None
    timing: list[Timing] | None = None
    adapter_response: dict[str, Any] | None = None
    compiled_code: str | None = None
    batch_results: Batches | None = None
    # Freshness.
    max_loaded_at_time_ago_in_s: float | None = None
    criteria: dict[str, Any] | None = None
    error: str | float | None = None

    @property
    def kind(self) -> str:
        return self.unique_id.partition(".")[0]

    def span(self) -> tuple[datetime, datetime] | None:
        """When the node started and ended. A skipped node has no times."""
        times = [as_utc(time) for step in self.timing or () for time in (step.started_at, step.completed_at) if time]
        return (min(times), max(times)) if times else None


class Results(msgspec.Struct):
    metadata: Metadata
    results: list[Result]
    args: dict[str, Any] | None = None
    """The options that dbt went by, wherever they were given."""

    @property
    def command(self) -> str:
        """Empty when the file does not say."""
        if "/dbt/sources/" in self.metadata.dbt_schema_version:
            return "source freshness"
        given = self.args or {}
        return str(given.get("which") or given.get("command") or given.get("rpc_method") or "").lower()

    def by_node(self) -> dict[str, Result]:
        return {result.unique_id: result for result in self.results}


class CatalogColumn(msgspec.Struct, gc=False):
    type: str | None = None
    index: int | None = None


class CatalogTable(msgspec.Struct, gc=False):
    columns: dict[str, CatalogColumn]


class Catalog(msgspec.Struct):
    metadata: Metadata
    nodes: dict[str, CatalogTable] | None = None
    sources: dict[str, CatalogTable] | None = None


class _Header(msgspec.Struct):
    metadata: Metadata


_Artifact = TypeVar("_Artifact", Manifest, Results, Catalog)


def read_manifest(path: Path) -> Manifest:
    manifest = _read(path, "manifest", Manifest)
    with suppress(OSError, msgspec.DecodeError):
        manifest.metadata = msgspec.json.decode(path.with_name(OWN_METADATA).read_bytes(), type=Metadata)
    return manifest


def read_results(path: Path) -> Results:
    return _read(path, "sources" if path.name == "sources.json" else "run-results", Results)


def read_catalog(path: Path) -> dict[str, dict[str, str | None]]:
    """For each node, its columns in the warehouse's order, with their types."""
    catalog = _read(path, "catalog", Catalog)
    return {
        key: {name: column.type for name, column in sorted(table.columns.items(), key=lambda c: c[1].index or 0)}
        for key, table in ((catalog.sources or {}) | (catalog.nodes or {})).items()
        if table.columns
    }


def _read(path: Path, kind: str, shape: type[_Artifact]) -> _Artifact:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RunlinkError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB.")
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        try:
            artifact = msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError:
            # A file of another kind or age explains the mismatch better than the first odd key does.
            _check_version(path, kind, msgspec.json.decode(data, type=_Header).metadata)
            raise
    except OSError as error:
        raise RunlinkError(f"Cannot read {path}: {error.strerror}.") from None
    except msgspec.ValidationError as error:
        raise RunlinkError(f"{path} is not a dbt {kind} file: {error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RunlinkError(f"{path} is cut short or is not UTF-8 JSON ({error}). Have dbt write it again.") from None
    _check_version(path, kind, artifact.metadata)
    return artifact


def _check_version(path: Path, kind: str, metadata: Metadata) -> None:
    label = _SCHEMA_URL.search(metadata.dbt_schema_version)
    if not label or label[1] != kind:
        raise RunlinkError(f"{path} is not a dbt {kind} file: its schema is {metadata.dbt_schema_version[:100]!r}.")
    oldest, newest = _VERSIONS[kind]
    if int(label[2]) < oldest:
        raise RunlinkError(f"{path} is a {kind} v{label[2]} file. Write it again with dbt 1.0 or later.")
    if int(label[2]) > newest:
        log.warning("%s is a %s v%s file, and is read as v%d, the newest known.", path, kind, label[2], newest)
