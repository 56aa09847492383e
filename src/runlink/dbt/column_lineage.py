"""The column lineage of a project's models. `trace_project` is the entry point."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from runlink.core.columns import ColumnInput, ColumnLineage
from runlink.core.names import Dataset
from runlink.core.reach import nearest_first
from runlink.core.settings import load_settings
from runlink.dbt.artifacts import Node
from runlink.dbt.column_schemas import Schemas, distinct
from runlink.dbt.project import Columns, Project
from runlink.dbt.templating.templates import Templates
from runlink.sql.cache import TraceCache
from runlink.sql.traces import DIRECT, FILTER, IDENTITY, JOIN, Origin, Schema, Trace, Traced, Unnamed, untraced, used


class ModelLineage(NamedTuple):
    columns: Columns
    """All of them, unless `lineage.unknown` holds `*`."""
    lineage: ColumnLineage
    hard_coded: list[Dataset]
    """Tables that the SQL reads without `ref` or `source`."""
    problem: str | None = None
    """Why the model could not be traced."""


class TracedModel(NamedTuple):
    node: Node
    trace: Trace
    tables: list[Dataset]
    """What each of `trace.tables` stands for."""


def trace_project(
    project: Project, nodes: Iterable[Node] | None = None, known: Mapping[str, Columns] | None = None
) -> dict[str, ModelLineage]:
    """The lineage, by unique ID, of each compiled model and snapshot among these nodes (by default, all).

    `known` adds to `project.columns` the full column lists of further nodes, such as sources.
    """
    wanted = project.nodes if nodes is None else {node.unique_id: node for node in nodes}
    schemas = Schemas(project, {**project.columns, **(known or {})})
    with TraceCache(cache_path()) as cache:
        order = project.in_build_order(_with_ancestors(schemas, wanted.values()))
        models = [trace_model(node, schemas, cache) for node in order if is_traceable(node)]
    templates = Templates(project)
    models = [_with_skipped_filter(model, schemas, templates) for model in models]
    return {key: lineage for key, lineage in describe(models, schemas).items() if key in wanted}


def cache_path() -> Path:
    return load_settings().home / "cache" / "column-lineage.db"


def is_traceable(node: Node) -> bool:
    return node.kind in ("model", "snapshot") and node.is_table and bool(node.code)


def _with_ancestors(schemas: Schemas, nodes: Iterable[Node]) -> list[Node]:
    """Up to the tables whose columns are known and that have no SQL to say otherwise."""
    found = {node.unique_id: node for node in nodes}
    waiting = list(found.values())
    while waiting:
        for key in waiting.pop().needs:
            if key not in found and (parent := schemas.project.nodes.get(key)):
                found[key] = parent
                if parent.code or not schemas.listed(parent):
                    waiting.append(parent)
    return list(found.values())


def trace_model(node: Node, schemas: Schemas, cache: TraceCache) -> TracedModel:
    """Trace a model whose parents have been traced, and tell `schemas` its columns."""
    sql, dialect, schema_of = schemas.sql(node), schemas.project.dialect, schemas.as_seen_by(node)
    trace = cache.trace(sql, dialect, schema_of) if sql else untraced("It is not written in SQL.")
    tables = [schemas.table(node, name) for name in trace.tables]
    own = schemas.project.dataset(node)
    was = schemas.of(own) if own in tables else None
    if was not in (None, schemas.learn(node, trace)):  # It reads itself, and only now are its columns known.
        trace = cache.trace(sql, dialect, schema_of)
        schemas.learn(node, trace)
    return TracedModel(node, trace, tables)


def _with_skipped_filter(model: TracedModel, schemas: Schemas, templates: Templates) -> TracedModel:
    """A full refresh compiles without the incremental filter, whose columns the next run needs all the same."""
    node, trace, tables = model
    if schemas.project.dataset(node) in tables or not (names := templates.incremental_names(node)):
        return model
    origins = [origin for column in trace.columns if column.name.lower() in names for origin in column.inputs]
    for at, table in enumerate(tables):
        origins += ((at, name, IDENTITY) for name in schemas.of(table).columns if name.lower() in names)
    rows = Traced("", list(dict.fromkeys([*trace.rows.inputs, *used(origins, FILTER)])), trace.rows.unknown)
    return model._replace(trace=replace(trace, rows=rows))


def describe(models: list[TracedModel], schemas: Schemas) -> dict[str, ModelLineage]:
    """Finish the traces of these models, which are in build order."""
    seen = _columns_seen(models, schemas)
    return {model.node.unique_id: _lineage(model, schemas, seen) for model in models}


_Seen = defaultdict[Dataset, dict[str, str]]


def _columns_seen(models: list[TracedModel], schemas: Schemas) -> _Seen:
    """Name the columns behind `*` over tables of unknown schema: whatever is read downstream must be among them."""
    seen: _Seen = defaultdict(dict)
    for model in reversed(models):
        for table, name in model.trace.assumed:
            seen[model.tables[table]].setdefault(name.lower(), name)
        if model.trace.unnamed:
            for name in _other_names(model, schemas, seen):
                place = _place(name, model, seen)
                if place and place.table is not None:
                    seen[model.tables[place.table]].setdefault(name.lower(), name)
    for model in models:
        own = schemas.project.dataset(model.node)
        for place in model.trace.unnamed if not schemas.of(own).complete else ():
            copied = seen[model.tables[place.table]] if place.table is not None else {}
            seen[own] = {key: name for key, name in copied.items() if key not in place.excluded} | seen[own]
    return seen


def _names(model: TracedModel, schemas: Schemas, seen: _Seen) -> Schema:
    own = schemas.project.dataset(model.node)
    schema = schemas.of(own)
    return schema if schema.complete else Schema(distinct(schema.columns, sorted(seen[own].values())))


def _named(model: TracedModel, schemas: Schemas) -> list[Traced]:
    return [*model.trace.columns, *(Traced(name, [], unknown=True) for name in schemas.added_by_dbt(model.node))]


def _other_names(model: TracedModel, schemas: Schemas, seen: _Seen) -> list[str]:
    named = {column.name.lower() for column in _named(model, schemas)}
    return [name for name in _names(model, schemas, seen).columns if name.lower() not in named]


def _place(name: str, model: TracedModel, seen: _Seen) -> Unnamed | None:
    """Where a column that the SQL does not name comes from, if only one place is possible."""
    key = name.lower()
    places = [place for place in model.trace.unnamed if key not in place.excluded]
    if len(places) > 1:
        places = [place for place in places if place.table is not None and key in seen[model.tables[place.table]]]
    return places[0] if len(places) == 1 else None


def _lineage(model: TracedModel, schemas: Schemas, seen: _Seen) -> ModelLineage:
    node, trace, tables = model
    own = schemas.project.dataset(node)
    names, complete, _ = _names(model, schemas, seen)
    own_columns = _named(model, schemas)
    named = {spelled(column.name): column for spelled in (str.lower, str) for column in own_columns}
    columns = {name: named.get(name) or named.get(name.lower()) or _unnamed(name, model, seen) for name in names}
    columns |= {field.name: field for field in trace.fields}
    by_key = {name.lower(): column for name, column in columns.items()}
    rows = _with_merge_keys(trace.rows, node, by_key)
    if own in tables:
        itself = {place for place, table in enumerate(tables) if table == own}
        columns = {name: _without_itself(column, itself, by_key) for name, column in columns.items()}
        rows = _without_itself(rows, itself, by_key)
    types = {name.lower(): kind for name, kind in (*schemas.hints(node).items(), *schemas.listed(node).items())}
    unknown = [name for name, column in columns.items() if column.unknown or rows.unknown]
    declared = {own, *(schemas.project.dataset(parent) for parent in schemas.project.parents(node))}
    read = {table for place, table in enumerate(tables) if place not in trace.unused}
    return ModelLineage(
        {name: types.get(name.lower()) for name in names},
        ColumnLineage(
            {name: column_inputs(column.inputs, tables) for name, column in columns.items()},
            column_inputs(rows.inputs, tables),
            unknown if complete else [*unknown, "*"],
            _only_named(model, schemas, is_traced=complete and not unknown),
            sorted(declared.intersection(tables) - read),
            sorted({field.name.partition(".")[0] for field in trace.fields}),
        ),
        sorted(read - declared),
        trace.problem,
    )


def _only_named(model: TracedModel, schemas: Schemas, is_traced: bool) -> list[ColumnInput]:
    """With every output traced, a name that could not be placed is idle too, in any table that may have it."""
    trace, own = model.trace, schemas.project.dataset(model.node)
    named = [(model.tables[at], name) for at, name in trace.idle]
    if is_traced:
        named += (
            (table, name) for name in trace.unresolved for table in model.tables if not schemas.of(table).complete
        )
    return [ColumnInput(table, name, "INDIRECT") for table, name in dict.fromkeys(named) if table != own]


def _unnamed(name: str, model: TracedModel, seen: _Seen) -> Traced:
    place = _place(name, model, seen)
    if place is None:
        return Traced(name, [], unknown=True)
    if place.table is None:
        return Traced(name, place.inputs, place.unknown)
    copied = seen[model.tables[place.table]].get(name.lower(), name)
    return Traced(name, [(place.table, copied, IDENTITY), *place.inputs], place.unknown)


def _with_merge_keys(rows: Traced, node: Node, columns: dict[str, Traced]) -> Traced:
    """dbt matches new rows to old ones by `unique_key`, in SQL that the manifest does not hold."""
    keys = node.setting("unique_key") if node.setting("materialized") in ("incremental", "snapshot") else None
    names = keys if isinstance(keys, list) else str(keys).split(",") if keys else []
    found = [columns.get(str(name).strip(' "`').lower()) or Traced("", [], unknown=True) for name in names]
    inputs = [*rows.inputs, *(origin for column in found for origin in used(column.inputs, JOIN))]
    return Traced("", list(dict.fromkeys(inputs)), rows.unknown or any(column.unknown for column in found))


def _without_itself(value: Traced, itself: set[int], columns: dict[str, Traced]) -> Traced:
    """An incremental model's earlier rows came from the same inputs as its new ones."""

    def earlier(origin: Origin) -> Traced:
        table, name, _ = origin
        return (columns.get(name.lower()) or Traced(name, [], unknown=True)) if table in itself else Traced(name, [])

    found = nearest_first(value.inputs, lambda origin: used(earlier(origin).inputs, origin[2]))
    unknown = value.unknown or any(earlier(origin).unknown for origin in found)
    return Traced(value.name, sorted(origin for origin in found if origin[0] not in itself), unknown)


def column_inputs(origins: list[Origin], tables: list[Dataset]) -> list[ColumnInput]:
    return [ColumnInput(tables[at], name, "DIRECT" if use in DIRECT else "INDIRECT", use) for at, name, use in origins]
