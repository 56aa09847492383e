"""What an operator says of itself: its `get_openlineage_facets_on_*` methods, or a custom extractor for it."""

import os
import pkgutil
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

from runlink.airflow._compat import patches
from runlink.core import names
from runlink.core.facets import Json
from runlink.core.redaction import redact_json, without_values
from runlink.core.settings import airflow_setting

Phase = Literal["start", "pause", "complete", "failure"]

THREAD = "runlink-extraction"
_FALLBACKS: dict[Phase, tuple[str, ...]] = {
    "start": ("start",),
    "complete": ("complete", "start"),
    "failure": ("failure", "complete", "start"),
}
_EXTRACTOR_METHODS = {"start": "extract", "complete": "extract_on_complete", "failure": "extract_on_failure"}
_PRIVATE_FACETS = {"sourceCode", "environmentVariables", "unknownSourceAttribute", "airflow", "debug"}


@dataclass
class Found:
    inputs: list[Json] = field(default_factory=list)
    outputs: list[Json] = field(default_factory=list)
    run_facets: Json = field(default_factory=dict)
    job_facets: Json = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def add(self, other: "Found") -> None:
        self.inputs += other.inputs
        self.outputs += other.outputs
        self.run_facets |= other.run_facets
        self.job_facets |= other.job_facets


def applies_to(task: Any) -> bool:
    return bool(_extractor_paths()) or any(hasattr(task, _method(phase)) for phase in _FALLBACKS)


def extract(task_instance: Any, phase: Phase) -> Found:
    task, problems = task_instance.task, list[str]()
    extractor = _custom_extractor(task, problems)
    for step in _FALLBACKS[phase]:
        method = getattr(extractor, _EXTRACTOR_METHODS[step], None) if extractor else getattr(task, _method(step), None)
        if method:
            patches.mute_official_in_thread(THREAD)
            lineage = method() if step == "start" else method(task_instance)
            return _read(lineage, problems, written_sql(task)) if lineage else Found(problems=problems)
    return Found(problems=problems)


def as_entry(dataset: Any) -> Json:
    """One of openlineage-python's datasets, under Runlink's name for it."""
    entry = _plain(dataset)
    namespace, name = entry.pop("namespace"), entry.pop("name")
    named = names.from_location(name) if namespace in ("file", "file://") else names.dataset(namespace, name)
    return named._asdict() | {key: redact_json(value) for key, value in entry.items() if value}


def written_sql(task: Any) -> str:
    """As its author typed it: an operator's `sql` before it was rendered, or the strings in a task's function."""
    original = task.dag.task_dict.get(task.task_id) if task.get_dag() else None
    sql = getattr(original, "sql", None)
    constants = getattr(getattr(getattr(task, "python_callable", None), "__code__", None), "co_consts", ())
    return "\n".join(it for it in (*(sql if isinstance(sql, list) else [sql]), *constants) if isinstance(it, str))


def _method(phase: str) -> str:
    return f"get_openlineage_facets_on_{phase}"


def _extractor_paths() -> list[str]:
    text = airflow_setting("openlineage", "extractors") or os.environ.get("OPENLINEAGE_EXTRACTORS", "")
    return [path.strip() for path in text.split(";") if path.strip()]


def _custom_extractor(task: Any, problems: list[str]) -> Any:
    for path in reversed(_extractor_paths()):  # The last one listed wins.
        try:
            extractor = pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError):
            problems.append(f"The extractor {path} in [openlineage] extractors cannot be imported.")
            continue
        if task.task_type in extractor.get_operator_classnames():
            return extractor(task)
    return None


def _read(lineage: Any, problems: list[str], source: str) -> Found:
    run_facets, job_facets = (
        {key: redact_json(_plain(facet)) for key, facet in (given or {}).items() if key not in _PRIVATE_FACETS}
        for given in (lineage.run_facets, lineage.job_facets)
    )
    # A rendered statement holds the task's arguments, and often rows.
    if query := job_facets.get("sql", {}).get("query"):
        tables = [*(lineage.outputs or ()), *(lineage.inputs or ())]
        schemes = {table.namespace.partition(":")[0] for table in tables}
        dialect = job_facets["sql"].get("dialect") or (schemes.pop() if len(schemes) == 1 else None)
        job_facets["sql"]["query"] = without_values(query, dialect, source)
    if run_facets.pop("extractionError", None):
        problems.append("The operator could not parse all of its SQL.")
    inputs, outputs = ([as_entry(each) for each in side or ()] for side in (lineage.inputs, lineage.outputs))
    return Found(inputs, outputs, run_facets, job_facets, problems)


def _plain(value: Any) -> Any:
    if fields := getattr(type(value), "__attrs_attrs__", None):
        value = {each.name: getattr(value, each.name, None) for each in fields}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    return value.value if isinstance(value, Enum) else value
